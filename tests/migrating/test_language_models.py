"""The recipes for language-model trainers, each against a loop of that trainer's convention."""

import importlib
from itertools import pairwise
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from migrating import language_loops as loops
from migrating.page import assert_close, recipe, snippets

GAMMA, LAM = 0.9, 0.8
# A digit is a token of that turn; a dot is a prompt, a tool's output or padding.
LAYOUT = [
    "..000..11...222.",
    "0000000000000...",
    ".00112....2233..",  # turns that touch, and one with a gap in it
    "...1..3.........",  # one-token turns, and unused ids
    "..............0.",
    "................",
]
TURNS = np.array([[-1 if token == "." else int(token) for token in row] for row in LAYOUT])
MASK = TURNS >= 0
B, T = MASK.shape
REWARDS, VALUES = np.random.default_rng(0).standard_normal((2, B, T), np.float32)
NO_EOS = np.array([True, False, False, True, True, True])
LAMS = np.linspace(0, 1, B, dtype=np.float32)[::-1].copy()


@pytest.fixture
def torch():
    return importlib.import_module("torch")


@pytest.fixture
def tensors(torch):
    return lambda *arrays: [torch.tensor(x) for x in arrays]


@pytest.fixture
def gae(tensors):
    """The call that the page gives a varying `gamma` or `lam` to."""
    import returnscan.torch as rt

    rewards, values, mask = tensors(REWARDS, VALUES, MASK)
    return lambda **factors: rt.gae(rewards, values, last_value=0, mask=mask, axis=1, **factors).advantages


def poisoned(x):
    return np.where(MASK, x, np.float32("nan"))


def skipping(bootstrap=0.0, lam=LAM):
    per_row = np.broadcast_to(bootstrap, B), np.broadcast_to(lam, B)
    return loops.by_response(loops.skipping, REWARDS, VALUES, MASK, *per_row, gamma=GAMMA)


def by_turns(bootstrap=0.0, lam=LAM):
    per_row = np.broadcast_to(bootstrap, B), np.broadcast_to(lam, B)
    return loops.by_response(loops.by_turns, REWARDS, VALUES, MASK, TURNS, *per_row, gamma=GAMMA)


def test_verl(torch, tensors):
    rewards, values, mask = tensors(poisoned(REWARDS), poisoned(VALUES), np.int64(MASK))
    ours = recipe("compute_gae_advantage_return")(rewards, values.requires_grad_(), mask, GAMMA, LAM)
    advantages, returns = skipping()
    assert not any(x.requires_grad for x in ours)
    assert_close(torch.stack(ours), [loops.whitened(advantages, MASK), returns])


def test_tunix():
    ours = jax.jit(recipe("compute_gae_advantages"))(poisoned(REWARDS), poisoned(VALUES), MASK, GAMMA, LAM)
    advantages, returns = skipping()
    assert_close(ours, [loops.whitened(advantages, MASK), returns])


@pytest.mark.parametrize("per_sequence", [False, True])
def test_areal(torch, tensors, per_sequence):
    rewards, values, mask, turns, no_eos, lams = tensors(
        poisoned(REWARDS), VALUES, np.float32(MASK), TURNS, NO_EOS, LAMS
    )
    factors = GAMMA, lams if per_sequence else LAM
    expected = {"bootstrap": VALUES[:, -1] * NO_EOS, "lam": LAMS if per_sequence else LAM}
    tokens = recipe("token_level_gae")(rewards, values, mask, no_eos, *factors)
    assert_close(torch.stack(tokens), skipping(**expected))
    whole_turns = recipe("turn_level_gae")(rewards, values, mask, turns, no_eos, *factors)
    assert_close(torch.stack(whole_turns), by_turns(**expected))


def test_openrlhf(torch, tensors):
    ours = recipe("get_advantages_and_returns")(*tensors(VALUES, REWARDS, MASK), GAMMA, LAM)
    expected = loops.by_response(loops.keeping, REWARDS * MASK, VALUES * MASK, gamma=GAMMA, lam=LAM)
    assert_close(torch.stack(ours), expected)
    assert np.abs(expected - skipping())[:, MASK].max() > 0.1  # the data tells the conventions apart


def test_slime(torch, tensors):
    lengths = [16, 1, 7, 1, 1, 12]
    rewards, values = ([row[:n] for row, n in zip(x, lengths, strict=True)] for x in (REWARDS, VALUES))
    ours = recipe("get_advantages_and_returns_batch")(
        lengths, tensors(*values), tensors(*rewards), GAMMA, LAM
    )
    for *pair, r, v in zip(*ours, rewards, values, strict=True):
        assert_close(torch.stack(pair), loops.keeping(r, v, gamma=GAMMA, lam=LAM))


def test_trl(torch, tensors):
    last_token = np.array([[0], [5], [9], [T - 3], [T - 2], [T - 1]])
    padding = np.arange(T) > last_token
    score = np.arange(T) == np.minimum(last_token + 1, T - 1)
    rewards, values = REWARDS * ~padding + 5 * np.float32(score), VALUES * (np.arange(T) <= last_token + 1)
    ours = recipe("trl_gae")(*tensors(rewards, values, padding), SimpleNamespace(gamma=GAMMA, lam=LAM))
    advantages, returns = loops.by_response(loops.keeping, rewards, values, gamma=GAMMA, lam=LAM)
    assert_close(torch.stack(ours), [loops.whitened(advantages, ~padding), returns])


def test_packed_sequences_stay_apart_and_keep_their_scores(torch, tensors):
    # Some end in a masked token. One is empty, one is wholly masked, and padding follows the last.
    offsets = np.int32([0, 16, 20, 20, 32, 43, 64, 70, 79, 90])
    rewards, values, mask = REWARDS.ravel(), poisoned(VALUES).ravel(), MASK.ravel()
    ours = recipe("packed_gae")(*tensors(rewards, values, mask, offsets), GAMMA, LAM)
    expected = np.zeros((2, B * T))
    for part in (slice(*ends) for ends in pairwise(offsets)):
        moved = loops.credited(rewards[part], mask[part])
        expected[:, part] = loops.skipping(moved, np.float64(values[part]), mask[part], 0.0, LAM, gamma=GAMMA)
    assert_close(torch.stack(ours), expected)


def options(label):
    (code,) = snippets(label)
    return eval(f"dict({code})")


GROUP_ESTIMATORS = {
    "GRPO in verl, Tunix and slime": ("grpo", 1e-6),
    "GRPO in TRL": ("grpo", 1e-4),
    "`group_norm` in OpenRLHF": ("grpo", 1e-9),
    "Dr. GRPO, which only subtracts the mean": ("mean", None),
    "RLOO": ("rloo", None),
}


@pytest.mark.parametrize("scale", [1, 1e-5])  # small scores tell one eps from another
@pytest.mark.parametrize("label", GROUP_ESTIMATORS)
def test_groups_named_by_strings(tensors, label, scale):
    estimator, eps = GROUP_ESTIMATORS[label]
    index, rewards = np.array(["b", "alone", "a", "b", "a", "b"], object), REWARDS * np.float32(scale)
    ours = recipe("outcome_advantage")(*tensors(rewards, np.int64(MASK)), index, **options(label))
    scores = np.where(MASK.any(1), np.float64(rewards).sum(1), np.nan)  # The last response is rejected.
    expected = loops.against_group(scores, index, estimator, eps=eps, alone=1)
    assert_close([x.numpy() for x in ours], [expected[:, None] * MASK] * 2)


@pytest.mark.parametrize("label", ["GRPO in TRL", "Dr. GRPO, which only subtracts the mean", "RLOO"])
def test_trl_groups_leave_out_unscored_responses(tensors, label):
    estimator, eps = GROUP_ESTIMATORS[label]
    nan = np.nan
    rewards = np.float32([[1, 0, 3], [2, nan, 5], [nan, 4, nan], [nan, nan, nan], [1, 1, 1]]).ravel()
    ours = recipe("trl_group_advantages")(*tensors(rewards), 3, **options(label))
    assert_close(ours, loops.against_group(rewards, np.arange(15) // 3, estimator, eps=eps, alone=0))


def test_decay_between_turns_only(tensors, gae):
    firsts, ends = np.zeros((2, B, T), bool)
    for row, turn in {(row, TURNS[row, t]) for row, t in np.argwhere(MASK)}:
        tokens = np.flatnonzero(TURNS[row] == turn)
        firsts[row, tokens[0]] = ends[row, tokens[-1]] = True
    gamma, lam = (recipe("per_turn")(factor, *tensors(ends)) for factor in (GAMMA, LAM))
    assert_close(gae(gamma=gamma, lam=lam).numpy()[firsts], by_turns()[0][firsts])


def test_length_adaptive_lambda(tensors, gae):
    lams = [max(0, 1 - 1 / (0.3 * length)) if length else 0 for length in MASK.sum(1)]
    ours = gae(gamma=GAMMA, lam=recipe("length_adaptive")(0.3, *tensors(MASK)))
    assert_close(ours, skipping(lam=lams)[0])


@pytest.mark.parametrize("lam", [0.0, LAM, 1.0])
def test_finite_horizon_lambda(tensors, gae, lam):
    ours = gae(gamma=GAMMA, lam=recipe("finite_horizon")(lam, *tensors(MASK)))
    expected = loops.by_response(loops.mean_of_k_step_advantages, REWARDS, VALUES, MASK, gamma=GAMMA, lam=lam)
    assert_close(ours, expected)
