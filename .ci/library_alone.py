"""Uses the library in an environment that holds JAX and NumPy and none of the workbook's packages."""

from importlib.util import find_spec

import jax
import numpy as np

import returnscan as rs
from returnscan import reference, training

assert not [name for name in ("pandas", "matplotlib", "papermill", "psutil", "torch") if find_spec(name)]
assert not find_spec("returnscan.workbook") and not find_spec("returnscan.trajectories")

rewards, values = np.random.default_rng(0).standard_normal((2, 40))
arguments = {"last_value": 1, "gamma": 0.9, "lam": 0.8, "segment_ids": training.segment_ids([0, 7, 30], 40)}
exact = reference.gae(rewards, values, **arguments)
for method in rs.METHODS:
    np.testing.assert_allclose(rs.gae(rewards, values, **arguments, method=method), exact, atol=1e-5)
slopes = jax.grad(lambda x: rs.gae(x, values, **arguments).advantages[0])(rewards)
np.testing.assert_allclose(slopes, np.where(np.arange(40) < 7, 0.72 ** np.arange(40), 0), atol=1e-6)
print("The library works alone, with its kernel.")
