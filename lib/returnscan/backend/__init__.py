"""How a formula reaches a kernel, under JAX and under PyTorch. Start with `fusion`, then `primitive`."""
