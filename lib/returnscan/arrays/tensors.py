"""The library's array operations on PyTorch tensors. Importing this registers them; none starts JAX."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from returnscan.arrays import groups, histograms, operations, rows

TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}


def is_transformed() -> bool:
    """Whether this is inside a transformation of `torch.func`. PyTorch has no public way to ask."""
    return torch._C._are_functorch_transforms_active()


def computed_type(x: Tensor) -> torch.dtype:
    return torch.float64 if x.dtype == torch.float64 else torch.float32


def spread(x: Any, like: Tensor) -> Tensor:
    if not isinstance(x, Tensor):  # A number is filled in, since copying it to a GPU would wait for the GPU.
        return like.new_full(like.shape, x + 0, dtype=TYPES[type(x)])
    return torch.broadcast_tensors(x, like)[0].clone(memory_format=torch.contiguous_format)


def at_rank_of(like: Tensor, x: Any, dtype: Any) -> Tensor:
    if not isinstance(x, Tensor):
        return like.new_full((1,) * like.ndim, x, dtype=TYPES.get(dtype, dtype))
    return cast(x if x.ndim else x.reshape((1,) * like.ndim), dtype)


def cast(x: Tensor, dtype: Any) -> Tensor:
    dtype = TYPES.get(dtype, dtype)
    return x if x.dtype == dtype else x.to(dtype)


def numbers(x: Tensor, axis: int) -> Tensor:
    shape = [length if i == axis else 1 for i, length in enumerate(x.shape)]
    return torch.arange(x.shape[axis], device=x.device).reshape(shape)


def pad(x: Tensor, before: int, after: int, fill: Any, axis: int) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after), value=fill)


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    x, index = torch.broadcast_tensors(x, index)
    return x.gather(axis, index)


def one_by_one(row: Callable[[Tensor], Tensor], like: Tensor, axis: int) -> Tensor:
    can_recompute = torch.is_grad_enabled() and not is_transformed() and not is_traced(like)
    each = functools.partial(checkpoint, row, use_reentrant=False) if can_recompute else row
    return torch.cat([each(t) for t in numbers(like, axis).ravel()], axis)


def find_leaders(ids: Tensor, like: Tensor) -> Tensor:
    ordered, order = ids.ravel().sort()
    return order[torch.searchsorted(ordered, ids.contiguous())]


def group_totals(x: Any, leaders: Tensor) -> Tensor:
    x = spread(x, leaders)
    return x.new_zeros(x.numel()).index_add(0, leaders.ravel(), x.ravel()).take(leaders)


def histogram_totals(grid: Tensor, *parts: tuple[Tensor, Tensor]) -> Tensor:
    result = grid.new_zeros((*parts[0][0].shape[:-1], grid.shape[0]))
    for index, amounts in parts:
        result = result.scatter_add(-1, index, amounts)
    return result


def known_values(x: Tensor) -> np.ndarray | None:
    """The values of a tensor on the host. Reading one on an accelerator would wait for it."""
    if not is_on_host(x):
        return None
    # Through DLPack, since a tensor that has shared its memory by `numpy()` can never be resized.
    return np.from_dlpack((x.float() if x.dtype == torch.bfloat16 else x).detach().resolve_neg())


def is_traced(x: Tensor) -> bool:
    """Whether a tensor stands for values that are elsewhere or not there yet, as a fake one does."""
    return type(x.detach()).__torch_dispatch__ is not Tensor.__torch_dispatch__


def is_on_host(x: Tensor) -> bool:
    return x.is_cpu and not is_transformed() and not is_traced(x)


_VERSIONS: dict[operations.Operation[..., Any], Callable[..., Any]] = {
    operations.where: torch.where,
    operations.minimum: torch.minimum,
    operations.exp: torch.exp,
    operations.log: torch.log,
    operations.sqrt: torch.sqrt,
    operations.broadcast_to: torch.broadcast_to,
    operations.broadcast_together: torch.broadcast_tensors,
    operations.stop_gradient: lambda x: x.detach() if x.is_floating_point() else x,
    operations.cast: cast,
    operations.computed_type: computed_type,
    operations.at_rank_of: at_rank_of,
    operations.spread: spread,
    operations.count_at_most: lambda ordered, x: torch.searchsorted(ordered.contiguous(), x, side="right"),
    operations.log_softmax: lambda x: x.log_softmax(-1),
    rows.numbers: numbers,
    rows.pad: pad,
    rows.largest: functools.partial(torch.amax, keepdim=True),
    rows.running_count: torch.cumsum,
    rows.take: take,
    rows.invert: torch.argsort,
    rows.at: lambda x, t, axis: x.index_select(axis, t),
    rows.one_by_one: one_by_one,
    groups.find_leaders: find_leaders,
    groups.at_leaders: torch.take,
    groups.group_totals: group_totals,
    histograms.for_each_sample: lambda function, x, y: function(x, y),  # The three below take a batch.
    histograms.interval: lambda x, grid: torch.searchsorted(
        grid[1:-1].contiguous(), x.contiguous(), right=True
    ),
    histograms.look_up: lambda grid, index: grid[index],
    histograms.totals: histogram_totals,
    operations.known_values: known_values,
    operations.is_on_host: is_on_host,
    operations.element_kind: lambda x: (
        float if x.is_floating_point() else bool if x.dtype == torch.bool else int
    ),
}
for kind in (torch.SymInt, torch.SymFloat):  # numbers that may change without recompiling
    operations.is_symbolic.versions[kind] = lambda number: True
    operations.known_values.versions[kind] = lambda number: None
    operations.is_on_host.versions[kind] = lambda number: False
    operations.element_kind.versions[kind] = lambda number: int if isinstance(number, torch.SymInt) else float
for operation, version in _VERSIONS.items():
    operation.versions[Tensor] = version
