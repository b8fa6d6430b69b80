"""The backward pass of a `Computation` on tensors. A scan's is a scan, and any other's is its formula's."""

from collections.abc import Sequence
from typing import Any

import torch

from returnscan.arrays.tensors import is_transformed
from returnscan.backend import scans
from returnscan.backend.computation import Computation
from returnscan.backend.tensor_kernels import Tensors
from returnscan.scan import linear
from returnscan.scan.operator import Affine


def gradients(
    computation: Computation, operands: Tensors, needed: list[str], cotangents: Sequence[Any], **options: Any
) -> Tensors:
    """The gradients of the operands that are `needed`. The cotangent of an unused output is None."""
    if all(x is None for x in cotangents):
        return {}
    if computation is scans.SCAN:
        return _scan_gradients(operands, needed, *cotangents, **options)
    return _formula_gradients(computation, operands, needed, cotangents, **options)


def _scan_gradients(
    operands: Tensors, needed: list[str], cotangent: Any, *, axis: int, reverse: bool, method: str
) -> Tensors:
    steps, scan = Affine(**operands), scans.using(method)
    of_b = scan(linear.transposed(steps._replace(b=cotangent), axis, reverse), axis=axis, reverse=not reverse)
    if "a" not in needed:
        return {"b": of_b}
    of_a: Any = linear.apply_to_previous(
        Affine(of_b, 0, steps.cut), scan(steps, axis=axis, reverse=reverse), axis, reverse
    )
    return {"b": of_b, "a": of_a.sum_to_size(steps.a.shape)}


def _formula_gradients(
    computation: Computation, operands: Tensors, needed: list[str], cotangents: Sequence[Any], **options: Any
) -> Tensors:
    used = {i: dy for i, dy in enumerate(cotangents) if dy is not None}

    def formula(inputs: Tensors) -> list[Any]:
        results = computation.formula(operands | inputs, **options)
        return [results[i] for i in used]

    inputs = {name: operands[name] for name in needed}
    # Inside `torch.func`, and after its `vjp`, only `torch.func` can differentiate. It refuses the hooks on
    # saved tensors that offloading installs, so it cannot serve everywhere.
    if is_transformed() or not all(x.requires_grad for x in inputs.values()):
        return torch.func.vjp(formula, inputs)[1](list(used.values()))[0]

    is_differentiated_again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell apart the uses of a tensor that was passed twice.
        inputs = {name: x.view_as(x) for name, x in inputs.items()}
        pairs = [(y, dy) for y, dy in zip(formula(inputs), used.values(), strict=True) if y.requires_grad]
    if not pairs:
        return {}
    results, weights = zip(*pairs, strict=True)
    found = torch.autograd.grad(
        results, list(inputs.values()), weights, create_graph=is_differentiated_again, allow_unused=True
    )
    return dict(zip(inputs, found, strict=True))
