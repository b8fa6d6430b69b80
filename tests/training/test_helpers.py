"""The training helpers against loops and closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from returnscan import training


@pytest.mark.parametrize("sticky", [False, True])
@pytest.mark.parametrize("axis", [0, -1])
def test_first_episode_whether_or_not_done_stays_set(sticky, axis):
    rng = np.random.default_rng(0)
    rewards, done = rng.normal(size=(9, 40)), rng.random((9, 40)) < 0.15
    lengths = [list(column).index(True) + 1 if column.any() else 9 for column in done.T]
    returns = [sum(0.9**t * rewards[t, b] for t in range(n)) for b, n in enumerate(lengths)]
    assert {1, 9} <= set(lengths)
    assert not done.any(0).all()
    rewards[np.arange(9)[:, None] >= lengths] = np.nan
    done = done.cumsum(0) if sticky else done
    rewards, done = np.moveaxis(rewards, 0, axis), np.moveaxis(done, 0, axis)
    assert_array_equal(training.first_episode_length(done, axis=axis), lengths)
    assert_allclose(training.first_episode_return(rewards, done, gamma=0.9, axis=axis), returns, atol=1e-5)


def test_a_rollout_without_rows():
    empty = np.zeros((0, 2))
    assert_array_equal(training.first_episode_length(empty), [0, 0])
    assert_array_equal(training.first_episode_return(empty, empty, gamma=0.9), [0, 0])
    assert training.mean_episode_return(empty, empty, fill=-1) == -1
    assert training.approximate_kl(empty) == 0
    assert training.flatten_rollout(empty).shape == (0,)
    mask, last_done = training.autoreset_mask(empty, [1, 0])
    assert mask.shape == (0, 2)
    assert_array_equal(last_done, [True, False])


def test_mean_episode_return_reads_finished_episodes_only():
    returns, done = np.array([[np.nan, 2], [7, np.inf], [1, 3]]), [[0, 1], [1, 0], [0, 1]]
    mean, gradient = jax.value_and_grad(training.mean_episode_return)(returns, done)
    assert mean == 4
    assert_allclose(gradient, np.array(done) / 3)


def test_mean_episode_return_with_none_finished_is_the_fill_with_zero_gradient():
    returns, done = np.array([1.0, np.nan]), [False, False]
    assert training.mean_episode_return(returns, done, fill=-5.0) == -5
    mean, gradient = jax.value_and_grad(training.mean_episode_return)(returns, done)
    assert np.isnan(mean)
    assert_array_equal(gradient, [0, 0])


def test_mean_episode_return_over_a_named_axis_weighs_episodes_equally():
    returns, done = np.array([[1.0, 2], [9, 5], [7, 7]]), np.array([[1, 1], [1, 0], [0, 0]])
    mean = jax.vmap(lambda x, d: training.mean_episode_return(x, d, axis_name="i"), axis_name="i")
    assert_array_equal(mean(returns, done), [4, 4, 4])


@pytest.mark.parametrize("shift", [0.1, 1.0])
def test_kl_estimators_against_two_gaussians(shift):
    """Quadrature over q = N(0, 1) with p = N(shift, 1): KL is shift**2/2, and k2 exceeds it by shift**4/8."""
    x, weights = np.polynomial.hermite_e.hermegauss(40)
    log_ratios, weights = shift * x - shift**2 / 2, weights / weights.sum()
    for estimator, bias in [("k1", 0), ("k2", shift**4 / 8), ("k3", 0)]:
        terms = np.asarray(training.approximate_kl(log_ratios, estimator=estimator, axis=()))
        assert_allclose(weights @ terms, shift**2 / 2 + bias, rtol=1e-5)


def test_kl_is_a_mean_that_defaults_to_k3_and_skips_masked_samples():
    # Samples in the exact proportions of q = (3/4, 1/4), against p = (1/2, 1/2).
    log_ratios = np.log([2 / 3, 2 / 3, 2 / 3, 2, np.nan])
    kl = 0.75 * np.log(1.5) + 0.25 * np.log(0.5)
    got, gradient = jax.value_and_grad(training.approximate_kl)(log_ratios, mask=[1, 1, 1, 1, 0])
    assert_allclose(got, kl, rtol=1e-5)
    assert_allclose(gradient, [-1 / 12, -1 / 12, -1 / 12, 1 / 4, 0], rtol=1e-5)
    assert np.isnan(training.approximate_kl(log_ratios))
    assert_allclose(training.approximate_kl([log_ratios[:4], np.zeros(4)], axis=-1), [kl, 0], rtol=1e-5)


def test_k3_keeps_its_digits_when_the_policies_are_close():
    assert_allclose(training.approximate_kl([1e-4]), 5e-9, rtol=1e-2)


def test_flattening_keeps_each_step_with_its_features():
    x = np.arange(2 * 3 * 4 * 5).reshape(2, 3, 4, 5)
    rollout = training.flatten_rollout({"obs": x, "reward": jnp.asarray(x[..., 0, 0])})
    population = jax.jit(training.flatten_population)({"obs": x, "reward": x[..., 0]})
    assert_array_equal(rollout["obs"], [x[t, b] for t in range(2) for b in range(3)])
    assert_array_equal(rollout["reward"], rollout["obs"][:, 0, 0])
    assert_array_equal(population["obs"], np.concatenate(list(x), axis=1))
    assert_array_equal(population["reward"], population["obs"][..., 0])


def test_shuffle_uses_one_permutation_for_all_leaves():
    keys = jax.random.split(jax.random.key(0), 50)
    batch = {"index": np.arange(50), "obs": np.arange(150.0).reshape(50, 3), "key": keys}
    got = training.shuffle(jax.random.key(1), batch)
    order = np.asarray(got["index"])
    assert sorted(order) == list(range(50)) != list(order)
    assert_array_equal(got["obs"], batch["obs"][order])
    assert (got["key"] == keys[order]).all()
    assert list(jax.jit(training.shuffle)(jax.random.key(2), batch)["index"]) != list(order)


def test_soft_update_averages_floats_and_copies_the_rest():
    target = {"w": np.array([0.0, 8], np.float32), "half": jnp.array(4, jnp.bfloat16), "count": 1}
    online = {"w": np.array([4.0, 0], np.float32), "half": jnp.array(8, jnp.bfloat16), "count": 7}
    for update in (training.soft_update, jax.jit(training.soft_update)):
        got = update(target, online, tau=0.25)
        assert_array_equal(got["w"], [1, 6])
        assert (got["half"], got["half"].dtype, got["count"]) == (5, jnp.bfloat16, 7)
    assert_array_equal(training.soft_update(target, online, tau=1)["w"], online["w"])
    assert_array_equal(training.soft_update(target, online, tau=0)["w"], target["w"])


def test_fold_steps_equals_a_loop_and_traces_the_step_once():
    traces = []

    def step(state, scale):
        traces.append(None)
        return scale * state + 1, {"before": state}

    folded = training.fold_steps(step, 4)
    state, metrics = folded(np.float32(0), 2.0)
    assert state == 15
    assert_array_equal(metrics["before"], [0, 1, 3, 7])
    assert folded(np.float32(0), 3.0)[0] == 40
    assert len(traces) == 1


def test_autoreset_mask_does_not_depend_on_where_rollouts_are_cut():
    done = np.array([[0, 1, 0, 0, 1, 0], [1, 0, 1, 0, 0, 1]])
    want = np.array([[1, 1, 0, 1, 1, 0], [1, 0, 1, 0, 1, 1]], bool)
    for cut in (1, 2, 5):
        first = training.autoreset_mask(done[:, :cut], axis=-1)
        second = training.autoreset_mask(done[:, cut:], first.last_done, axis=-1)
        assert_array_equal(np.hstack([first.mask, second.mask]), want)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: training.autoreset_mask(np.zeros((4, 2)), np.zeros(3)), r"previous_done .*\(3,\).*\(2,\)"),
        (lambda: training.autoreset_mask([0, 1], axis=1), "axis=1"),
        (lambda: training.first_episode_length([0, 1], axis=-2), "axis -2"),
        (lambda: training.first_episode_return(np.ones((2, 2)), [0, 1], gamma=1), "done has shape"),
        (lambda: training.first_episode_return([1, 1], [0, 1], gamma=2), "gamma"),
        (lambda: training.mean_episode_return(np.ones((2, 2)), [0, 1]), "done has shape"),
        (lambda: training.approximate_kl([0.0], estimator="k4"), "'k4'.*'k1', 'k2', 'k3'"),
        (lambda: training.approximate_kl(np.ones((2, 2)), mask=[1, 0]), "mask has shape"),
        (lambda: training.flatten_rollout({"r": np.ones((4, 2)), "v": np.ones((5, 2))}), r"'v'.*\(5, 2\)"),
        (lambda: training.flatten_population(np.ones((4, 2))), r"\[P, T, B\]"),
        (lambda: training.shuffle(jax.random.key(0), (np.ones(3), np.ones(4))), r"tree\[1\] .*\(4,\)"),
        (lambda: training.soft_update(1.0, 2.0, tau=1.5), "tau is 1.5"),
        (lambda: training.soft_update({"w": np.ones(2)}, {"w": np.ones(1)}, tau=0.1), r"online\['w'\]"),
        (lambda: training.fold_steps(print, -1), "k is -1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_fractional_number_of_steps_is_a_type_error():
    with pytest.raises(TypeError, match=r"k must be an integer, got 2\.5"):
        training.fold_steps(print, 2.5)


def test_the_first_episode_needs_a_flag_for_each_step():
    with pytest.raises(ValueError, match=r"done has shape \(1, 2\).*each of 3 steps"):
        training.first_episode_return(np.ones((3, 2)), [[1, 0]], gamma=1)
