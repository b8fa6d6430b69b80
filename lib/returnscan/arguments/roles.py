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
    "V(s[t]). `[T, ...]` beside `next_values` or `last_value`, or `[T+1, ...]` with neither. Without "
    "`next_values`, a step's next value is that of the next unmasked row; `truncated` then needs a `mask`, "
    "and such a step reads `values[t+1]` even if that row is masked.",
]
NextValues: TypeAlias = Annotated[
    PerStep, "`[T, ...]`, V of the state that step t led to, before any reset. Not read where terminated."
]
LastValue: TypeAlias = Annotated[
    ArrayLike,
    ArrayRole(shapes.last_value, sets_precision=True),
    "V of the state after the last unmasked row: a number, or one row `[...]`. Not beside `next_values`.",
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
    "step t ended its episode for good: nothing is bootstrapped. Like every flag it is `[T, ...]`, where "
    "any axis but time may be 1, and non-zero is true.",
]
Truncated: TypeAlias = Annotated[
    Flags,
    "step t ended its episode early, and bootstraps. Both flags together mean terminated.",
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
    "false where a row is not there, such as padding or a tool's token: it is skipped, and gives 0.",
]
Axis: TypeAlias = Annotated[
    int,
    SettingRole(settings.integer),
    "the time axis, negative allowed. The others are independent. A 1-D array is a tape of episodes.",
]
Method: TypeAlias = Annotated[
    str,
    SettingRole(settings.one_of("auto", *METHODS)),
    'how the scan runs: `"serial"`, `"associative"`, `"chunked"`, `"native"`, or `"auto"` for the fastest.',
]
TimeAxisName: TypeAlias = Annotated[
    MappedAxis, "inside `jax.shard_map`, the mesh axis along which time is split."
]
