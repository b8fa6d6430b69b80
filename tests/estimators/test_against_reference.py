"""Every estimator and method gives what the float64 loops give."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import returnscan
from problems import ESTIMATORS, assert_close, check, problem
from returnscan import METHODS


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ESTIMATORS)
@pytest.mark.telling
def test_everything_at_once(name, method):
    length = 70 if method == "chunked" else 11
    check(name, problem(name, (2, length, 3), axis=-2, masked=True, per_step=True, values_alone=True), method)


@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
@settings(max_examples=8, derandomize=True, deadline=None, database=None)
@given(data=st.data())
def test_random_problems(name, data):
    shape = tuple(data.draw(st.lists(st.sampled_from([1, 2, 5, 19]), min_size=1, max_size=3)))
    options = {
        option: data.draw(st.booleans()) for option in ("masked", "per_step", "values_alone", "packed")
    }
    axis, ends = data.draw(st.integers(-len(shape), len(shape) - 1)), data.draw(st.sampled_from([0, 0.2, 1]))
    check(name, problem(name, shape, axis=axis, ends=ends, seed=data.draw(st.integers(0, 99)), **options))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("reverse", [False, True])
def test_linear_scan_from_an_initial_row(method, reverse):
    arguments = problem("linear_scan", (67, 3), per_step=True)
    check("linear_scan", arguments | {"initial": np.array([1.0, -2, 3]), "reverse": reverse}, method)


@pytest.mark.parametrize("masked", [False, True])
def test_eligibility_trace_from_an_initial_row(masked):
    arguments = problem("eligibility_trace", (9, 12), masked=masked, per_step=True)
    check("eligibility_trace", arguments | {"initial": np.arange(12.0)})


@pytest.mark.parametrize("horizon", [1, 3, 13, 50])
@pytest.mark.parametrize("masked", [False, True])
def test_horizon(horizon, masked):
    check("gae", problem("gae", (13, 8), masked=masked, values_alone=True) | {"horizon": horizon})


@pytest.mark.parametrize("method", ["auto", "serial"])
@pytest.mark.parametrize("masked", [False, True])
def test_each_row_keeps_its_own_factors(method, masked):
    arguments = problem("lambda_return", (3, 14), axis=1, masked=masked, per_step=True)
    check("lambda_return", arguments | {"rolling": False}, method)


@pytest.mark.parametrize("name", ["n_step_return", "n_step_window"])
@pytest.mark.parametrize("method", ["auto", "chunked"])
@pytest.mark.parametrize("n", [1, 2, 70, 1000])
def test_window_lengths(name, method, n):
    check(name, problem(name, (150,), ends=0.005) | {"n": n, "gamma": 0.999}, method)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_flags_and_factors_broadcast_over_channels(name):
    arguments = problem(name, (2, 9, 3), axis=-2, masked=True, per_step=True)
    arguments |= {flag: arguments[flag][..., :1] for flag in ("terminated", "truncated", "mask")}
    check(name, arguments | {"gamma": arguments["gamma"][:1, :1]})


@pytest.mark.parametrize("name", ESTIMATORS)
def test_three_ways_to_give_one_gamma(name):
    arguments = problem(name, (2, 9, 3), axis=-2)
    scalar, *others = (
        getattr(returnscan, name)(**arguments | {"gamma": gamma})
        for gamma in (0.9, np.array([0.9]), np.full((2, 9, 3), 0.9))
    )
    for other in others:
        assert_close(other, scalar, 1e-6)


@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
@pytest.mark.parametrize("shape", [(0,), (0, 3), (4, 0), (1,)])
def test_empty_and_single(name, shape):
    check(name, problem(name, shape, masked=True, values_alone=True))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(("gamma", "tolerance"), [(0.99, 1e-5), (-0.99, 1e-5), (0.9999, 1e-3), (1.0, 1e-3)])
@pytest.mark.telling
def test_precision_on_a_long_episode(method, gamma, tolerance):
    left = np.arange(20_000, 0, -1)
    exact = 0.1 * (left if gamma == 1 else (1 - gamma**left) / (1 - gamma))
    got = returnscan.discounted_return(np.full(20_000, 0.1, np.float32), gamma=gamma, method=method)
    assert np.abs(got - exact).max() <= tolerance * np.abs(exact).max()
