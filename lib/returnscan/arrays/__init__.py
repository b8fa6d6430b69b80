"""The array operations that the library is written in, each with a version for JAX and one for PyTorch."""
