"""Random arguments for any estimator, and its comparison with the float64 loops."""

import inspect

import jax
import jax.numpy as jnp
import numpy as np

import returnscan
from returnscan import reference

ESTIMATORS = [
    "discounted_return",
    "accumulated_return",
    "lambda_return",
    "gae",
    "n_step_return",
    "n_step_window",
    "vtrace",
    "off_policy_return",
    "retrace",
    "eligibility_trace",
]
HELPERS = ["segment_ids", "ends_from_starts", "credit_masked_rows", "merge_masked_rows"]
HELPERS += ["whiten", "group_advantages"]
SHORT_LAST_CHUNK = [(1025,), (10_241,), (129, 8), (257, 4), (513, 2)]
DATA = ["rewards", "x", "b", "values", "next_values", "q_values", "log_ratios"]


def problem(
    name, shape, *, axis=0, seed=0, ends=0.1, masked=False, per_step=False, values_alone=False, packed=False
):
    """Keyword arguments for `name`. `ends` is the share of rows with each flag.

    `packed` adds `segment_ids`, and `last_value` in place of `next_values` where the function takes it.
    """
    rng = np.random.default_rng(seed)
    takes = inspect.signature(getattr(returnscan, name)).parameters

    def factor(low, usual):
        return rng.uniform(low, 1, shape).astype(np.float32) if per_step else usual

    arguments = {key: rng.standard_normal(shape, np.float32) for key in DATA}
    arguments |= {"gamma": factor(-1, 0.97), "a": factor(-1, 0.97), "lam": factor(0, 0.9)}
    arguments |= {"traces": factor(0, 0.8), "rho_clip": 1.3, "c_clip": 0.9, "pg_clip": 2.0, "n": 4}
    arguments |= {flag: rng.random(shape) < ends for flag in ("terminated", "truncated", "resets")}
    arguments["axis"] = axis
    if masked:
        arguments["mask"] = rng.random(shape) < 0.7
    if values_alone and "values" in takes:
        longer = list(shape)
        longer[axis] += 1
        arguments["values"] = rng.standard_normal(longer, np.float32)
        del arguments["next_values"]
        if not masked:
            del arguments["truncated"]
    if packed:
        # Ids come back later, and neighbours differ in one bit alone: the lowest, or a high one.
        runs = np.cumsum(rng.random(shape) < 0.25, axis)
        arguments["segment_ids"] = np.array([-7, -8, -8 - 2**30, -7 - 2**30], np.int32)[runs % 4]
        if "last_value" in takes and not (values_alone and "values" in takes):
            arguments["last_value"] = rng.standard_normal(np.delete(shape, axis), np.float32)
            del arguments["next_values"]
            if not masked or "values" not in takes:
                del arguments["truncated"]
    return {key: value for key, value in arguments.items() if key in takes}


def helper_problem(name, shape, *, axis=0, seed=0):
    """Keyword arguments for one of HELPERS. What a mask hides from `whiten` is NaN."""
    rng = np.random.default_rng(seed)
    x, mask, flags = rng.standard_normal(shape, np.float32), rng.random(shape) < 0.6, rng.random(shape) < 0.2
    ids, offsets = np.cumsum(rng.random(shape) < 0.3, axis), np.cumsum([0, *rng.integers(0, 4, 5)])
    options = {"baseline": ["mean", "leave_one_out"][seed % 2], "normalize": seed % 4 > 1}
    return {
        "segment_ids": {"offsets": offsets, "length": shape[axis]},
        "ends_from_starts": {
            "starts": flags,
            "last_start": rng.random(np.delete(shape, axis)) < 0.5,
            "axis": axis,
        },
        "credit_masked_rows": {
            "rewards": x,
            "mask": mask,
            "terminated": flags,
            "segment_ids": ids,
            "axis": axis,
        },
        "merge_masked_rows": {
            "rewards": x,
            "mask": mask,
            "next_values": x * x,
            "terminated": flags,
            "truncated": np.flip(flags).copy(),
            "segment_ids": ids,
            "axis": axis,
        },
        "whiten": {"x": np.where(mask, 3 * x + 10, np.float32("nan")), "mask": mask},
        "group_advantages": {
            "scores": x,
            "group_ids": rng.integers(-2, x.size // 4 + 1, shape) * 2**33,
            **options,
        },
    }[name]


def floats(arguments):
    """The arguments that have a derivative."""
    return {key: x for key, x in arguments.items() if np.asarray(x).dtype.kind == "f"}


def assert_close(got, want, tolerance=1e-5):
    """Non-finite in the same places, and elsewhere within a share of the largest value."""
    for have, right in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        have, right = np.asarray(have), np.asarray(right)
        assert have.shape == right.shape
        finite = np.isfinite(right)
        np.testing.assert_array_equal(np.isfinite(have), finite)
        scale = max(np.abs(right[finite]).max(initial=0), 1)
        np.testing.assert_allclose(have[finite], right[finite], rtol=0, atol=tolerance * scale)


def assert_same_tree(got, want, tolerance=1e-5):
    """The same structure, types and shapes, with floats close and all else equal."""
    assert jax.tree.structure(got) == jax.tree.structure(want)
    for x, y in zip(jax.tree.leaves(got), jax.tree.leaves(want), strict=True):
        assert (x.dtype, x.shape) == (y.dtype, y.shape)
        if jnp.issubdtype(x.dtype, jnp.inexact):
            assert_close(x, y, tolerance)
        else:
            assert (x == y).all()


def check(name, arguments, method="auto", tolerance=1e-5):
    """Assert that the library and the reference agree."""
    with np.errstate(all="ignore"):
        want = getattr(reference, name)(**arguments)
    got = getattr(returnscan, name)(**arguments, method=method)
    assert_close(got, want, tolerance)


def assert_n_steps_of_ones(returns, window):
    """The closed forms for rewards of 1, next values of 8, n=3 and gamma=0.5, with time on axis 0."""
    steps = np.minimum(np.arange(len(returns), 0, -1), 3) + np.zeros(returns.shape[::-1], int)
    sums, discounts = 2 - 2 * 0.5**steps, 0.5**steps
    for got, want in zip((returns, *window), (sums + 8 * discounts, sums, discounts, steps), strict=True):
        np.testing.assert_array_equal(got, want.T)
