"""Where episodes end and which rows are there, and the scan back through them."""

import functools
from collections.abc import Hashable
from typing import Any, Self

from jax import Array, lax

from returnscan.arrays import rows
from returnscan.arrays.operations import ArrayLike, cast, computed_type, is_single, stop_gradient, where
from returnscan.backend import scans
from returnscan.scan import sharding
from returnscan.scan.operator import Affine


class Episodes:
    """The flags of a rollout, and how to scan it. Every result has the shape and placement of `like`.

    `boundaries` holds the flags and ids as the caller gave them. A formula reads `terminated`, `truncated`
    and `mask`, which are booleans or None, and which already account for `segment_ids`.
    """

    def __init__(
        self,
        like: Any,
        axis: int,
        method: str,
        time_axis_name: Hashable | None = None,
        terminated: Any = None,
        truncated: Any = None,
        mask: Any = None,
        segment_ids: Any = None,
    ) -> None:
        self.like: Array = like
        self.axis, self.method, self.time_axis_name = axis, method, time_axis_name
        given = {"terminated": terminated, "truncated": truncated, "mask": mask, "segment_ids": segment_ids}
        # A flag has no derivative, even if the caller gave it as floats.
        self.boundaries = {name: stop_gradient(x) for name, x in given.items() if x is not None}

    @classmethod
    def as_given(
        cls,
        like: ArrayLike,
        terminated: ArrayLike | None,
        truncated: ArrayLike | None,
        segment_ids: ArrayLike | None,
        mask: ArrayLike | None,
        axis: int,
        method: str,
        time_axis_name: Hashable | None = None,
    ) -> Self:
        """From an estimator's arguments, in the order of its signature."""
        return cls(like, axis, method, time_axis_name, terminated, truncated, mask, segment_ids)

    def with_flags(self, **changes: Array | None) -> Self:
        """The same episodes, told by flags alone, with any of those replaced."""
        flags = {"terminated": self.terminated, "truncated": self.truncated, "mask": self.mask}
        return type(self)(self.like, self.axis, self.method, self.time_axis_name, **flags | changes)

    @functools.cached_property
    def terminated(self) -> Array | None:
        """True where it was flagged, and at the end of each segment that is not truncated."""
        if "segment_ids" not in self.boundaries:
            return self._flags("terminated")
        ends = self.differs_from_next(self.boundaries["segment_ids"]) & ~self.last_row
        ends = ends if self.truncated is None else ends & ~self.truncated
        return any_of(ends, self._flags("terminated"))

    @functools.cached_property
    def truncated(self) -> Array | None:
        return self._flags("truncated")

    @functools.cached_property
    def mask(self) -> Array | None:
        return self._flags("mask")

    def _flags(self, name: str) -> Array | None:
        return cast(self.boundaries[name], bool) if name in self.boundaries else None

    def as_numbers(self, x: Any) -> Array:
        """`x` in the type of the results."""
        return cast(x, computed_type(self.like))

    @property
    def length(self) -> int:
        """The number of rows, on all devices together."""
        return sharding.length(self.like, self.axis, self.time_axis_name)

    @functools.cached_property
    def last_row(self) -> Array:
        """True on the last unmasked row of each column."""
        number = sharding.numbers(self.like, self.axis, self.time_axis_name)
        if self.mask is None:
            return number == self.length - 1
        last = rows.largest(where(self.mask, number, -1), self.axis)
        return number == (last if self.time_axis_name is None else lax.pmax(last, self.time_axis_name))

    @functools.cached_property
    def ends(self) -> Array:
        """True on the last step of each episode: an unmasked row that is flagged, or has none after it."""
        return self.only_unmasked(any_of(self.last_row, self.terminated, self.truncated))

    @property
    def positions(self) -> Array:
        """The number that each unmasked row would have if the masked ones were deleted."""
        if self.mask is None:
            return sharding.numbers(self.like, self.axis, self.time_axis_name)
        return sharding.running_count(self.mask, self.axis, self.time_axis_name) - 1

    def has_previous_step(self, *, first_row: bool) -> Array:
        """True on each unmasked row but an episode's first; for a column's first, it is `first_row`."""
        ended = self.ends
        if self.mask is not None:
            # Masked rows pass on whether an episode has just ended.
            ended = ended if first_row else ended | (rows.first(ended, self.axis, False) & ~self.mask)
            ended = self.scan(Affine(1, cast(ended, float), self.mask), reverse=False) > 0
        return self.only_unmasked(~rows.previous(ended, not first_row, self.axis, False))

    def only_unmasked(self, flags: Array) -> Array:
        """`flags`, but false on masked rows."""
        return flags if self.mask is None else flags & self.mask

    def clear_masked(self, x: Any, fill: int = 0) -> Array:
        """`x`, but `fill` on masked rows. Clear inputs first, or a NaN there reaches a gradient."""
        return x if self.mask is None else where(self.mask, x, fill)

    def clear_ends(self, x: ArrayLike) -> Array:
        """A factor with 0 on masked rows and on each episode's last step, neither of which reads it.

        A single number is not cleared on last steps, since the other rows read it in any case.
        """
        x = self.clear_masked(x)
        return x if is_single(x) else where(self.ends, 0, x)

    def bootstrap(self, next_values: ArrayLike) -> Array:
        """`v'`: the next value, or 0 where terminated or masked."""
        unmasked = self.clear_masked(next_values)
        return unmasked if self.terminated is None else where(self.terminated, 0, unmasked)

    def at_next_step(self, x: Array) -> Array:
        """`x[t+1]`, counting unmasked rows only. After the last of them comes 0."""
        if self.mask is not None:
            x = self.at_or_after(self.clear_masked(x), self.mask)
        return self.at_next_row(x)

    def at_or_after(self, x: Array, is_there: Array) -> Array:
        """`x` on the first row, from each on, that `is_there`. On other rows `x` must be 0."""
        return scans.nearest(x, is_there, self.scan, axis=self.axis, reverse=True)

    def at_next_row(self, x: Array) -> Array:
        """`x[t+1]`, masked or not. After the last row comes 0."""
        return sharding.following(x, self.axis, self.time_axis_name)

    def differs_from_next(self, ids: Any) -> Array:
        """Where the next unmasked row has another id. On the last one the answer means nothing."""
        if self.mask is None:
            return ids != self.at_next_step(ids)
        # A scan carries floats, which hold 24 bits of an integer exactly.
        bits = 8 * ids.dtype.itemsize
        pieces = [cast(cast(ids >> shift, int) & 0xFFFFFF, float) for shift in range(0, bits, 24)]
        return any_of(*(piece != self.at_next_step(piece) for piece in pieces))

    def scan(self, steps: Affine, *, reverse: bool) -> Array:
        """The linear scan along time."""
        scan = scans.using(self.method)
        return sharding.across(scan, steps, axis=self.axis, reverse=reverse, mesh_axis=self.time_axis_name)

    def scan_back(self, *, a: ArrayLike, b: Array) -> Array:
        """`y[t] = b + a*y[t+1]` within each episode. `b` must be 0 on masked rows, as `y` will be."""
        return self.clear_masked(self.scan(Affine(self.clear_masked(a, 1), b, self.ends), reverse=True))


def any_of(flags: Array, *others: Array | None) -> Array:
    """True where any flag is set."""
    for other in others:
        flags = flags if other is None else flags | other
    return flags
