"""Correct functions pass, however they are written."""

from functools import partial

import jax.numpy as jnp
import numpy as np
import pytest

import returnscan as rs
from audit.loops import GAE, compiled, taking, whitened
from returnscan import reference
from returnscan.testing import audit, comparison, rollouts, switches

EVERYTHING = "rewards values next_values last_value terminated truncated gamma lam"
loop = compiled(GAE)
SIGNATURES = [
    ("gae", "rewards values next_values terminated truncated mask gamma lam"),
    ("gae", "rewards values last_value terminated truncated mask gamma lam"),
    ("gae", "rewards values last_value terminated gamma lam"),
    ("discounted_return", "rewards gamma"),
    ("discounted_return", "rewards terminated truncated mask gamma"),
    ("discounted_return", "rewards last_value terminated mask gamma"),
    ("discounted_return", "rewards next_values terminated truncated gamma"),
    ("lambda_return", "rewards next_values terminated truncated mask gamma lam"),
    ("n_step_return", "rewards next_values terminated truncated mask gamma lam n"),
    ("n_step_return", "rewards next_values truncated gamma n"),
    ("vtrace", "rewards values next_values log_ratios terminated truncated mask gamma lam"),
    ("vtrace", "rewards values last_value log_ratios terminated gamma"),
]


def notes(function, **options):
    report = audit(function, **options)
    assert report.passed is True
    return " ".join(report.notes)


@pytest.mark.parametrize(("estimator", "names"), SIGNATURES)
def test_the_numpy_estimators_equal_the_reference(estimator, names, monkeypatch):
    """Every result is then judged by the switches, as that of a large rollout is."""
    monkeypatch.setattr(comparison, "_MOST_FOR_REFERENCE", 0)
    assert "float32" not in notes(taking(names, getattr(reference, estimator)), estimator=estimator)


@pytest.mark.parametrize(
    "estimator", ["gae", "discounted_return", "lambda_return", "n_step_return", "vtrace"]
)
def test_our_own_estimators_pass_and_contain_a_nan(estimator):
    assert notes(getattr(rs, estimator), estimator=estimator, shape=(40, 30)) == ""


def test_our_gae_passes_on_every_shape_and_as_tensors():
    import torch

    import returnscan.torch as rt

    def tensors(**given):
        given = {name: torch.tensor(x) if np.ndim(x) else x for name, x in given.items()}
        return rt.gae(**given | {"rewards": given["rewards"].requires_grad_()}, axis=1)

    assert notes(rs.gae) == notes(taking(SIGNATURES[0][1], tensors), axis=1) == ""


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_rounding_is_told_by_the_type_of_the_result(dtype):
    def narrow(**given):
        return [x.astype(dtype) for x in loop(**given)]

    def slightly_off(**given):
        return [(1.0005 * x).astype(dtype) for x in loop(**given)]

    assert ("two or three digits" in notes(taking(EVERYTHING, narrow))) == (dtype != np.float32)
    assert audit(taking(EVERYTHING, slightly_off)).passed == (dtype != np.float32)


def test_float32_arithmetic_behind_a_float64_result_passes_with_a_note():
    def mine(**given):
        narrow = {name: x if np.asarray(x).dtype == bool else np.float32(x) for name, x in given.items()}
        return loop(**narrow)[0].tolist()

    assert "float32" in notes(taking(EVERYTHING, mine))
    assert "float32" not in notes(loop)


@pytest.mark.parametrize("shape", [None, (16, 4), (None, 1), (3, None)])
@pytest.mark.parametrize(
    ("normalise", "note"),
    [
        (whitened, "are whitened"),
        (partial(whitened, ddof=1), "are whitened"),
        (partial(whitened, axis=0, ddof=1), "are whitened"),
        (lambda x: whitened(x) + x.mean(), "are whitened"),
        (lambda x: x - x.mean(), "are centred"),
        (lambda x: x / (x.std() + 1e-5), "are whitened"),
    ],
)
def test_whitening_is_a_note(normalise, note, shape):
    def mine(**given):
        advantages, returns = loop(**given)
        return normalise(advantages).astype(np.float32), returns

    assert f"The advantages {note}" in notes(taking(EVERYTHING, mine), shape=shape)


def test_a_bootstrap_folded_into_the_reward_passes_as_the_note_on_time_limits_advises():
    def plain(rewards, values, last_value, starts, last_start, gamma, lam):
        done = np.vstack([starts[1:], last_start])
        return loop(rewards, values, 0 * values, last_value, done, np.zeros_like(done), gamma, lam)

    def folded(
        rewards, values, next_values, last_value, starts, last_start, terminated, truncated, gamma, lam
    ):
        rewards = rewards + gamma * next_values * (truncated & ~terminated)
        return plain(rewards, values, last_value, starts, last_start, gamma, lam)

    assert "no way to tell a time limit" in notes(plain)
    assert "time limit" not in notes(folded)


def test_a_matrix_of_weights_passes():
    def mine(rewards, values, next_values, done, truncated, gamma, lam):
        delta = rewards + gamma * next_values * (truncated | ~done) - values
        episode = np.cumsum(done) - done
        ahead = np.arange(len(done)) - np.arange(len(done))[:, None]
        return ((gamma * lam) ** np.abs(ahead) * (ahead >= 0) * (episode == episode[:, None])) @ delta

    assert "time limit" not in notes(mine, shape=(None,))


def language_model_gae(rewards, values, mask, gamma, lam, cut=False):
    rewards, values = rewards * mask, values * mask
    advantages, later = np.zeros_like(rewards), 0
    for t in reversed(range(rewards.shape[1])):
        next_value = values[:, t + 1] if t + 1 < rewards.shape[1] else 0
        later = rewards[:, t] + gamma * next_value - values[:, t] + gamma * lam * later
        advantages[:, t] = later = later * mask[:, t] if cut else later
    return (advantages - advantages[mask].mean()) / advantages[mask].std(ddof=1), advantages + values


def test_the_conventions_for_masked_rows_are_notes():
    kept = notes(language_model_gae, axis=1)
    assert "kept as steps" in kept and "whitened" in kept and "padding must be finite" in kept
    assert "A masked row ends its episode" in notes(partial(language_model_gae, cut=True), axis=1)


def test_whitening_that_counts_masked_rows_is_a_note():
    def mine(rewards, values, mask, gamma, lam):
        return whitened(
            reference.gae(rewards, values, last_value=0, mask=mask, gamma=gamma, lam=lam).advantages
        )

    assert "amount of padding" in notes(mine) and "amount of padding" not in notes(language_model_gae, axis=1)


def test_leaving_out_truncated_steps_is_a_note_if_their_next_value_is_not_given():
    def mine(rewards, values, last_value, terminated, truncated, gamma, lam):
        rewards = np.where(truncated & ~terminated, values, rewards)
        return loop(rewards, values, 0 * values, last_value, terminated, truncated, gamma, lam)

    assert "gets an advantage of 0" in notes(mine)


def test_the_impala_advantage_is_a_note():
    def mine(**given):
        returns = reference.vtrace(**given).returns
        ends = given["terminated"]
        ahead = np.vstack([returns[1:], given["last_value"]]) * ~ends
        ratio = np.minimum(1, np.exp(given["log_ratios"]))
        return ratio * (given["rewards"] + given["gamma"] * ahead - given["values"]), returns

    assert "IMPALA" in notes(taking(SIGNATURES[-1][1] + " lam", mine), estimator="vtrace")


@pytest.mark.parametrize("shape", [(1, 1), (1, 7), (2, 1), (5, 5), (128, 4), (2048, 1), (24, 512)])
def test_a_function_for_one_shape_passes_and_gets_no_other(shape):
    def mine(**given):
        assert given["rewards"].shape == shape
        return loop(**given)

    assert audit(taking(EVERYTHING, mine), shape=shape).passed


def test_the_inputs_are_as_documented():
    calls = []

    def mine(**given):
        calls.append(given)
        assert all(x.flags.writeable and x.flags.c_contiguous for x in given.values() if np.ndim(x))
        return reference.gae(**{name: given[name] for name in SIGNATURES[0][1].split()}, axis=1)

    assert audit(taking(" ".join(rollouts.PARAMETERS), mine), axis=1).passed
    for given in (given for given in calls if given["mask"].all()):
        done = given["terminated"] | given["truncated"]
        assert given["rewards"].dtype == np.float64 and given["done"].dtype == given["starts"].dtype == bool
        assert (np.column_stack([given["starts"][:, 1:], given["last_start"]]) == done).all()
        following = np.column_stack([given["values"][:, 1:], given["last_value"]])
        assert (given["done"] == done).all() and (following == given["next_values"])[~done].all()
    assert any((given["terminated"] & given["truncated"]).any() for given in calls)


def test_every_switch_shows_on_the_rollouts_that_are_searched():
    takes = {"rewards", "values", "last_value", "terminated", "truncated", "mask", "lam", "log_ratios"}
    drafts = [draft for _, draft in rollouts.random_rollouts(None, None)][:4]

    def results(takes, on):
        samples = (rollouts.consistent(draft, takes) | {"decay": 0.1} for draft in drafts)
        return np.concatenate(
            [switches.estimate("vtrace", takes, x, on)[:, x["mask"]].ravel() for x in samples]
        )

    idle = set(switches.candidates("vtrace", takes))
    for some in takes, takes | {"next_values"}:
        idle -= {switch for switch in idle if not np.allclose(results(some, [switch]), results(some, []))}
    assert idle == {switches.Switch("next_value_from_values")}
