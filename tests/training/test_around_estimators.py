"""The helpers that prepare an estimator's input or normalise its output, against the float64 loops."""

import importlib

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import returnscan
from problems import HELPERS, assert_close, helper_problem
from returnscan import reference, training
from returnscan.arrays.jax_versions import enable_x64


@pytest.mark.parametrize("name", HELPERS)
@settings(max_examples=20, derandomize=True, deadline=None, database=None)
@given(
    layout=st.sampled_from([((17,), 0), ((3, 12), -1), ((1, 2), 0), ((0, 2), 0)]), seed=st.integers(0, 999)
)
def test_random_problems(name, layout, seed):
    arguments = helper_problem(name, layout[0], axis=layout[1], seed=seed)
    got, want = getattr(training, name)(**arguments), getattr(reference, name)(**arguments)
    assert_close(got, want)
    assert [x.dtype.kind for x in jax.tree.leaves(got)] == [x.dtype.kind for x in jax.tree.leaves(want)]


@pytest.mark.parametrize("name", HELPERS)
def test_under_jit_and_vmap(name):
    problems = [helper_problem(name, (9,), seed=seed) for seed in (3, 7)]
    for arguments in (arguments for arguments in problems if "group_ids" in arguments):
        arguments["group_ids"] >>= 33  # jit itself would wrap these
    stacked = {
        key: np.stack([one[key] for one in problems]) for key, x in problems[0].items() if hasattr(x, "shape")
    }
    got = jax.jit(jax.vmap(lambda inputs: getattr(training, name)(**problems[0] | inputs)))(stacked)
    for i, arguments in enumerate(problems):
        assert_close(jax.tree.map(lambda x, i=i: x[i], got), getattr(reference, name)(**arguments))


@pytest.mark.parametrize(
    ("name", "key"), [("whiten", "x"), ("group_advantages", "scores"), ("credit_masked_rows", "rewards")]
)
def test_gradient_against_finite_differences(name, key):
    arguments = helper_problem(name, (14,), seed=3)
    x, (weights, direction) = arguments[key].astype(float), np.random.default_rng(0).standard_normal((2, 14))

    def total(module, x):
        return (jax.tree.leaves(getattr(module, name)(**arguments | {key: x}))[0] * weights).sum()

    with enable_x64():
        got = np.asarray(jax.grad(lambda x: total(training, x))(x)) @ direction
    want = (total(reference, x + 1e-6 * direction) - total(reference, x - 1e-6 * direction)) / 2e-6
    assert got == pytest.approx(want, rel=1e-5)


def test_equal_scores_give_exactly_zero_and_a_finite_gradient():
    scores, ids = np.repeat(np.float32([0.35, 0.1, 1e4 / 3]), 7), np.arange(21) // 7
    assert not training.group_advantages(scores, ids, normalize=True).any()
    assert jnp.isfinite(
        jax.grad(lambda x: training.group_advantages(x, ids, normalize=True)[0])(scores)
    ).all()


@pytest.mark.parametrize("library", ["returnscan.training", "returnscan.torch", "returnscan.reference"])
def test_masked_scores_and_separate_baselines(library):
    """The answer is that of one plain call for each position, on its unmasked scores alone."""
    rng, group_advantages = np.random.default_rng(0), importlib.import_module(library).group_advantages
    scores, ids, mask = (
        rng.normal(size=(3, 9, 2)),
        rng.integers(3, size=9) * 2**40,
        rng.random((3, 9, 2)) < 0.7,
    )
    for options in [{}, {"baseline": "leave_one_out"}, {"normalize": True}]:
        want = np.zeros(scores.shape)
        for i, k in np.ndindex(3, 2):
            there = mask[i, :, k]
            want[i, there, k] = reference.group_advantages(scores[i, there, k], ids[there], **options)
        got = group_advantages(np.where(mask, scores, np.nan), ids[None, :, None], mask=mask, **options)
        assert_close(got, want)


def test_a_masked_score_spoils_neither_exact_zeros_nor_a_gradient():
    scores, mask = np.float32([np.nan, 0.1, 0.1, 0.1, np.inf, 0.1]), np.array([0, 1, 1, 1, 0, 1])

    def advantages(scores):
        return training.group_advantages(scores, np.zeros(6, int), mask=mask, normalize=True)

    assert not advantages(scores).any()
    jacobian = np.asarray(jax.jacrev(advantages)(scores))
    assert np.isfinite(jacobian).all() and not jacobian[:, mask == 0].any()


def test_a_time_limit_on_the_opponents_turn():
    mine, truncated = [1, 0, 1, 0, 1], [0, 0, 0, 1, 0]
    next_values = [np.nan, 5, np.nan, 16, 0]
    steps = training.merge_masked_rows([0, 2, 0, 4, 1], mine, next_values=next_values, truncated=truncated)
    assert returnscan.discounted_return(**steps._asdict(), mask=mine, gamma=0.5).tolist() == [8, 0, 12, 0, 1]


def test_a_nan_on_a_masked_row_is_credited_within_its_episode_alone():
    got = training.credit_masked_rows([1, np.nan, np.nan, 2], [1, 0, 0, 1], segment_ids=[0, 0, 1, 1])
    assert_close(got.rewards, np.array([np.nan, 0, 0, 2]))


def test_credited_rewards_keep_each_sequences_total():
    rng = np.random.default_rng(0)
    rewards, mask, offsets = rng.normal(size=40), rng.random(40) < 0.5, np.array([0, 9, 10, 25, 40])
    mask[offsets[:-1]] = True
    ids = training.segment_ids(offsets, 40)
    credited = training.credit_masked_rows(rewards, mask, segment_ids=ids).rewards
    returns = returnscan.discounted_return(credited, gamma=1, mask=mask, segment_ids=ids)
    assert_close(returns[offsets[:-1]], np.add.reduceat(rewards, offsets[:-1]))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: training.segment_ids([3, 8], 8), ValueError, r"offsets\[0\] is 3.*start at 0"),
        (lambda: training.segment_ids([0, 5, 3], 8), ValueError, r"offsets\[2\] is 3.*cumulative"),
        (lambda: training.segment_ids([0, 2**40], 8), ValueError, r"offsets\[1\].*below 2\*\*31"),
        (lambda: training.segment_ids([], 8), ValueError, r"offsets has shape \(0,\)"),
        (lambda: training.segment_ids([0.0, 2], 8), TypeError, "offsets must hold integers"),
        (lambda: training.segment_ids([0, 2], -1), ValueError, "length must be 0 or more"),
        (
            lambda: training.ends_from_starts(np.ones((3, 2)), [1, 0, 1]),
            ValueError,
            r"last_start.*shape \(2,\)",
        ),
        (lambda: training.credit_masked_rows(np.ones((3, 3)), [1, 0, 1]), ValueError, "mask has shape"),
        (
            lambda: training.whiten(np.ones((3, 3)), mask=[1, 0, 1]),
            ValueError,
            "mask has shape.*any axis may",
        ),
        (lambda: training.whiten([1, 2], eps=-1), ValueError, "eps must lie"),
        (lambda: training.whiten([1, 2], axis_name="batch"), ValueError, "axis_name='batch' is not a mapped"),
        (lambda: training.group_advantages([[1], [2]], [0, 0]), ValueError, r"group_ids has shape \(2,\)"),
        (
            lambda: training.group_advantages([1, 2], ["a", "a"]),
            TypeError,
            "group_ids must be an array or list of",
        ),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


@pytest.mark.parametrize("wrap", [jax.jit, lambda function: function], ids=["jit", "eager"])
def test_a_whole_soft_update_drops_the_other_sides_nans(wrap):
    spoilt, good = np.float32([np.nan, np.inf, 1]), np.float32([1, 2, 3])
    update = wrap(training.soft_update)
    np.testing.assert_array_equal(update(spoilt, good, tau=1.0), good)
    np.testing.assert_array_equal(update(good, spoilt, tau=0.0), good)
    assert not np.isfinite(update(spoilt, good, tau=0.999)[:2]).any()
    assert jax.grad(lambda tau: update(spoilt, good, tau=tau)[2])(1.0) == 2


def test_a_soft_update_can_be_transposed():
    ones = np.ones(3, np.float32)
    assert_close(
        jax.linear_transpose(lambda x: training.soft_update(x, 2 * x, tau=0.25), ones)(ones), 1.25 * ones
    )


def test_large_groups_keep_their_precision():
    scores, ids = np.random.default_rng(0).integers(0, 2, 600_000).astype(np.float32), np.arange(600_000) % 2
    scores[1::2] = 0.1
    got = np.asarray(training.group_advantages(scores, ids, normalize=True))
    varied = scores[::2].astype(float)
    assert_close(got[::2], (varied - varied.mean()) / (varied.std(ddof=1) + 1e-6))
    assert not got[1::2].any()


@pytest.mark.parametrize("module", [training, reference])
def test_equal_entries_give_zero_without_eps(module):
    assert not module.group_advantages(np.ones(4), [0, 0, 1, 1], normalize=True, eps=0).any()
    assert not module.whiten(np.ones(4), eps=0).any()


@pytest.mark.parametrize("name", [name for name in HELPERS if name != "segment_ids"])
def test_export_with_a_symbolic_batch(name):
    arguments = helper_problem(name, (6, 4), seed=3)
    inputs = {key: x for key, x in arguments.items() if np.ndim(x)}
    if "group_ids" in inputs:
        inputs["group_ids"] >>= 33
    [batch] = jax.export.symbolic_shape("batch")
    types = {
        key: jax.ShapeDtypeStruct((*x.shape[:-1], batch), jax.typeof(x).dtype) for key, x in inputs.items()
    }
    exported = jax.export.export(jax.jit(lambda inputs: getattr(training, name)(**arguments | inputs)))(types)
    assert_close(exported.call(inputs), getattr(reference, name)(**arguments))
