"""What the methods compile to for a GPU or TPU, checked without one."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from problems import ESTIMATORS, check, floats, problem
from returnscan.backend import cpu, cuda, primitive
from returnscan.scan import chunked, unrolled

LENGTH = 5000


def traced(name, gradient=False, **extra):
    arguments = problem(name, (LENGTH,), masked=True, values_alone=True) | extra
    inputs = {key: x for key, x in arguments.items() if key in floats(arguments) or getattr(x, "ndim", 0)}

    def function(floats, others):
        return jax.tree.leaves(getattr(returnscan, name)(**arguments | floats | others))[0].sum()

    others = {key: x for key, x in inputs.items() if key not in floats(arguments)}
    return jax.jit(jax.grad(function) if gradient else function).trace(floats(arguments), others)


def loop_lengths(program):
    """The bound in the condition of each while loop."""
    bounds = re.findall(r"stablehlo\.while.*?cond \{.*?dense<(\d+)>", program, re.DOTALL)
    assert len(bounds) == program.count("stablehlo.while")
    return [int(bound) for bound in bounds]


@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
def test_auto_has_no_kernel_call_and_no_long_loop(name):
    function = traced(name, **({"n": 3000} if name.startswith("n_step") else {}))
    for platform in ("cuda", "tpu"):
        program = function.lower(lowering_platforms=(platform,)).as_text()
        assert f"custom_call @{cpu.TARGET}" not in program
        assert max(loop_lengths(program), default=0) <= chunked.BLOCK


def test_nor_has_its_gradient():
    program = traced("gae", gradient=True).lower(lowering_platforms=("cuda",)).as_text()
    assert f"custom_call @{cpu.TARGET}" not in program
    assert not loop_lengths(program)


def test_a_serial_loop_would_be_seen():
    program = traced("discounted_return", method="serial").lower(lowering_platforms=("cuda",)).as_text()
    assert loop_lengths(program) == [LENGTH - 1]  # The first row needs no trip.


def test_chunked_has_no_loop_there():
    function = traced("discounted_return", method="chunked")
    assert loop_lengths(function.lower(lowering_platforms=("cpu",)).as_text())
    assert not loop_lengths(function.lower(lowering_platforms=("tpu",)).as_text())


@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
def test_what_an_accelerator_would_run_is_right(name, monkeypatch):
    monkeypatch.setattr(primitive, "choose", lambda method, **_: "unrolled")
    jax.clear_caches()
    arguments = problem(name, (2, 75, 3), axis=1, ends=0.02, per_step=True, masked=name == "gae")
    next(iter(floats(arguments).values()))[1, 40, 1] = np.nan
    try:
        check(name, arguments)
    finally:
        jax.clear_caches()


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("length", [1, 8, 9, 64, 65])
def test_unrolled_blocks_keep_the_order(length, reverse):
    x = np.arange(1, length + 1, dtype=np.int32)
    ends = unrolled.scan(lambda p, q: (jnp.where(p[0], p[0], q[0]), p[1] + q[1]), (0, 0), (x, x), 0, reverse)
    np.testing.assert_array_equal(ends[0], length if reverse else 1)
    np.testing.assert_array_equal(ends[1], x[::-1].cumsum()[::-1] if reverse else x.cumsum())


@pytest.mark.parametrize("method", ["auto", "serial"])
def test_only_native_loads_the_cuda_kernel(method, monkeypatch):
    monkeypatch.setattr(cuda, "status", lambda: pytest.fail("it was loaded"))
    assert "custom_call" not in traced("gae", method=method).lower(lowering_platforms=("cuda",)).as_text()


def test_native_says_why_it_cannot_run(monkeypatch, tmp_path):
    monkeypatch.setenv("RETURNSCAN_CUDA_KERNEL", str(tmp_path / "cuda.so"))
    monkeypatch.setattr(cuda, "library", cuda.library.__wrapped__)
    monkeypatch.setattr(cuda, "status", cuda.status.__wrapped__)

    def lower(platform):
        traced("gae", method="native").lower(lowering_platforms=(platform,))

    with pytest.raises(ValueError, match="CPUs and NVIDIA GPUs only"):
        lower("tpu")
    (tmp_path / "cuda.txt").write_text("there was no nvcc")
    with pytest.raises(ValueError, match="was not built: there was no nvcc"):
        lower("cuda")
    (tmp_path / "cuda.so").write_text("not a library")
    with pytest.raises(ValueError, match="could not be loaded"):
        lower("cuda")
