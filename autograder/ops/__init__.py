"""A kernel outside the course: as a PyTorch op, and tuned."""
