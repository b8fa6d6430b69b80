"""Which shapes an argument may have, and what to say when it has another.

Each rule takes an argument's name and array, and gives the array at the rank of the leading one.
"""

from collections.abc import Set
from typing import NamedTuple, NoReturn

from jax import Array

from returnscan.arrays.operations import is_single

Shape = tuple[int, ...]


class Layout(NamedTuple):
    """The leading argument's name, shape and time axis (if it has one), and the names of all given ones."""

    lead: str
    shape: Shape
    axis: int | None
    given: Set[str]

    def with_rows(self, count: int) -> Shape:
        """The shape with another length in time."""
        return tuple(count if i == self.axis else length for i, length in enumerate(self.shape))

    def refuse(self, name: str, x: Array, remedy: str) -> NoReturn:
        against = f"{self.lead} of shape {self.shape}"
        if self.axis is not None:
            against += f" with time on axis {self.axis}"
        likely = self._other_than_reshaping(name, tuple(x.shape))
        remedy = f"{likely}. Otherwise pass {remedy}" if likely else f"Pass {remedy}"
        raise ValueError(f"{name} has shape {tuple(x.shape)}, which does not fit {against}. {remedy}")

    def _other_than_reshaping(self, name: str, shape: Shape) -> str | None:
        """The remedy for a common mistake, after which giving the argument the right shape would be wrong."""
        if self.axis is None:
            return None
        length, rank, is_values = self.shape[self.axis], len(self.shape), name == "values"
        may_be_longer = is_values and not self.given & {"next_values", "last_value"}
        fitting = [self.shape, self.with_rows(length + 1)] if may_be_longer else [self.shape]
        if shape in fitting:
            return None

        one_row = self.shape[: self.axis] + self.shape[self.axis + 1 :]
        if name == "next_values" and shape in (one_row, self.with_rows(1)):
            return "If it is only the value after the last row, pass it as last_value where that is accepted"
        for axis, rows in enumerate(self.shape):
            if may_be_longer and rows > 1 and shape == self._replace(axis=axis).with_rows(rows + 1):
                return f"If time is on axis {axis}, pass axis={axis}"
        for wanted in fitting:
            if sorted(shape) == sorted(wanted) and 1 not in shape:
                return f"If its axes are in another order, transpose it to shape {wanted}"

        # Only values may have an axis of agents that the rewards lack. In other arrays it may be of actions.
        own = self.shape + (1,) * (len(shape) - rank) if is_values and rank > 1 else self.shape
        if len(shape) == len(own) and any(shape[self.axis] == wanted[self.axis] for wanted in fitting):
            wider = (*shape[: self.axis], length, *shape[self.axis + 1 :])
            if wider != own and broadcasts(own, wider):
                return f"If several agents share {self.lead}, broadcast it from shape {own} to {wider}"
        return None


def time_axis(name: str, shape: Shape, axis: int) -> int:
    """`axis` counted from the front."""
    rank = len(shape)
    if rank == 0:
        raise ValueError(f"{name} is a single number; pass an array with a time axis")
    if not -rank <= axis < rank:
        raise ValueError(f"axis={axis} does not exist in {name} of shape {shape}; use {-rank} to {rank - 1}")
    return axis % rank


def broadcasts(shape: Shape, to: Shape) -> bool:
    """Whether `shape` has the rank of `to`, and on each axis its length or 1."""
    return len(shape) == len(to) and all(have in (1, want) for have, want in zip(shape, to, strict=True))


def leading(name: str, x: Array, layout: Layout) -> Array:
    """Any shape. The other arguments are held against it."""
    return x


def same(name: str, x: Array, layout: Layout) -> Array:
    """The leading argument's shape."""
    return x if x.shape == layout.shape else layout.refuse(name, x, f"shape {layout.shape}")


def whole_in_time(name: str, x: Array, layout: Layout) -> Array:
    """That shape, where any axis but time may be 1."""
    axis, shape = layout.axis, layout.shape
    if not broadcasts(x.shape, shape) or (axis is not None and x.shape[axis] != shape[axis]):
        layout.refuse(name, x, f"shape {shape}, where any axis{'' if axis is None else ' but time'} may be 1")
    return x


def group_ids(name: str, x: Array, layout: Layout) -> Array:
    """That shape, where any axis may be 1."""
    if not broadcasts(x.shape, layout.shape):
        remedy = f"shape {layout.shape}, with the group of each score"
        if len(layout.shape) > 1:
            remedy += (
                ". If each response has several rewards, give the ids length 1 on the axis of those rewards "
                "instead, so that each reward has baselines of its own"
            )
        layout.refuse(name, x, remedy)
    return x


def number(name: str, x: Array, layout: Layout) -> Array:
    """One element."""
    if x.shape == (ones := (1,) * len(layout.shape)):
        return x
    return x.reshape(ones) if is_single(x) else layout.refuse(name, x, "a number")


def factor(name: str, x: Array, layout: Layout) -> Array:
    """One element, or that shape, where any axis may be 1."""
    if is_single(x):
        return number(name, x, layout)
    if not broadcasts(x.shape, layout.shape):
        layout.refuse(name, x, f"a number, or shape {layout.shape}, where any axis may be 1")
    return x


def row(name: str, x: Array, layout: Layout) -> Array:
    """One element, or one row, with or without its time axis."""
    if is_single(x):
        return number(name, x, layout)
    without_time = tuple(length for i, length in enumerate(layout.shape) if i != layout.axis)
    if broadcasts(x.shape, without_time):
        return x.reshape(*x.shape[: layout.axis], 1, *x.shape[layout.axis :])
    if not broadcasts(x.shape, layout.with_rows(1)):
        layout.refuse(name, x, f"a number, or one row, of shape {without_time}")
    return x


def last_value(name: str, x: Array, layout: Layout) -> Array:
    """A row, unless `next_values` holds it already."""
    if "next_values" in layout.given:
        raise ValueError(f"{name} and next_values both give the value after the last row; pass only one")
    return row(name, x, layout)


def values(name: str, x: Array, layout: Layout) -> Array:
    """T rows beside `next_values` or `last_value`, or else T+1 rows."""
    assert layout.axis is not None
    shape, given, longer = layout.shape, layout.given, layout.with_rows(layout.shape[layout.axis] + 1)
    if beside := sorted(given & {"next_values", "last_value"}):
        if x.shape != shape:
            layout.refuse(name, x, f"shape {shape}, since {beside[0]} is given")
    elif "time_axis_name" in given:
        raise ValueError(
            f"last_value is missing. Pass it whole to every device, together with values of shape {shape}. "
            "T+1 values cannot be split with time_axis_name"
        )
    elif x.shape != longer:
        remedy = (
            f"values of shape {shape} with last_value, which is 0 if all episodes have terminated. You "
            f"can instead pass T+1 values, of shape {longer}, or values and next_values, both of "
            f"shape {shape}"
        )
        if "mask" in given:
            remedy += ". Do not make next_values by shifting values, which would read the masked rows"
        if {"mask", "truncated"} <= given:
            remedy += ". If padding follows a truncated step, pass next_values, or the step reads the padding"
        if x.shape == shape:
            raise ValueError(f"values does not include the value after the last row. Pass {remedy}")
        layout.refuse(name, x, remedy)
    if "truncated" in given and not given & {"next_values", "mask"}:
        raise ValueError(
            "A truncated step needs the value of the state in which its episode stopped, but values[t+1] may "
            "belong to the next episode. If your environment resets on the same step, pass T values and "
            "next_values, the values before any reset. If it resets on the next step, as Gymnasium's vector "
            "environments do by default, pass the mask that hides the dummy rows"
        )
    return x
