"""What scripts/gpu-check runs. It needs Python 3.9, and only the standard library."""
