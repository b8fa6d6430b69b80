"""Plain loops for the audit's tests. They share no code with its switches."""

import inspect
import re

import numpy as np

GAE = """
def mine(rewards, values, next_values, last_value, terminated, truncated, gamma, lam):
    T = len(rewards)
    advantages, later = np.zeros_like(rewards), 0.0
    for t in reversed(range(T)):
        ended = terminated[t] | truncated[t]
        next_value = np.where(truncated[t], next_values[t], values[t + 1] if t < T - 1 else last_value)
        delta = rewards[t] + gamma * next_value * (1 - terminated[t]) - values[t]
        later = delta + gamma * lam * (1 - ended) * later
        advantages[t] = later
    return advantages, advantages + values
"""

# Each edit plants one fault in that loop. Any two of them can be made together.
EDITS = {
    "bootstraps_at_termination": (" * (1 - terminated[t]) - ", " - "),
    "crosses_termination": ("(1 - ended", "(1 - ~terminated[t] * ended"),
    "crosses_truncation": ("ended = terminated[t] | truncated[t]", "ended = terminated[t]"),
    "no_bootstrap_at_truncation": ("np.where(truncated[t], next_values[t]", "np.where(truncated[t], 0"),
    "bootstraps_from_next_episode": ("np.where(truncated[t],", "np.where(False,"),
    "no_bootstrap_at_last_row": ("else last_value", "else 0"),
    "flags_shifted": (
        "    T = ",
        "    terminated, truncated = np.roll([terminated, truncated], 1, 1)\n    T = ",
    ),
    "wrong_decay": ("gamma * lam *", "gamma * lam**2 *"),
    "mixes_columns": ("advantages[t] = later", "advantages[t] = later + 0.1 * (rewards[t] - rewards[t, 0])"),
    "changes_inputs": ("    return ", "    rewards *= 2\n    return "),
}


def compiled(source, *edits):
    for old, new in edits:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    names = {"np": np}
    exec(source, names)
    return names["mine"]


def taking(names, function):
    """The function, with a signature of only these parameters."""

    def mine(**given):
        return function(**given)

    parameters = [inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY) for name in names.split()]
    mine.__signature__ = inspect.Signature(parameters)
    return mine


def whitened(x, axis=None, ddof=0):
    return (x - x.mean(axis, keepdims=True)) / (x.std(axis, ddof=ddof, keepdims=True) + 1e-8)


def line(fault, label):
    """The numbers on one line of a fault's example."""
    [found] = re.findall(rf"(?m)^{label}  +(.*)$", fault.table)
    return [float(x.replace("-", "nan") if x == "-" else x) for x in found.split()]
