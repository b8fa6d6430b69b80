"""The library's array operations on PyTorch tensors. Importing this registers them; none starts JAX."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from returnscan.arrays import groups, operations, rows

TYPES = {bool: torch.bool, int: torch.int64, float: torch.float32}


def spread(x: Any, like: Tensor) -> Tensor:
    x = torch.as_tensor(x, device=like.device)
    return torch.broadcast_tensors(x, like)[0].clone(memory_format=torch.contiguous_format)


def at_rank_of(like: Tensor, x: Any, dtype: Any) -> Tensor:
    x = torch.as_tensor(x, dtype=TYPES.get(dtype, dtype), device=like.device)
    return x.reshape(x.shape or (1,) * like.ndim)


def numbers(x: Tensor, axis: int) -> Tensor:
    shape = [length if i == axis else 1 for i, length in enumerate(x.shape)]
    return torch.arange(x.shape[axis], device=x.device).reshape(shape)


def pad(x: Tensor, before: int, after: int, fill: Any, axis: int) -> Tensor:
    return torch.nn.functional.pad(x, (0, 0) * (x.ndim - 1 - axis) + (before, after), value=fill)


def take(x: Tensor, index: Tensor, axis: int) -> Tensor:
    x, index = torch.broadcast_tensors(x, index)
    return x.gather(axis, index)


def one_by_one(row: Callable[[Tensor], Tensor], like: Tensor, axis: int) -> Tensor:
    each = functools.partial(checkpoint, row, use_reentrant=False) if torch.is_grad_enabled() else row
    return torch.cat([each(t) for t in numbers(like, axis).ravel()], axis)


def find_leaders(ids: Tensor, like: Tensor) -> Tensor:
    ordered, order = ids.ravel().sort()
    return order[torch.searchsorted(ordered, ids.contiguous())]


def group_totals(x: Any, leaders: Tensor) -> Tensor:
    x = spread(x, leaders)
    return x.new_zeros(x.numel()).index_add(0, leaders.ravel(), x.ravel()).take(leaders)


def known_values(x: Tensor) -> np.ndarray | None:
    if x.is_meta:
        return None
    # A copy, since a tensor that has shared its memory with NumPy can never be resized.
    return x.detach().to("cpu", torch.float32 if x.dtype == torch.bfloat16 else x.dtype, copy=True).numpy()


_VERSIONS: dict[operations.Operation[..., Any], Callable[..., Any]] = {
    operations.where: torch.where,
    operations.minimum: torch.minimum,
    operations.exp: torch.exp,
    operations.log: torch.log,
    operations.sqrt: torch.sqrt,
    operations.broadcast_to: torch.broadcast_to,
    operations.stop_gradient: Tensor.detach,
    operations.cast: lambda x, dtype: x.to(TYPES.get(dtype, dtype)),
    operations.computed_type: lambda x: torch.promote_types(x.dtype, torch.float32),
    operations.at_rank_of: at_rank_of,
    operations.spread: spread,
    operations.count_at_most: lambda ordered, x: torch.searchsorted(ordered.contiguous(), x, side="right"),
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
    operations.known_values: known_values,
    operations.is_on_host: lambda x: x.is_cpu,
    operations.element_kind: lambda x: (
        float if x.is_floating_point() else bool if x.dtype == torch.bool else int
    ),
}
for operation, version in _VERSIONS.items():
    operation.versions[Tensor] = version
