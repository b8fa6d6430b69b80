"""Successor features with a matrix for a discount: each feature fades, and feeds the others."""

import jax.numpy as jnp
import numpy as np

GAMMA = 0.95
M = np.array([[0.8, 0.2, 0.0], [0.1, 0.7, 0.2], [0.0, 0.4, 0.6]])
reverse = True


def step(psi, row):
    phi, done = row
    psi = phi + jnp.where(done[:, None], 0, GAMMA * psi @ M)
    return psi, psi


def example(length, envs=4):
    random = np.random.default_rng(0)
    return np.zeros((envs, 3)), (random.random((length, envs, 3)), random.random((length, envs)) < 0.02)
