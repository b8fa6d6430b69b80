"""The conventions of the language-model trainers, for one response, in plain float64."""

import numpy as np


def by_response(loop, *arrays, **settings):
    """Runs `loop` on each row of `[B, T]` and `[B]` arrays; each of its results becomes `[B, T]`."""
    arrays = [np.asarray(x, np.float64) for x in arrays]
    return np.stack([loop(*row, **settings) for row in zip(*arrays, strict=True)], -2)


def skipping(rewards, values, mask, bootstrap, lam, *, gamma):
    """verl, Tunix and AReaL: only unmasked tokens are steps. Their losses read no others, so those are 0."""
    advantages, returns, ahead = np.zeros(len(mask)), np.zeros(len(mask)), bootstrap
    for t in np.flatnonzero(mask)[::-1]:
        returns[t] = float(rewards[t]) + gamma * ahead
        advantages[t] = returns[t] - values[t]
        ahead = values[t] + lam * advantages[t]
    return advantages, returns


def keeping(rewards, values, *, gamma, lam):
    """OpenRLHF, slime and TRL: every position is a step, and nothing follows the last."""
    errors = np.float64(rewards) + gamma * np.append(np.float64(values[1:]), 0.0) - values
    advantages = [sum((gamma * lam) ** k * e for k, e in enumerate(errors[t:])) for t in range(len(errors))]
    return np.array(advantages), advantages + np.float64(values)


def by_turns(rewards, values, mask, turn_ids, bootstrap, lam, *, gamma):
    """AReaL: a turn is one step, with its tokens' total reward and its first token's value."""
    advantages, returns, ahead = np.zeros(len(mask)), np.zeros(len(mask)), bootstrap
    for turn in sorted(set(turn_ids[mask != 0]), reverse=True):
        tokens = np.flatnonzero((turn_ids == turn) & (mask != 0))
        target, value = rewards[tokens].sum() + gamma * ahead, values[tokens[0]]
        advantages[tokens], returns[tokens] = target - value, target
        ahead = value + lam * (target - value)
    return advantages, returns


def credited(rewards, mask):
    """Each masked token's reward, moved to the last unmasked token before it."""
    moved, receiver = np.zeros(len(mask)), None
    for t in range(len(mask)):
        receiver = t if mask[t] else receiver
        if receiver is not None:
            moved[receiver] += rewards[t]
    return moved


def mean_of_k_step_advantages(rewards, values, mask, *, gamma, lam):
    """Over the k that fit in the response, with weights proportional to lam**(k - 1)."""
    tokens, advantages = np.flatnonzero(mask), np.zeros(len(mask))
    rewards, values = rewards[tokens], np.append(values[tokens], 0.0)
    for i, t in enumerate(tokens):
        total, estimates = 0.0, []
        for k in range(1, len(tokens) - i + 1):
            total += gamma ** (k - 1) * rewards[i + k - 1]
            estimates.append(total + gamma**k * values[i + k] - values[i])
        advantages[t] = np.average(estimates, weights=lam ** np.arange(len(estimates)))
    return advantages


def whitened(x, mask):
    kept = x[mask != 0]
    return np.where(mask, (x - kept.mean()) / np.sqrt(kept.var(ddof=1) + 1e-8), 0.0)


def against_group(scores, groups, estimator, *, eps=None, alone):
    """`estimator` is "grpo", "mean" or "rloo". A NaN score is absent; `alone` scales a score with no peer."""
    scores, advantages = np.float64(scores), np.zeros(len(scores))
    present = np.flatnonzero(~np.isnan(scores))
    for i in present:
        peers = [scores[j] for j in present if j != i and groups[j] == groups[i]]
        group = [scores[i], *peers]
        if not peers:
            advantages[i] = alone * scores[i]
        elif estimator == "grpo":
            advantages[i] = (scores[i] - np.mean(group)) / (np.std(group, ddof=1) + eps)
        else:
            advantages[i] = scores[i] - np.mean(peers if estimator == "rloo" else group)
    return advantages
