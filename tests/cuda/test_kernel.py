"""The CUDA kernel on every way of dividing a job. These run on an NVIDIA GPU, or under `make test-cuda`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from problems import assert_close, check, floats, problem
from returnscan import reference
from returnscan.arrays.jax_versions import enable_x64
from returnscan.backend import cuda

pytestmark = [pytest.mark.cuda_kernel, pytest.mark.telling]

FUSED = ["linear_scan", "discounted_return", "lambda_return", "gae", "accumulated_return"]
LAYOUTS = {
    "a tape": ((9001,), 0),
    "time last": ((3, 7001), 1),
    "short rows": ((700, 7), 1),
    "one row": ((1, 700), 0),
    "a wide batch": ((5, 600), 0),
    "time first": ((140, 70), 0),
    "a narrow batch": ((3001, 3), 0),
    "time in the middle": ((2, 1001, 13), 1),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("name", FUSED)
def test_layouts(name, layout):
    shape, axis = LAYOUTS[layout]
    check(name, problem(name, shape, axis=axis, ends=0.002, per_step=name == "lambda_return"), "native")


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("width", [1, 2, 4, 8, 16, 32, 64, 128, 256])
def test_sums_that_never_forget_their_start(width, dtype, monkeypatch):
    """Whole numbers add exactly, so a row that is dropped or counted twice shows, however far away it is."""
    length = 5 * 2048 // width + 3
    span = 2 * 8192 // np.dtype(dtype).itemsize // width
    division = cuda.Division(width, span, 2 * width * (length // span + 1))
    monkeypatch.setattr(cuda, "divide", lambda *job: division)
    x = np.random.default_rng(0).integers(-9, 9, (length, width + 1)).astype(dtype)
    with enable_x64(dtype == np.float64):
        sums = returnscan.accumulated_return(x, gamma=1, method="native")
        sums_to_go = returnscan.discounted_return(x, gamma=1, method="native")
    np.testing.assert_array_equal(sums, x.cumsum(0))
    np.testing.assert_array_equal(sums_to_go, x[::-1].cumsum(0)[::-1])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("columns", [1, cuda.WARP - 1, cuda.WARP + 1])
def test_the_division_on_both_sides_of_a_tile_and_of_a_second_launch(columns, dtype):
    itemsize, library = np.dtype(dtype).itemsize, cuda.library()
    tile = library.returnscan_threads() * library.returnscan_bytes_of_thread() // itemsize
    tile_rows, launches = tile // cuda.divide(1, tile, columns, itemsize).width, set()
    for length in (tiles * tile_rows + more for tiles in (1, 4) for more in (-1, 0, 1)):
        x = np.random.default_rng(0).integers(-9, 9, (2, length, columns)).astype(dtype)
        with enable_x64(dtype == np.float64):
            got = returnscan.discounted_return(x, gamma=1, axis=1, method="native")
        np.testing.assert_array_equal(got, x[:, ::-1].cumsum(1)[:, ::-1])
        launches.add(1 + bool(cuda.divide(*x.shape, itemsize).summaries))
    assert launches == {1, 2}


def test_more_summaries_than_a_tile_has_rows():
    x = np.random.default_rng(0).integers(-9, 9, (70 * 64, 32)).astype(np.float32)
    assert cuda.divide(1, *x.shape, 4) == (32, 64, 70 * 32)
    got = returnscan.linear_scan(-1.0, x, method="native")
    signs = (-1) ** np.arange(len(x))[:, None]
    np.testing.assert_array_equal(got, signs * (signs * x).cumsum(0))


@pytest.mark.parametrize("layout", ["a tape", "short rows", "time first"])
@pytest.mark.parametrize("name", ["gae", "discounted_return"])
def test_the_value_after_the_last_row(name, layout):
    shape, axis = LAYOUTS[layout]
    arguments = problem(name, shape, axis=axis, ends=0.01, packed=True)
    del arguments["segment_ids"]
    check(name, arguments, "native")
    if name == "gae":
        check(name, problem(name, shape, axis=axis, ends=0.01, values_alone=True), "native")


@pytest.mark.parametrize("name", FUSED)
def test_float64(name):
    arguments = problem(name, (2501, 3), ends=0.001)
    with enable_x64():
        wide = {key: np.asarray(x, np.float64) for key, x in floats(arguments).items()}
        check(name, arguments | wide, "native", 1e-13)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16])
@pytest.mark.parametrize("options", [{"per_step": True}, {"values_alone": True}, {"packed": True}])
def test_narrow_floats(dtype, options):
    arguments = problem("gae", (300, 9), **options)
    arguments.pop("segment_ids", None)
    narrow = {key: x.astype(dtype) for key, x in floats(arguments).items() if np.ndim(x)}
    want = reference.gae(**arguments | {key: x.astype(np.float32) for key, x in narrow.items()})
    assert_close(returnscan.gae(**arguments | narrow, method="native"), want)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32", "int64", "bfloat16", "float32", "float64"])
def test_flags_of_any_type(dtype):
    arguments = problem("gae", (30, 5))
    true = -2.0 if "float" in dtype else np.iinfo(dtype).min
    with enable_x64():
        flags = {
            key: np.where(arguments[key], true, -0.0).astype(dtype) for key in ("terminated", "truncated")
        }
        assert_close(returnscan.gae(**arguments | flags, method="native"), reference.gae(**arguments))


@pytest.mark.parametrize("kept", [(2, 1, 1, 1, 1), (2, 3, 1, 1, 1), (1, 1, 9, 1, 1), (1, 3, 9, 4, 1)])
def test_factors_that_are_broadcast(kept):
    arguments = problem("gae", (2, 3, 9, 4, 5), axis=2, per_step=True)
    check("gae", arguments | {"gamma": arguments["gamma"][tuple(map(slice, kept))]}, "native")


@pytest.mark.parametrize("layout", ["a tape", "time last", "a narrow batch"])
@pytest.mark.parametrize("name", FUSED)
def test_a_nan_crosses_segments_but_no_episode_end(name, layout):
    shape, axis = LAYOUTS[layout]
    arguments, rng = problem(name, shape, axis=axis, ends=0.0003, per_step=True), np.random.default_rng(1)
    for key, x in floats(arguments).items():
        if np.ndim(x):
            arguments[key] = np.where(rng.random(x.shape) < 0.0002, np.float32("nan"), x)
    check(name, arguments, "native")


def test_results_repeat():
    arguments = problem("gae", (20_000,), ends=0.0001)
    first, again = (returnscan.gae(**arguments, method="native") for _ in range(2))
    np.testing.assert_array_equal(first, again)


def test_an_array_too_large_to_count_is_refused():
    def lower(*shape):
        function = jax.jit(lambda x: returnscan.discounted_return(x, gamma=0.9, method="native"))
        return function.lower(jax.ShapeDtypeStruct(shape, jnp.float32))

    assert cuda.TARGET in lower(2**31 - 1).as_text()
    with pytest.raises(ValueError, match=r"fewer than 2\^31 elements, and one has 2,147,483,648"):
        lower(2**15, 2**16)
    assert cuda.TARGET in lower(2**15, 2**15).as_text()  # with the batch split, as the message says
