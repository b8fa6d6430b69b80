"""The soft value of a choice on every step: stop for a payoff, or take the reward and go on."""

import jax.numpy as jnp
import numpy as np

TAU = 0.5
reverse = True


def step(value, row):
    reward, payoff, done = row
    either = TAU * jnp.logaddexp((reward + value) / TAU, payoff / TAU)
    value = jnp.where(done, payoff, either)
    return value, value


def example(length):
    random = np.random.default_rng(0)
    return 0.0, (random.normal(-0.1, 1, length), random.standard_normal(length), random.random(length) < 0.02)
