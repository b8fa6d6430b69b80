"""Running a `Computation` on tensors: what `primitive` is to JAX. Importing this registers it."""

from collections.abc import Sequence
from typing import Any, cast

import torch

from returnscan.arrays.operations import computed_type
from returnscan.backend import cpu, primitive, scans
from returnscan.backend.computation import Computation, choose
from returnscan.backend.kernel_call import describe
from returnscan.scan import linear
from returnscan.scan.operator import Affine

Tensors = dict[str, Any]
_WORTH_A_THREAD = 2**17  # Each call starts its own threads, and a thread needs this many elements to pay off.


def run(computation: Computation, operands: Tensors, **options: Any) -> Sequence[torch.Tensor]:
    """All outputs of `computation`, as one step of autograd's graph."""
    return _Step.apply(computation, tuple(operands), options, *operands.values())


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        computation: Computation,
        names: tuple[str, ...],
        options: dict[str, Any],
        *tensors: torch.Tensor,
    ) -> tuple[Any, ...]:
        ctx.call = computation, names, options
        ctx.set_materialize_grads(False)  # An unused output's zeros would turn its infinities into NaNs.
        if any(ctx.needs_input_grad):
            # Copies leave the caller free to refill a buffer, or to have filled it in inference mode.
            ctx.save_for_backward(*(x if x.requires_grad else x.clone() for x in tensors))
        return tuple(_results(computation, dict(zip(names, tensors, strict=True)), **options))

    @staticmethod
    def backward(ctx: Any, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        computation, names, options = ctx.call
        operands = dict(zip(names, ctx.saved_tensors, strict=True))
        needed = [name for name, is_needed in zip(names, ctx.needs_input_grad[3:], strict=True) if is_needed]
        if all(x is None for x in cotangents):
            found = {}
        elif computation is scans.SCAN:
            found = _scan_gradients(operands, needed, *cotangents, **options)
        else:
            found = _formula_gradients(computation, operands, needed, cotangents, **options)
        return None, None, None, *map(found.get, names)


def _results(computation: Computation, operands: Tensors, *, method: str, **options: Any) -> Sequence[Any]:
    # Tensors on any device can be copied to the host for the kernel. A loop in Python is always slower.
    method = choose(method, kernel_fault=cpu.load().reason, must_be_portable=False, loop_is_faster=False)
    if method != "native":
        results: Sequence[Any] = computation.formula(operands, method=method, **options)
        return [x.clone() for x in results]  # Autograd forbids writing to a view that a Function returned.
    lead, on_host = next(iter(operands.values())), {name: x.cpu() for name, x in operands.items()}
    shapes = computation.shapes(lead, wanted=computation.all_outputs, **options)
    fields, arrays = describe(cpu.library(), computation.form, on_host, shapes, **options)
    inputs = [x.resolve_neg().contiguous() for x in cast(list[torch.Tensor], arrays)]
    if not all(x.data_ptr() for x in inputs):
        raise TypeError("a tensor has no memory of its own; for a DTensor, pass its full_tensor()")
    outputs = [torch.empty(shape, dtype=computed_type(lead), device="cpu") for shape in shapes.values()]
    threads = min(torch.get_num_threads(), lead.numel() // _WORTH_A_THREAD)
    cpu.run(fields, [x.data_ptr() for x in inputs + outputs], threads)
    return [x.to(lead.device) for x in outputs]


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
    is_differentiated_again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views tell apart the uses of a tensor that was passed twice.
        inputs = {name: operands[name].view_as(operands[name]) for name in needed}
        results: Sequence[Any] = computation.formula(operands | inputs, **options)
    used = {y: dy for y, dy in zip(results, cotangents, strict=True) if y.requires_grad and dy is not None}
    if not used:
        return {}
    gradients = torch.autograd.grad(
        list(used),
        list(inputs.values()),
        list(used.values()),
        create_graph=is_differentiated_again,
        allow_unused=True,
    )
    return dict(zip(inputs, gradients, strict=True))


primitive.run.versions[torch.Tensor] = run
