"""Properties of `segment_ids` and `last_value`, with masks and NaNs."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import returnscan
from problems import ESTIMATORS, assert_close, check, floats, problem
from returnscan import METHODS
from returnscan.arrays.jax_versions import enable_x64

SHAPE = (24, 4)
seeded = settings(max_examples=10, derandomize=True, deadline=None, database=None)
seeds = st.integers(0, 10_000)


@pytest.mark.parametrize(
    ("name", "method"),
    [
        *((name, "auto") for name in ESTIMATORS),
        *((name, method) for name in ("gae", "n_step_window") for method in METHODS),
    ],
)
@seeded
@given(seed=seeds, masked=st.booleans())
def test_nans_show_exactly_where_the_reference_has_them(name, method, seed, masked):
    arguments = problem(name, SHAPE, seed=seed, masked=masked, per_step=True, packed=True)
    rng = np.random.default_rng(seed)
    for key, x in floats(arguments).items():
        if np.ndim(x):
            arguments[key] = np.where(rng.random(x.shape) < 0.02, np.float32("nan"), x)
    check(name, arguments, method)


@pytest.mark.parametrize("name", ESTIMATORS)
@seeded
@given(seed=seeds)
def test_no_sequence_sees_another_or_a_masked_row(name, seed):
    clean = problem(name, SHAPE, seed=seed, ends=0, masked=True, per_step=True, packed=True)
    clean["segment_ids"] = np.cumsum(np.random.default_rng(seed).random(SHAPE) < 0.2, 0)
    own = (clean["segment_ids"] == 1) & clean["mask"]
    spoilt = clean | {
        key: np.where(own, x, np.nan) for key, x in floats(clean).items() if np.shape(x) == SHAPE
    }
    spoilt["segment_ids"] = np.where(clean["mask"], clean["segment_ids"], 1)
    got, want = (jax.device_get(getattr(returnscan, name)(**arguments)) for arguments in (spoilt, clean))
    assert_close(jax.tree.map(lambda x: x[own], got), jax.tree.map(lambda x: x[own], want))


@pytest.mark.parametrize("name", ["discounted_return", "gae", "vtrace"])
def test_nor_does_its_gradient(name):
    clean = problem(name, SHAPE, ends=0, masked=True, packed=True) | {
        "segment_ids": np.arange(24)[:, None] // 8
    }
    clean["mask"][[7, 16]] = False, False, True, True
    own = (clean["segment_ids"] == 1) & clean["mask"]
    inputs = {key: x for key, x in floats(clean).items() if np.shape(x) == SHAPE}

    @jax.jit
    @jax.grad
    def gradient(inputs, last_value):
        results = getattr(returnscan, name)(**clean | inputs | {"last_value": last_value})
        return sum((x**2).sum() for x in jax.tree.leaves(results))

    got, want = (
        gradient({key: np.where(own, x, np.nan) for key, x in inputs.items()}, np.nan),
        gradient(inputs, 1.0),
    )
    assert_close([np.asarray(x)[own] for x in got.values()], [np.asarray(x)[own] for x in want.values()])


@pytest.mark.parametrize(("name", "extra"), [("gae", {}), ("gae", {"horizon": 5}), ("vtrace", {})])
@seeded
@given(seed=seeds, masked=st.booleans())
def test_last_value_is_row_t_of_the_values(name, extra, seed, masked):
    arguments = problem(name, SHAPE, axis=-2, seed=seed, masked=masked, packed=True) | extra
    longer = arguments | {
        "values": np.vstack([arguments["values"], arguments["last_value"]]),
        "last_value": None,
    }
    function = getattr(returnscan, name)
    np.testing.assert_array_equal(function(**arguments), function(**longer))
    check(name, arguments)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.uint32, np.int64, np.uint64])
@pytest.mark.parametrize("x64", [False, True])
def test_every_bit_of_an_id_counts(dtype, x64):
    bits = np.uint64(1) << np.arange(8 * np.dtype(dtype).itemsize, dtype=np.uint64)
    ids = np.stack([0 * bits, 0 * bits, bits]).astype(dtype)
    with enable_x64(x64):
        got = returnscan.discounted_return(np.ones(ids.shape), gamma=1, segment_ids=ids, mask=[[1], [0], [1]])
    np.testing.assert_array_equal(got[0], 1)


def test_ids_and_masks_broadcast_over_channels_in_either_way():
    arguments = problem("gae", (9, 3), masked=True, packed=True)
    for narrow in ("segment_ids", "mask"):
        check("gae", arguments | {narrow: arguments[narrow][:, :1]})


def test_each_row_keeps_its_own_factors_within_its_segment():
    check(
        "lambda_return",
        problem("lambda_return", (9, 3), masked=True, per_step=True, packed=True) | {"rolling": False},
    )


@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize("shape", [(0, 3), (4, 0), (1, 1)])
def test_empty_and_single(name, shape):
    check(name, problem(name, shape, masked=True, packed=True))
