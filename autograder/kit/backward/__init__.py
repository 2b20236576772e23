"""What the lessons on attention's backward pass give: the parts that no exercise asks for."""
