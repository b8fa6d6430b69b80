"""The roles that a signature gives its arguments: what each may hold, and in which shape.

The first part has the general roles. The second has the arguments that several estimators share, each with
the words that their docstrings get for it.
"""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Annotated, Any, TypeAlias

from jax import Array

from returnscan.arguments import settings, shapes
from returnscan.arguments.contents import (
    Check,
    require_integers,
    require_offsets,
    warn_of_probabilities,
    within,
)
from returnscan.arguments.hidden_ends import warn_of_hidden_ends
from returnscan.arrays.operations import ArrayLike
from returnscan.backend.computation import METHODS


@dataclass(frozen=True)
class ArrayRole:
    """An array, which reaches the body with the leading argument's rank."""

    fit: Callable[[str, Array, shapes.Layout], Array]
    holds: type = float  # or bool, or int
    check: Check | None = None
    sets_precision: bool = False  # in float64, it makes the whole computation float64
    check_among_others: Callable[[dict[str, Any], dict[str, Any]], None] | None = None  # of arrays, settings


@dataclass(frozen=True)
class SettingRole:
    """A Python value, which is static under `jit`."""

    read: settings.Reader


def _within(low: float, high: float) -> ArrayRole:
    return ArrayRole(shapes.factor, check=within(low, high))


Leading: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.leading, sets_precision=True)]
PerStep: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.same, sets_precision=True)]
Row: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.row, sets_precision=True)]
Factor: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.factor, sets_precision=True)]
Clip: TypeAlias = Annotated[ArrayLike, _within(0, math.inf)]
Epsilon: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.number, check=within(0, math.inf))]

LeadingFlags: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.leading, bool, warn_of_probabilities)]
Flags: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.whole_in_time, bool, warn_of_probabilities)]
RowOfFlags: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.row, bool, warn_of_probabilities)]
Ids: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.same, int, require_integers)]
Offsets: TypeAlias = Annotated[ArrayLike, ArrayRole(shapes.leading, int, require_offsets)]

Count: TypeAlias = Annotated[int, SettingRole(settings.at_least(1))]
Length: TypeAlias = Annotated[int, SettingRole(settings.at_least(0))]
Switch: TypeAlias = Annotated[bool, SettingRole(settings.switch)]
MappedAxis: TypeAlias = Annotated[Hashable, SettingRole(settings.mapped_axis)]

# Shared arguments

Rewards: TypeAlias = Annotated[
    Leading, "`[T, ...]`. Row t is one step: the agent stood in `s[t]`, acted, and received `rewards[t]`."
]
Values: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.values, sets_precision=True),
    "V(s[t]). It has T rows if you pass `next_values` or `last_value`, and T+1 rows otherwise. Without "
    "`next_values`, a step's next value is the value on the next unmasked row. `truncated` then needs a "
    "`mask`, and a truncated step reads `values[t+1]` even if that row is masked.",
]
NextValues: TypeAlias = Annotated[
    PerStep,
    "`[T, ...]`, V of the state that step t led to, before any reset. It is not read on a terminated step.",
]
LastValue: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.last_value, sets_precision=True),
    "V of the state after the last unmasked row: a number, or one row `[...]`. Pass either this or "
    "`next_values`.",
]
QValues: TypeAlias = Annotated[PerStep, "`[T, ...]`, Q(s[t], a[t])."]
LogRatios: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.whole_in_time, sets_precision=True),
    "the log of the target policy's probability of `a[t]` over the behaviour policy's. Shaped like a flag.",
]
Gamma: TypeAlias = Annotated[
    ArrayLike,
    _within(-1, 1),
    "the discount, in [-1, 1]: a number, or `[T, ...]` where any axis may be 1. A negative one flips the "
    "point of view, as in a two-player zero-sum game.",
]
Lam: TypeAlias = Annotated[ArrayLike, _within(0, 1), "the trace's decay, in [0, 1], shaped like `gamma`."]
Terminated: TypeAlias = Annotated[
    Flags,
    "true if step t led to a terminal state, with no bootstrap. Like every flag it is `[T, ...]`, where "
    "any axis but time may be 1, and non-zero is true.",
]
Truncated: TypeAlias = Annotated[
    Flags,
    "true if the episode was cut short at step t, which then bootstraps. A step with both flags counts as "
    "terminated.",
]
SegmentIds: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.whole_in_time, int, require_integers),
    "integers that name each row's episode, shaped like a flag. A row whose next unmasked row has another "
    "id is terminated, unless it is flagged `truncated`.",
]
Mask: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.whole_in_time, bool, warn_of_probabilities, check_among_others=warn_of_hidden_ends),
    "false on a row to skip, such as padding or a tool's token. The result on that row is 0.",
]
Axis: TypeAlias = Annotated[
    int,
    SettingRole(settings.integer),
    "the time axis, which may be negative. The other axes are independent. A 1-D array holds episodes laid "
    "end to end.",
]
Method: TypeAlias = Annotated[
    str,
    SettingRole(settings.one_of("auto", *METHODS)),
    'how the scan runs: `"serial"`, `"associative"`, `"chunked"`, `"native"`, or `"auto"` for the fastest.',
]
TimeAxisName: TypeAlias = Annotated[
    MappedAxis, "inside `jax.shard_map`, the mesh axis along which time is split."
]
