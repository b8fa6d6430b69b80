"""The logarithm of a discounted sum of importance weights, which would overflow as a plain sum."""

import jax.numpy as jnp
import numpy as np

GAMMA = 0.99


def step(log_total, row):
    log_ratio, start = row
    carried = jnp.logaddexp(0.0, jnp.log(GAMMA) + log_total)
    log_total = log_ratio + jnp.where(start, 0.0, carried)
    return log_total, log_total


def example(length, envs=8):
    random = np.random.default_rng(0)
    return np.zeros(envs), (random.normal(0, 2, (length, envs)), random.random((length, envs)) < 0.02)
