"""The kernel: each instruction set, each way of cutting the work, and life without it."""

import ctypes
import functools
import itertools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest

import returnscan
from problems import (
    ESTIMATORS,
    SHORT_LAST_CHUNK,
    assert_close,
    assert_n_steps_of_ones,
    check,
    floats,
    problem,
)
from returnscan.arrays.jax_versions import enable_x64
from returnscan.backend import cpu
from returnscan.machine import device

runs = pytest.mark.skipif(
    not cpu.status().available or jax.default_backend() != "cpu", reason="the kernel does not run here"
)


@pytest.fixture(params=cpu.status().isas)
def isa(request, monkeypatch):
    chosen = cpu.load()._replace(isa=request.param)
    monkeypatch.setattr(cpu, "load", lambda: chosen)
    jax.clear_caches()
    yield
    jax.clear_caches()


@runs
def test_every_width(isa):
    rich = {"masked": True, "per_step": True, "values_alone": True}
    for shape in [(2, 37, width) for width in (1, 2, 3, 4, 7, 8, 13, 16, 17, 37)]:
        check("gae", problem("gae", shape, axis=1), "native")
        check("vtrace", problem("vtrace", shape, axis=1, **rich), "native")
        check("linear_scan", problem("linear_scan", shape, axis=1, per_step=True), "native")
        check("n_step_return", problem("n_step_return", shape, axis=1, ends=0.03) | {"n": 12}, "native")


@runs
@pytest.mark.telling
def test_n_steps_where_the_last_chunk_is_shorter_than_a_vector(isa):
    for shape in SHORT_LAST_CHUNK:
        ones = np.ones(shape, np.float32)
        returns = returnscan.n_step_return(ones, next_values=8 * ones, n=3, gamma=0.5)
        assert_n_steps_of_ones(returns, returnscan.n_step_window(ones, n=3, gamma=0.5))


@runs
def test_float64(isa):
    for name, width in itertools.product(("lambda_return", "n_step_return"), (1, 3, 8, 11)):
        arguments = problem(name, (21, width), masked=name == "lambda_return" and width > 1)
        with enable_x64():
            check(name, arguments | {"rewards": arguments["rewards"].astype(np.float64)}, "native", 1e-14)


@functools.cache
def large_problems(shape):
    """Too large for the Python loops, so the answers are the serial method's, which they verify."""
    problems = []
    for name, options, extra in [
        ("gae", {"ends": 0.002}, {}),
        ("gae", {"ends": 0, "masked": True, "values_alone": True}, {"gamma": 1.0, "lam": 0.9999}),
        ("linear_scan", {"ends": 1e-5}, {"a": -0.9999}),
        ("n_step_return", {"ends": 0.002}, {"n": 45}),
    ]:
        arguments = problem(name, shape, **options) | extra
        if "mask" in arguments:
            arguments["mask"][shape[0] // 3 : 2 * shape[0] // 3] = False
        function = getattr(returnscan, name)
        problems.append((function, arguments, function(**arguments, method="serial")))
    return problems


@runs
@pytest.mark.parametrize("shape", [(300_001,), (100_003, 3), (9001, 40), (61, 5003)])
@pytest.mark.telling
def test_work_shared_among_threads(isa, shape):
    for function, arguments, want in large_problems(shape):
        got = function(**arguments, method="native")
        assert_close(got, want, 2e-4)
        np.testing.assert_array_equal(got, function(**arguments, method="native"))


@runs
@pytest.mark.skipif(device.host().cores < 2, reason="needs two cores")
@pytest.mark.parametrize("shape", [(1_000_000,), (64, 16384)])
def test_more_than_one_of_xlas_threads_takes_part(shape):
    count, rewards = cpu.library().returnscan_tasks_of_helpers, jax.numpy.ones(shape)
    before = count()
    for _ in range(2000):  # On a busy machine the caller may finish before a helper wakes.
        returnscan.discounted_return(rewards, gamma=0.9, method="native").block_until_ready()
        if count() > before:
            return
    pytest.fail("the calling thread ran every task")


@runs
@pytest.mark.parametrize("shape", [(400_000,), (50_000, 8)])
def test_sums_that_never_forget_their_start(isa, shape):
    ones = np.ones(shape, np.float32)
    np.testing.assert_array_equal(returnscan.accumulated_return(ones, gamma=1), ones.cumsum(0))
    np.testing.assert_array_equal(returnscan.discounted_return(ones, gamma=1), ones.cumsum(0)[::-1])


@runs
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.parametrize(("shape", "axis"), [((1200,), 0), ((9, 140), 1), ((20, 64), 0)])
def test_nans_stay_put_on_tapes_and_in_whole_vectors(name, shape, axis):
    for options in ({}, {"masked": True, "per_step": True, "packed": True}):
        arguments, rng = problem(name, shape, axis=axis, ends=0.02, **options), np.random.default_rng(1)
        for key, x in floats(arguments).items():
            if np.ndim(x):
                arguments[key] = np.where(rng.random(x.shape) < 0.004, np.float32("nan"), x)
        check(name, arguments, "native")


@runs
@pytest.mark.parametrize(("dtype", "limit"), [(np.float32, 86), (np.float64, 707)])
def test_the_exponential(isa, dtype, limit):
    logs = np.append(np.linspace(-limit, limit, 20_001), [0, -1000, 1000, -np.inf, np.inf, np.nan]).astype(
        dtype
    )
    ones, steps = np.ones((1, logs.size), dtype), {"gamma": 0, "last_value": 0, "pg_clip": np.inf}
    with enable_x64(dtype == np.float64), np.errstate(over="ignore"):
        got = returnscan.vtrace(ones, 0 * ones, log_ratios=logs[None], **steps, method="native").advantages
        want = np.exp(logs.astype(np.longdouble)).astype(dtype)
    np.testing.assert_allclose(got[0], want, rtol=3 * np.finfo(dtype).eps)
    assert np.asarray(got)[0, -6] == 1


@runs
def test_a_nan_crosses_blocks_but_no_episode_end(isa):
    rewards, ends = np.ones(1_000_000, np.float32), np.arange(1_000_000) == 100_000
    rewards[900_000] = np.nan
    got = returnscan.discounted_return(rewards, gamma=0.5, terminated=ends, method="native")
    np.testing.assert_array_equal(np.flatnonzero(np.isnan(got)), np.arange(100_001, 900_001))


@pytest.fixture
def reloaded():
    def forget():
        for cached in (cpu.library, cpu.load, cpu.status):
            cached.cache_clear()

    forget()
    yield
    forget()
    jax.clear_caches()


def refuse(path):
    raise OSError("invalid ELF header")


@runs
@pytest.mark.parametrize(
    ("target", "name", "value", "reason"),
    [
        (cpu, "path", lambda: Path("absent.so"), "was not built"),
        (ctypes, "CDLL", refuse, "could not be loaded: invalid ELF header"),
    ],
)
def test_without_the_kernel_only_native_fails(reloaded, monkeypatch, target, name, value, reason):
    monkeypatch.setattr(target, name, value)
    jax.clear_caches()
    assert reason in cpu.status().reason
    check("gae", problem("gae", (5, 2)))
    with pytest.raises(ValueError, match=reason):
        returnscan.gae(**problem("gae", (5, 2)), method="native")


FROM_THE_FUTURE = """
#include "xla/ffi/api/c_api.h"
extern "C" int returnscan_can_run(int isa) { return 1; }
extern "C" const char* returnscan_names() { return "isa portable"; }
extern "C" int returnscan_run() { return 1; }
extern "C" XLA_FFI_Error* returnscan_scan(XLA_FFI_CallFrame* frame) {
  auto* version = &((XLA_FFI_Metadata_Extension*)frame->extension_start)->metadata->api_version;
  version->major_version = 0;
  version->minor_version = 9999;
  return 0;
}
"""


@runs
@pytest.mark.skipif(not shutil.which("c++"), reason="needs a compiler")
def test_a_kernel_that_xla_rejects_leaves_the_backend_running(tmp_path):
    library = tmp_path / "future.so"
    compiler = ["c++", "-x", "c++", "-shared", "-fPIC", "-I", jax.ffi.include_dir(), "-o", library, "-"]
    subprocess.run(compiler, input=FROM_THE_FUTURE, text=True, check=True)
    program = f"""
import ctypes, returnscan
from returnscan.backend.cpu import status
load = ctypes.CDLL
ctypes.CDLL = lambda path: load({str(library)!r})
reason = status().reason
ctypes.CDLL = load
print(returnscan.discounted_return([1, 2], gamma=0.5), reason)
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert output.startswith("[2. 2.] the kernel could not be loaded")
    assert "9999" in output


@runs
@pytest.mark.parametrize(("asked", "printed"), [("portable", "portable"), ("mmx", "RETURNSCAN_ISA is 'mmx'")])
def test_the_instruction_set_can_be_chosen(asked, printed):
    program = """
import returnscan
from returnscan.backend.cpu import status
print(returnscan.discounted_return([1, 2], gamma=0.5), status().isa or status().reason)
"""
    environment = os.environ | {"RETURNSCAN_ISA": asked}
    output = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True, timeout=120)
    assert output.startswith(f"[2. 2.] {printed}")
