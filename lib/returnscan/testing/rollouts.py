"""The rollouts that an audit tries: random ones for the verdict, and small round ones for the examples."""

from collections.abc import Iterator, Set
from typing import Any, NamedTuple

import numpy as np

# Arrays of [T, B] and [B], and settings. Its "width" says how many columns go into one call of the function.
Rollout = dict[str, Any]

NUMBERS = ("rewards", "values", "next_values", "log_ratios")
FLAGS = ("terminated", "truncated", "done", "starts", "mask")
SETTINGS = ("gamma", "lam", "n")
PARAMETERS = (*NUMBERS, "last_value", *FLAGS, "last_start", *SETTINGS)
PLAIN, TERMINATED, TRUNCATED, BOTH, MASKED = range(5)  # the kinds of row


class Plan(NamedTuple):
    """How to make one random rollout. `ends` and `masked` are the chances for each row."""

    description: str
    rows: int = 12
    columns: int = 24
    gamma: float = 0.9
    lam: float = 0.7
    n: int = 3
    ends: float = 0.3
    masked: float = 0.0
    scale: float = 1.0
    zeros: float = 0.0
    calls: int = 1


# Faults are named from the first four, which must between them show every switch.
PLANS = (
    Plan("rollouts with no episode end", ends=0),
    Plan("short episodes", gamma=0.8, lam=0.9, n=4),
    Plan("short episodes", gamma=0.95, ends=0.2, masked=0.3),
    Plan("three rows", 3, 125, lam=0.6, n=2, masked=0.2),
    Plan("two rows", 2, 25, gamma=0.5, masked=0.2),
    Plan("one row", 1, 5),
    Plan("one column", 12, 1, n=5, calls=4),
    Plan("as many rows as columns", 5, 5, calls=2),
    Plan("`lam` = 0", lam=0.0),
    Plan("`n` = 1", n=1),
    Plan("`lam` = 1", lam=1.0),
    Plan("`n` beyond the last row", n=20),
    Plan("`gamma` = 1", gamma=1.0, masked=0.1),
    Plan("numbers in the thousands", scale=1000),
    Plan("numbers in the thousandths", scale=0.001),
    Plan("rewards and values that are often 0", zeros=0.6, masked=0.1),
    Plan("episodes of dozens of rows", 128, 8, gamma=0.99, lam=0.95, n=10, ends=0.03, masked=0.05),
    Plan("episodes of hundreds of rows", 400, 3, gamma=0.999, lam=0.998, n=130, ends=0.005, masked=0.05),
    Plan("episodes of hundreds of rows", 1024, 1, gamma=0.9, lam=0.95, n=40, ends=0),
    Plan("episodes of hundreds of rows", 1100, 1, gamma=1.0, lam=1.0, n=70, ends=0),
)


def tells_time_limits(takes: Set[str]) -> bool:
    return "truncated" in takes or {"terminated", "done"} <= takes


def has_reset_rows(takes: Set[str]) -> bool:
    """Whether a function can find a truncated step's next value only on the masked row that follows."""
    return {"mask", "values"} <= takes and "next_values" not in takes and tells_time_limits(takes)


def next_rows(mask: np.ndarray) -> np.ndarray:
    """For each row, the index of the next unmasked row of its column, or T if there is none."""
    own = np.where(mask, np.arange(len(mask))[:, None], len(mask))
    return np.minimum.accumulate(np.vstack([own[1:], np.full_like(own[0], len(mask))])[::-1])[::-1]


def at_rows(x: np.ndarray, rows: np.ndarray, beyond: Any) -> np.ndarray:
    """`x` at the given row for each entry, where row T holds `beyond`."""
    return np.vstack([x, np.full_like(x[0], beyond)])[rows, np.arange(x.shape[1])]


def row_before(flags: np.ndarray) -> np.ndarray:
    return np.vstack([np.zeros_like(flags[0]), flags[:-1]])


def consistent(draft: Rollout, takes: Set[str]) -> Rollout:
    """A rollout that could be real, with only such events as a function with these parameters can see."""
    mask = draft["mask"] | ("mask" not in takes)
    mask[0] |= ~mask.any(axis=0)
    terminated = draft["terminated"] & bool(takes & {"terminated", "done", "starts"})
    terminated[-1] &= bool(takes & {"terminated", "done", "last_start"})
    truncated = draft["truncated"] & mask & tells_time_limits(takes)
    if "terminated" not in takes:
        truncated &= ~terminated
    values = draft["values"] * bool(takes & {"values", "next_values"})
    bootstraps = bool(takes & {"next_values", "last_value"})
    final_values, last_value = draft["next_values"] * bootstraps, draft["last_value"] * bootstraps

    if has_reset_rows(takes):
        # As under next-step autoreset, a masked row holds the value of the state at which time ran out.
        truncated &= ~row_before(truncated)
        mask &= ~row_before(truncated)
        values = np.where(row_before(truncated), row_before(final_values), values)
        final_values[-1] = np.where(truncated[-1], last_value, final_values[-1])

    terminated &= mask
    done = terminated | truncated
    next_values = np.where(done | ~mask, final_values, at_rows(values, next_rows(mask), last_value))
    # A row starts an episode if the unmasked row before it ended one. Row T gives `last_start`.
    done_backward, mask_backward = (np.vstack([x, x[-1]])[::-1] for x in (done, mask))
    starts = at_rows(done_backward, next_rows(mask_backward), draft["starts"][0])[::-1]
    return draft | {
        "values": values, "next_values": next_values, "last_value": last_value, "mask": mask, "done": done,
        "terminated": terminated, "truncated": truncated, "starts": starts[:-1], "last_start": starts[-1],
        "lam": draft["lam"] if "lam" in takes else 1.0,
    }  # fmt: skip


def flags(kinds: np.ndarray) -> Rollout:
    return {
        "terminated": np.isin(kinds, (TERMINATED, BOTH)),
        "truncated": np.isin(kinds, (TRUNCATED, BOTH)),
        "mask": kinds != MASKED,
    }


def random_rollouts(rows: int | None, width: int | None) -> Iterator[tuple[Plan, Rollout]]:
    """A draft for each plan, always the same, and of the given size where the function allows only one."""
    for seed, plan in enumerate(PLANS):
        rng = np.random.default_rng(seed)
        T, B = rows or plan.rows, width or plan.columns
        # A narrow function is called several times, to see about as many columns as any other.
        calls = min(-(-plan.columns * plan.calls // B), 12, max(-(-5 // B), 4000 // (T * B)))
        shape = T, B * calls
        kinds = np.where(
            rng.random(shape) < plan.ends, rng.choice([TERMINATED, TRUNCATED, BOTH], shape), PLAIN
        )
        kinds[rng.random(shape) < plan.masked] = MASKED
        if plan.ends > 0.1:
            # The columns count through every combination of kinds on the last three rows.
            base = 5 if plan.masked else 4
            for digit in range(min(T, 3)):
                kinds[-1 - digit] = (np.arange(shape[1]) // base**digit + rng.integers(base)) % base
        numbers = rng.normal(0.5, 2, (4, *shape)) * plan.scale * (rng.random((4, *shape)) >= plan.zeros)
        log_ratios = rng.normal(size=shape)
        if plan.ends < 0.01:
            log_ratios[1:-1] = np.abs(log_ratios[1:-1])  # Ratios below 1 would hide the distant rows.
        yield plan, flags(kinds) | {
            "rewards": numbers[0], "values": numbers[1], "next_values": numbers[2],
            "last_value": numbers[3, 0], "log_ratios": log_ratios, "starts": rng.random(shape) < 0.5,
            "gamma": plan.gamma, "lam": plan.lam, "n": plan.n, "width": B,
        }  # fmt: skip


def round_rollout(patterns: Any) -> Rollout:
    """A draft in small whole numbers, with a column for each pattern of at most four kinds of row."""
    kinds = np.transpose(patterns)
    ones = np.ones(kinds.shape)
    numbers = {"rewards": [1, 2, 3, 4], "values": [2, 6, 4, 10], "next_values": [8, 12, 14, 16]}
    draft = {name: np.array(column)[: len(kinds), None] * ones for name, column in numbers.items()}
    draft |= {"last_value": 20 * ones[0], "log_ratios": 0 * ones, "starts": np.zeros(kinds.shape, bool)}
    return draft | flags(kinds) | {"gamma": 0.5, "lam": 0.8, "n": 2, "width": kinds.shape[1]}


def part(rollout: Rollout, columns: Any, first_row: int = 0) -> Rollout:
    """Some of the columns, from one row to the end."""
    arrays = {name: x[..., columns] for name, x in rollout.items() if isinstance(x, np.ndarray)}
    return rollout | {name: x[first_row:] if x.ndim == 2 else x for name, x in arrays.items()}


def padded(rollout: Rollout, rows: int, columns: int) -> Rollout:
    """A draft of a larger size, with plain rows of zeros before the rollout and beside it."""
    T, B = rollout["rewards"].shape
    widths = [(rows - T, 0), (0, columns - B)]
    arrays = {name: x for name, x in rollout.items() if isinstance(x, np.ndarray)}
    return rollout | {
        name: np.pad(x, widths[-x.ndim :], constant_values=name == "mask") for name, x in arrays.items()
    }


def altered(rollout: Rollout, where: np.ndarray) -> Rollout:
    """A draft with other numbers in the given places."""
    return rollout | {name: np.where(where, 1 - 2 * rollout[name], rollout[name]) for name in NUMBERS}
