"""How a program reaches a kernel. The only package that touches the internals of JAX."""
