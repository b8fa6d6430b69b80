"""A NaN or infinity shows where it is read, and nowhere else."""

import jax
import numpy as np
import pytest

import returnscan
from problems import DATA, ESTIMATORS, assert_close, check, floats, problem
from returnscan import METHODS


def gradients(name, arguments, method):
    def total(inputs):
        results = getattr(returnscan, name)(**arguments | inputs, method=method)
        return sum((x**2).sum() for x in jax.tree.leaves(results)[:2])

    return jax.jit(jax.grad(total))(floats(arguments))


@pytest.mark.parametrize("method", ["serial", "native"])
@pytest.mark.parametrize("masked", [False, True])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_non_finite_exactly_where_the_definition_is(name, masked, method):
    arguments = problem(name, (40, 5), ends=0.15, masked=masked, per_step=True, values_alone=masked)
    rng = np.random.default_rng(1)
    for key, x in floats(arguments).items():
        for bad in [np.nan, np.inf, -np.inf] if key in DATA else [np.nan] if np.ndim(x) else []:
            check(name, arguments | {key: np.where(rng.random(x.shape) < 0.05, np.float32(bad), x)}, method)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("gamma", [0.0, 0.01])
@pytest.mark.telling
def test_a_zero_factor_hides_nothing(method, gamma):
    rewards = np.ones(200, np.float32)
    rewards[150] = np.inf
    got = returnscan.discounted_return(rewards, gamma=gamma, terminated=np.arange(200) == 9, method=method)
    np.testing.assert_array_equal(np.flatnonzero(~np.isfinite(got)), np.arange(10, 151))


@pytest.mark.parametrize(
    ("name", "method"), [*((name, "auto") for name in ESTIMATORS), *(("gae", method) for method in METHODS)]
)
@pytest.mark.telling
def test_gradients_outside_a_spoilt_episode_are_untouched(name, method):
    clean = problem(name, (15,), ends=0, per_step=True)
    clean["terminated"][4] = clean["truncated"][9] = True
    inside = (np.arange(15) >= 5) & (np.arange(15) <= 9)
    spoilt = clean | {key: np.where(inside, np.nan, x) for key, x in floats(clean).items() if np.ndim(x)}
    got, want = gradients(name, spoilt, method), gradients(name, clean, method)
    for key in (key for key in want if want[key].ndim):
        assert_close(got[key][~inside], want[key][~inside])


def test_a_row_with_its_own_nan_gamma_spoils_no_other_episode():
    clean = problem("lambda_return", (8,), ends=0, per_step=True) | {"rolling": False}
    clean["terminated"][3] = True
    spoilt = clean | {"gamma": np.where(np.arange(8) == 1, np.nan, clean["gamma"])}
    got, want = (gradients("lambda_return", arguments, "auto")["rewards"] for arguments in (spoilt, clean))
    assert_close(got[4:], want[4:])


@pytest.mark.parametrize("name", ESTIMATORS)
def test_what_is_not_read_changes_no_gradient(name):
    clean = problem(name, (12, 3), ends=0.2, masked=True, per_step=True)
    spoilt = clean | {
        key: np.where(clean["mask"], x, np.nan) for key, x in floats(clean).items() if np.ndim(x)
    }
    if "next_values" in clean:
        spoilt["next_values"] = np.where(clean["terminated"], np.inf, spoilt["next_values"])
    assert_close(gradients(name, spoilt, "auto"), gradients(name, clean, "auto"))


@pytest.mark.parametrize("length", [1, 4])
@pytest.mark.parametrize("name", ESTIMATORS)
def test_a_column_that_is_masked_whole_changes_no_gradient(name, length):
    clean = problem(name, (length, 2), masked=True)
    clean["mask"][:] = [True, False]
    clean["gamma"] = np.full((1, 2), 0.9, np.float32)
    spoilt = clean | {
        key: np.where([True, False], x, np.nan) for key, x in floats(clean).items() if np.ndim(x)
    }
    assert_close(gradients(name, spoilt, "auto"), gradients(name, clean, "auto"))


def test_the_trace_of_an_episodes_last_step_is_not_read():
    clean = problem("vtrace", (4,), ends=0) | {"c_clip": np.full(4, np.inf, np.float32)}
    clean["log_ratios"][3] = 1
    spoilt = clean | {
        key: np.append(clean[key][:3], x) for key, x in [("log_ratios", 100), ("c_clip", np.nan)]
    }
    assert_close(gradients("vtrace", spoilt, "auto"), gradients("vtrace", clean, "auto"))


def test_a_clip_of_zero_has_a_derivative():
    def total(clip):
        ones = np.ones(4)
        return returnscan.vtrace(ones, np.zeros(5), log_ratios=ones, gamma=0.5, c_clip=clip).returns.sum()

    assert jax.grad(total)(0.0) == 1.5  # Each of three rows gains gamma times the next reward.


@pytest.mark.parametrize("name", ["vtrace", "retrace"])
def test_huge_ratios_are_clipped_before_they_overflow(name):
    arguments = problem(name, (6,)) | {
        "log_ratios": np.array([500, -500, np.inf, -np.inf, 0.1, 90], np.float32)
    }
    check(name, arguments)
    assert all(np.isfinite(x).all() for x in gradients(name, arguments, "auto").values())
