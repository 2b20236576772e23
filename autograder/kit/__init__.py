"""Code that several lessons give unchanged. It holds no answers."""
