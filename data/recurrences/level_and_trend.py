"""A running estimate of the reward's level and of its trend, each of which reads the other."""

import jax.numpy as jnp
import numpy as np

ALPHA, BETA = 0.3, 0.1


def step(carry, row):
    level, trend = carry
    reward, start = row
    error = reward - level - trend
    level = jnp.where(start, reward, level + trend + ALPHA * error)
    trend = jnp.where(start, 0, trend + BETA * error)
    return (level, trend), level + trend


def example(length, envs=8):
    random = np.random.default_rng(0)
    rewards, starts = random.standard_normal((length, envs)), random.random((length, envs)) < 0.02
    return (np.zeros(envs), np.zeros(envs)), (rewards, starts)
