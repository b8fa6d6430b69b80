"""GAE whose running sum is clipped on every step, and not only at the end."""

import jax.numpy as jnp
import numpy as np

GAMMA, LAM, LIMIT = 0.99, 0.95, 3.0
reverse = True


def step(carry, row):
    gae, next_value = carry
    reward, value, done = row
    delta = reward + GAMMA * jnp.where(done, 0, next_value) - value
    gae = jnp.clip(delta + GAMMA * LAM * jnp.where(done, 0, gae), -LIMIT, LIMIT)
    return (gae, value), gae


def example(length, envs=16):
    random = np.random.default_rng(0)
    rewards, values = random.standard_normal((2, length, envs))
    dones = random.random((length, envs)) < 0.02
    return (np.zeros(envs), random.standard_normal(envs)), (rewards, values, dones)
