"""Types that are accepted, and errors that name the cause."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from bad_input import BAD_INPUT, ONES
from problems import check, problem
from returnscan.arrays.jax_versions import enable_x64


@pytest.mark.parametrize(("change", "error", "message"), BAD_INPUT)
def test_bad_input(change, error, message):
    with pytest.raises(error, match=message):
        returnscan.gae(**problem("gae", (4, 4)) | change)


def test_bad_input_to_other_functions():
    with pytest.raises(TypeError, match="gamma"):
        returnscan.discounted_return(ONES)
    with pytest.raises(TypeError, match="positional"):
        returnscan.discounted_return(ONES, 0.9)
    with pytest.raises(ValueError, match="n must be 1 or more"):
        returnscan.n_step_window(ONES, n=0, gamma=0.9)
    with pytest.raises(TypeError, match=r"n must be a Python integer.*static"):
        jax.jit(lambda n: returnscan.n_step_window(ONES, n=n, gamma=0.9))(3)
    with pytest.raises(ValueError, match=r"initial has shape \(3,\).*\(4,\)"):
        returnscan.linear_scan(ONES, ONES, initial=np.ones(3))
    with pytest.raises(TypeError, match="reverse must be True or False"):
        returnscan.linear_scan(ONES, ONES, reverse="yes")
    with pytest.raises(ValueError, match="rho_clip must lie"):
        returnscan.vtrace(**problem("vtrace", (4,)) | {"rho_clip": -1})


def test_a_concrete_gamma_is_checked_under_jit():
    gamma = jnp.full((4, 4), 2.0)
    with pytest.raises(ValueError, match="gamma must lie"):
        jax.jit(lambda r: returnscan.discounted_return(r, gamma=gamma))(ONES)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, jnp.float16, jnp.int8, jnp.int32, bool])
@pytest.mark.telling
def test_narrow_types_are_computed_in_float32(dtype):
    got = returnscan.discounted_return(jnp.ones(2000, dtype), gamma=0.999)
    assert got.dtype == jnp.float32
    assert got[0] == pytest.approx((1 - 0.999**2000) / 0.001, rel=1e-4)


def test_large_integers_do_not_wrap():
    assert returnscan.discounted_return(np.array([2**40]), gamma=1)[0] == 2.0**40
    with enable_x64():
        assert returnscan.gae(np.array([2**24 + 1]), np.zeros(2), gamma=1, lam=1).returns[0] == 2**24 + 1


@pytest.mark.parametrize("method", returnscan.METHODS)
def test_float64(method):
    arguments = problem("gae", (9, 3))
    arguments["rewards"] = arguments["rewards"].astype(np.float64)
    with enable_x64():
        check("gae", arguments, method, tolerance=1e-14)


def test_the_data_decide_the_type_under_x64():
    with enable_x64():
        assert returnscan.discounted_return(ONES, gamma=np.float64(0.9)).dtype == jnp.float32
        assert returnscan.linear_scan(0.5, ONES, initial=1.0).dtype == jnp.float32
        assert returnscan.discounted_return([1, 2], gamma=0.9).dtype == jnp.float32
        assert returnscan.discounted_return([1.0, 2.0], gamma=0.9).dtype == jnp.float64


@pytest.mark.parametrize("flags", [[0, 2, 0], [0.0, -0.5, 0.0], [False, True, False]])
def test_any_non_zero_flag_is_set(flags):
    assert returnscan.discounted_return([1, 2, 4], gamma=0.5, terminated=flags).tolist() == [2, 2, 4]


def test_a_list_of_traced_numbers():
    assert jax.grad(lambda x: returnscan.discounted_return([x, 2 * x], gamma=0.5)[0])(1.0) == 2


def test_importing_is_light_and_starts_no_backend():
    program = """
import sys, jax, returnscan
assert not {"pandas", "matplotlib", "papermill", "torch"} & set(sys.modules)
jax.config.update("jax_num_cpu_devices", 3)  # refused once a backend has started
print(len(jax.devices("cpu")))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120).strip() == "3"
