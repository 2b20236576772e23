"""What the Hopper lessons give: the parts of the kernels that no exercise asks for."""
