"""A discounted reach-avoid backup: reach the target without first leaving the safe set."""

import jax.numpy as jnp
import numpy as np

GAMMA = 0.95
reverse = True


def step(value, row):
    target, safety, done = row
    now = jnp.minimum(target, safety)
    later = jnp.minimum(safety, jnp.maximum(target, value))
    value = jnp.where(done, now, (1 - GAMMA) * now + GAMMA * later)
    return value, value


def example(length):
    random = np.random.default_rng(0)
    target, safety = random.normal(-1, 1, length), random.normal(2, 1, length)
    return 0.0, (target, safety, random.random(length) < 0.02)
