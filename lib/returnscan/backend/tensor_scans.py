"""The serial and associative methods on PyTorch tensors. Importing this registers them."""

import functools
import itertools
from typing import Any

import jax
import torch
from torch import Tensor

from returnscan.arrays.tensors import numbers, take
from returnscan.backend import scans
from returnscan.scan import linear, serial
from returnscan.scan.operator import Affine, Combine, Tree


def serial_scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    leaves, tree = jax.tree.flatten(elements)
    steps = [jax.tree.unflatten(tree, row) for row in zip(*(x.split(1, axis) for x in leaves), strict=True)]
    order = slice(None, None, -1 if reverse else 1)
    totals = list(itertools.accumulate(steps[order], combine))[order]
    return jax.tree.map(lambda *column: torch.cat(column, axis), *totals)


def doubling_scan(steps: Affine, axis: int, reverse: bool) -> Tensor:
    """Each round composes every row with the one 1, 2, 4... before it, in six operations or fewer.

    A row stops once it has reached back to its cut. What it would read beyond that is never selected, so a
    shift may wrap around, and `a` needs no care. This has no backward pass, since a scan's is another scan.
    """
    a, y, cut = steps
    length = y.shape[axis]
    reach = (_nearest_row(cut, y, axis, reverse) - numbers(y, axis)).abs()
    for distance in (1 << level for level in range((length - 1).bit_length())):
        shift = -distance if reverse else distance
        y = torch.where(reach >= distance, torch.addcmul(y, a, y.roll(shift, axis)), y)
        if 2 * distance < length:
            a = a * (a.roll(shift, axis) if a.shape[axis] > 1 else a)
    return y if length > 1 else y.clone()


def nearest(x: Tensor, is_there: Tensor, scan: Any, *, axis: int, reverse: bool) -> Tensor:
    """A look-up, which takes fewer operations than the `scan` would."""
    return take(x, _nearest_row(is_there, x, axis, reverse), axis)


def _nearest_row(flags: Tensor, like: Tensor, axis: int, reverse: bool) -> Tensor:
    """For each row, the last so far that is flagged, or else the one on which a scan starts."""
    # With time last, a GPU shares a running maximum among threads. On another axis each column gets one.
    marks = torch.where(flags, numbers(like, axis), like.shape[axis] - 1 if reverse else 0).movedim(axis, -1)
    found = marks.flip(-1).cummin(-1).values.flip(-1) if reverse else marks.cummax(-1).values
    return found.movedim(-1, axis)


serial.scan.versions[Tensor] = serial_scan
serial.apply_in_turn.versions[Tensor] = functools.partial(linear.by_composing, serial_scan)
linear.by_tree.versions[Tensor] = doubling_scan
scans.nearest.versions[Tensor] = nearest
