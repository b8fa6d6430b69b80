"""The estimators in NumPy, with a switch for each common fault and each convention."""

from collections.abc import Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from returnscan.testing.rollouts import NUMBERS, Rollout, at_rows, next_rows, row_before
from returnscan.testing.subject import WITH_ADVANTAGES


class Switch(NamedTuple):
    """One departure from the definition. `where` narrows it to some rows, or to one use of the flags."""

    kind: str
    where: str = "all"
    shift: int = 0  # 1 if flags are read a row late, and -1 if a row early
    edge: str = "none"  # what stands in for the flag that a shift leaves missing


def candidates(estimator: str, takes: Set[str]) -> list[Switch]:
    """Every switch that an audit tries. Of two that explain the same results, the earlier is chosen."""
    places = {
        "bootstraps_at_termination": ["last", "not_last", "truncated", "not_truncated"],
        "crosses_termination": ["truncated", "not_truncated"],
        "crosses_truncation": [],
        "no_bootstrap_at_last_row": ["not_truncated"],
        "no_bootstrap_at_truncation": ["last", "not_last"],
        "bootstraps_from_next_episode": ["last", "not_last"],
    }
    kinds = [
        *places,
        "wrong_decay",
        "bootstraps_twice",
        "bootstraps_from_own_value",
        "next_value_from_values",
    ]
    if "mask" in takes:
        kinds += ["masked_rows_are_steps", "masked_rows_terminate", "masked_rows_truncate"]
    if estimator in WITH_ADVANTAGES:
        kinds += ["returns_first", "returns_without_lam"]
        kinds += ["drops_truncated_steps"] if "next_values" not in takes else []
        kinds += ["advantages_without_lam"] if estimator == "vtrace" else []
    shifts = [(1, "starts"), *((shift, edge) for shift in (1, -1) for edge in ("none", "own", "wrapped"))]
    return [
        *map(Switch, kinds),
        *(Switch(kind, where) for kind in places for where in places[kind]),
        *(Switch("flags_shifted", where, *how) for where in ("all", "sum", "bootstrap") for how in shifts),
    ]


def estimate(estimator: str, takes: Set[str], rollout: Rollout, switches: Sequence[Switch]) -> np.ndarray:
    """The outputs, as [outputs, T, B]. For `wrong_decay`, the rollout's "decay" is the factor to use."""
    on = {switch.kind for switch in switches}
    if "masked_rows_are_steps" in on:
        zeroed = {name: np.where(rollout["mask"], rollout[name], 0) for name in NUMBERS}
        rollout = rollout | zeroed | {"mask": np.ones_like(rollout["mask"])}
    rewards, values, mask, gamma = (rollout[name] for name in ("rewards", "values", "mask", "gamma"))
    following = next_rows(mask)
    bootstrap, continues, cut_short = _boundaries(takes, rollout, following, switches)
    decay = rollout["decay"] if "wrong_decay" in on else right_decay(estimator, rollout)
    one_step = rewards + gamma * bootstrap

    if estimator in WITH_ADVANTAGES:
        ratio = np.exp(np.minimum(rollout["log_ratios"], 0)) if estimator == "vtrace" else 1.0
        delta = np.where(cut_short & ("drops_truncated_steps" in on), 0, one_step - values)
        y = _scan_back(ratio * decay * continues, ratio * delta, mask)
        first_decay = gamma if "advantages_without_lam" in on else decay
        advantages = ratio * (delta + first_decay * continues * at_rows(y, following, 0))
        if "returns_without_lam" in on:
            y = _scan_back(ratio * gamma * continues, ratio * delta, mask)
        return np.array([y + values, advantages] if "returns_first" in on else [advantages, y + values])

    a = decay * continues
    b = one_step - (gamma if estimator == "discounted_return" else decay) * continues * bootstrap
    if estimator != "n_step_return":
        return _scan_back(a, b, mask)[None]
    returns = one_step
    for _ in range(min(rollout["n"], len(rewards)) - 1):
        returns = b + a * at_rows(returns, following, 0)
    return returns[None]


def right_decay(estimator: str, rollout: Rollout) -> float:
    return rollout["gamma"] * (1 if estimator == "discounted_return" else rollout["lam"])


def _boundaries(
    takes: Set[str], rollout: Rollout, following: np.ndarray, switches: Sequence[Switch]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each row: the value that it bootstraps from, whether its sum goes on, and whether time ran out."""
    on = {switch.kind for switch in switches}
    terminated, truncated, next_values = rollout["terminated"], rollout["truncated"], rollout["next_values"]
    before_masked = row_before(~rollout["mask"][::-1])[::-1]
    if "masked_rows_terminate" in on:
        terminated = terminated | (before_masked & ~truncated)
    if "masked_rows_truncate" in on:
        truncated = truncated | before_masked
    ends = terminated | truncated
    for switch in (switch for switch in switches if switch.shift):
        if switch.where != "sum":
            terminated, truncated = (_shifted(x, switch, rollout) for x in (terminated, truncated))
        if switch.where != "bootstrap":
            ends = _shifted(ends, switch, rollout)

    last, cut_short = following == len(following), truncated & ~terminated
    next_rows_value = at_rows(rollout["values"], following, rollout["last_value"])
    if "last_value" not in takes:
        next_rows_value = np.where(last, next_values, next_rows_value)
    # The two are equal within an episode, so a function's choice shows only beside a fault.
    usual = next_rows_value if "next_value_from_values" in on or "next_values" not in takes else next_values
    bootstrap, drops_value = np.where(truncated, next_values, usual), terminated

    places = {
        "all": True,
        "last": last,
        "not_last": ~last,
        "truncated": truncated,
        "not_truncated": ~truncated,
    }
    crossed = {"crosses_termination": terminated, "crosses_truncation": cut_short}
    replaced: dict[str, tuple[np.ndarray, Any]] = {
        "no_bootstrap_at_truncation": (truncated, 0),
        "bootstraps_from_next_episode": (truncated, next_rows_value),
        "bootstraps_twice": (truncated, next_values + next_rows_value),
        "bootstraps_from_own_value": (truncated, rollout["values"]),
        "no_bootstrap_at_last_row": (last, 0),
    }
    for switch in sorted(switches, key=lambda switch: switch.kind == "no_bootstrap_at_last_row"):
        if switch.kind == "bootstraps_at_termination":
            drops_value = drops_value & np.logical_not(places[switch.where])
        if switch.kind in crossed:
            ends = ends & ~(crossed[switch.kind] & places[switch.where])
        if switch.kind in replaced:
            rows, value = replaced[switch.kind]
            bootstrap = np.where(rows & places[switch.where], value, bootstrap)
    return np.where(drops_value, 0, bootstrap), ~ends & ~last, cut_short


def _shifted(flags: np.ndarray, switch: Switch, rollout: Rollout) -> np.ndarray:
    shifted, edge = np.roll(flags, switch.shift, axis=0), 0 if switch.shift > 0 else -1
    fillers = {"none": False, "own": flags[edge], "wrapped": shifted[edge], "starts": rollout["starts"][0]}
    shifted[edge] = fillers[switch.edge]
    return shifted


def _scan_back(a: np.ndarray, b: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """`y[t] = b[t] + a[t]*y[t+1]` over the unmasked rows, by composing steps over doubling distances."""
    a, b = np.where(mask, a, 1), np.where(mask, b, 0)
    for distance in (2**power for power in range((len(b) - 1).bit_length())):
        b[:-distance] += a[:-distance] * b[distance:]
        a[:-distance] *= a[distance:]
    return b
