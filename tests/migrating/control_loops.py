"""The conventions of the control trainers, for one environment, in plain float64."""

import numpy as np


def by_column(loop, *arrays, **settings):
    """Runs `loop` on each environment of `[T, B]` and `[B]` arrays, and stacks the results on a last axis."""
    arrays = [np.asarray(x, np.float64) for x in arrays]
    return np.stack([loop(*(x[..., i] for x in arrays), **settings) for i in range(arrays[0].shape[-1])], -1)


def gae_from_ends(rewards, values, ends, last_value, *, gamma, lam):
    """PureJaxRL's ppo.py: a flag marks an episode's last row."""
    advantages, ahead, value_ahead = np.zeros(len(rewards)), 0.0, last_value
    for t in reversed(range(len(rewards))):
        if ends[t]:
            ahead = value_ahead = 0.0
        advantages[t] = rewards[t] + gamma * (value_ahead + lam * ahead) - values[t]
        ahead, value_ahead = advantages[t], values[t]
    return advantages, advantages + values


def gae_from_starts(rewards, values, starts, last_value, last_start, *, gamma, lam):
    """CleanRL, Stable-Baselines3 and PureJaxRL's ppo_rnn.py: an episode's first row hands nothing back."""
    advantages, handed_back = np.zeros(len(rewards)), 0.0 if last_start else last_value
    for t in reversed(range(len(rewards))):
        advantages[t] = rewards[t] + gamma * handed_back - values[t]
        handed_back = 0.0 if starts[t] else values[t] + lam * advantages[t]
    return advantages, advantages + values


def brax(truncation, termination, rewards, values, bootstrap, *, gamma, lam):
    """A lambda-return as the target, one TD step on it as the advantage, and neither on a truncated row."""
    values = np.append(values, bootstrap)
    targets, advantages = values.copy(), np.zeros(len(rewards))
    for t in reversed(range(len(rewards))):
        if truncation[t]:
            continue
        target_ahead, value_ahead = (0.0, 0.0) if termination[t] else (targets[t + 1], values[t + 1])
        targets[t] = rewards[t] + gamma * (lam * target_ahead + (1 - lam) * value_ahead)
        advantages[t] = rewards[t] + gamma * target_ahead - values[t]
    return targets[:-1], advantages


def gae_with_next_values(rewards, discounts, values, next_values, truncated, *, lam):
    """Stoix: a termination is a discount of 0, and a truncated row keeps only its own TD error."""
    advantages = rewards + discounts * next_values - values
    for t in reversed(range(len(rewards) - 1)):
        if not truncated[t]:
            advantages[t] += discounts[t] * lam * advantages[t + 1]
    return advantages, advantages + values


def dreamer(last, term, rewards, boot, *, disc, lam):
    """Entry t describes the arrival in state t, and `term` may be a probability."""
    returns = boot.copy()
    for arrival in reversed(range(1, len(rewards))):
        future = boot[arrival] if last[arrival] else lam * returns[arrival] + (1 - lam) * boot[arrival]
        returns[arrival - 1] = rewards[arrival] + disc * (1 - term[arrival]) * future
    return returns[:-1]


def ring_windows(rewards, dones, timeouts, *, newest, written, n, gamma):
    """Stable-Baselines3: from each slot, walk the ring for n steps, to an episode's end or the newest row."""
    windows = []
    for slot in range(written):
        total = 0.0
        for k in range(n):
            at = (slot + k) % len(rewards)
            total += gamma**k * rewards[at]
            if dones[at] or at == newest:
                break
        windows.append((total, 0.0 if dones[at] and not timeouts[at] else gamma ** (k + 1), at))
    return np.transpose(windows)
