"""What the lessons on decode attention give."""
