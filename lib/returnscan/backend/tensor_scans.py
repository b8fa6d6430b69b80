"""The serial and associative methods on PyTorch tensors. Importing this registers them."""

import functools
import itertools
from typing import Any

import jax
import torch
from torch import Tensor

from returnscan.arrays.tensors import pad
from returnscan.scan import associative, linear, serial
from returnscan.scan.operator import Combine, Tree


def serial_scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    leaves, tree = jax.tree.flatten(elements)
    steps = [jax.tree.unflatten(tree, row) for row in zip(*(x.unbind(axis) for x in leaves), strict=True)]
    order = slice(None, None, -1 if reverse else 1)
    totals = list(itertools.accumulate(steps[order], combine))[order]
    return jax.tree.map(lambda *column: torch.stack(column, axis), *totals)


def doubling_scan(combine: Combine, identity: Tree, elements: Tree, axis: int, reverse: bool) -> Tree:
    """Each round combines every row with the one 1, 2, 4... before it: the fewest operations to launch."""
    for level in range((jax.tree.leaves(elements)[0].shape[axis] - 1).bit_length()):
        shift = -(1 << level) if reverse else 1 << level
        earlier = jax.tree.map(functools.partial(_shifted, by=shift, axis=axis), elements, identity)
        elements = combine(earlier, elements)
    return elements


def _shifted(x: Tensor, fill: Any, *, by: int, axis: int) -> Tensor:
    return pad(x, by, -by, fill, axis)


serial.scan.versions[Tensor] = serial_scan
serial.apply_in_turn.versions[Tensor] = functools.partial(linear.by_composing, serial_scan)
associative.scan.versions[Tensor] = doubling_scan
