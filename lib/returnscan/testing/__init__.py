"""Checks anyone's function for returns or advantages against the definition, and names its faults."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from returnscan.testing import rollouts, switches
from returnscan.testing.diagnosis import Audit
from returnscan.testing.report import Fault, Report
from returnscan.testing.subject import Subject

__all__ = ["FAULTS", "Fault", "Report", "audit", "faulty_gae"]

# The faults that `faulty_gae` can plant.
FAULTS = (
    "bootstraps_at_termination",
    "crosses_termination",
    "crosses_truncation",
    "no_bootstrap_at_truncation",
    "bootstraps_from_next_episode",
    "no_bootstrap_at_last_row",
    "flags_shifted",
    "wrong_decay",
)
_DEFINITIONS = {
    "gae": "GAE",
    "discounted_return": "the discounted return",
    "lambda_return": "the lambda-return",
    "n_step_return": "the n-step return",
    "vtrace": "V-trace",
}


def audit(
    function: Callable[..., Any],
    *,
    estimator: str = "gae",
    axis: int = 0,
    shape: Sequence[int | None] | None = None,
) -> Report:
    """Call `function` on rollouts built to be awkward, and report how it differs from the estimator.

    The function is called by keyword, with fresh NumPy arrays of shape [T, B], or [B, T] with `axis=1`. It
    gets those of these that its parameters name: `rewards`, `values`, `next_values`, `last_value`,
    `log_ratios`, `terminated`, `truncated`, `done`, `starts`, `last_start`, `mask`, `gamma`, `lam` and `n`.
    It gives an array or a tensor, or for `"gae"` and `"vtrace"` the pair `(advantages, returns)`.

    `estimator` may also be `"discounted_return"`, `"lambda_return"` or `"n_step_return"`. `shape` is the
    shape of `rewards`, for a function that takes no other. A size of None may vary, so `(None,)` stands for
    one sequence of any length.
    """
    subject = Subject(function, estimator, axis, shape)
    found = Audit(subject)
    name = getattr(function, "__name__", "")
    name = f"`{name}`" if name.isidentifier() else "the function"
    return Report(name, _DEFINITIONS[estimator], found.faults, found.notes, _coverage(found))


def _coverage(found: Audit) -> str:
    if not found.trials:
        return "No result could be compared with the definition."
    lengths = [len(trial.rollout["rewards"]) for trial in found.trials]
    rows = f"{min(lengths):,} to {max(lengths):,}" if min(lengths) < max(lengths) else f"{lengths[0]:,}"
    masks = "" if "mask" in found.subject.takes else "masked rows, "
    return (
        f"The audit tried {len(lengths)} kinds of rollout, of {rows} rows, with `gamma` from 0.5 to 1. It "
        f"did not try longer rollouts, {masks}other types of input, or gradients. It cannot see faults in "
        "the code that collects your rollouts."
    )


def faulty_gae(*faults: str) -> Callable[..., np.ndarray]:
    """GAE's advantages in float64 with the named `FAULTS` planted, for testing a check of your own.

    The function takes `rewards`, `values`, `next_values`, `terminated` and `truncated`, of shape [T] or
    [T, B], and `gamma` and `lam`. `flags_shifted` reads flags a row late, and `wrong_decay` leaves out `lam`.
    """
    if unknown := [name for name in faults if name not in FAULTS]:
        raise ValueError(f"there is no fault {unknown[0]!r} to plant; there are {', '.join(FAULTS)}")
    on = [switches.Switch(name, shift=int(name == "flags_shifted")) for name in dict.fromkeys(faults)]

    def gae(
        rewards: ArrayLike,
        values: ArrayLike,
        next_values: ArrayLike,
        terminated: ArrayLike,
        truncated: ArrayLike,
        gamma: float,
        lam: float,
    ) -> np.ndarray:
        given = {"rewards": rewards, "values": values, "next_values": next_values}
        given |= {"terminated": terminated, "truncated": truncated}
        shape = np.shape(rewards)
        if not shape or not all(shape) or any(np.shape(x) != shape for x in given.values()):
            shapes = ", ".join(f"{name} {np.shape(x)}" for name, x in given.items())
            raise ValueError(f"the arrays must have one shape, with at least one row, but they are: {shapes}")
        rollout: rollouts.Rollout = {
            name: np.asarray(x, bool if name in rollouts.FLAGS else float).reshape(shape[0], -1)
            for name, x in given.items()
        }
        everywhere = np.ones_like(rollout["terminated"])
        rollout |= {"mask": everywhere, "starts": ~everywhere, "last_value": 0, "gamma": gamma, "lam": lam}
        return switches.estimate("gae", given.keys(), rollout | {"decay": gamma}, on)[0].reshape(shape)

    return gae
