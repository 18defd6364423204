# Stand-ins for NVIDIA's libraries.
