"""The PyTorch operator that runs a `Computation`: what `primitive` is to JAX. Importing this registers it.

Being an operator lets `torch.compile`, `torch.export` and `make_fx` record a call, whatever its shapes.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from returnscan.arrays.tensors import computed_type, is_transformed
from returnscan.backend import primitive, scans, tensor_gradients, tensor_kernels
from returnscan.backend.computation import Computation
from returnscan.backend.tensor_kernels import Tensors

# A recorded program names its computation, so each must be here before such a program runs.
COMPUTATIONS: dict[str, Computation] = {one.name: one for one in (scans.SCAN, scans.WINDOWS)}

_NAME = "returnscan::compute"
_LIBRARY = torch.library.Library("returnscan", "DEF")
# `names` has a word for each operand. A `window` of 0 is none.
_LIBRARY.define(
    "compute(Tensor[] operands, str computation, str names, int axis, bool reverse, SymInt window, str "
    "method) -> Tensor[]",
    tags=[torch.Tag.pt2_compliant_tag],
)
compute = torch.ops.returnscan.compute.default


def run(
    computation: Computation,
    operands: Tensors,
    *,
    axis: int,
    method: str,
    reverse: bool = True,
    window: int = 0,
) -> Sequence[Tensor]:
    """All outputs of `computation`, as one step of autograd's graph."""
    return _apply([*operands.values()], computation.name, " ".join(operands), axis, reverse, window, method)


def _apply(operands: list[Tensor], *settings: Any) -> Sequence[Tensor]:
    if is_transformed():
        return _Transformable.apply(settings, *operands)
    if any(forward_ad.unpack_dual(x).tangent is not None for x in operands):
        _Transformable.jvp(None)  # The operator would drop the tangent.
    return compute(operands, *settings)


def _unpack(
    operands: Sequence[Tensor], name: str, names: str, axis: int, reverse: bool, window: int, method: str
) -> tuple[Computation, Tensors, dict[str, Any]]:
    """The arguments of `run`, from those of the operator."""
    computation = COMPUTATIONS[name]
    options: dict[str, Any] = {"axis": axis, "method": method}
    if computation is scans.SCAN:
        options["reverse"] = reverse
    if not isinstance(window, int) or window:
        options["window"] = window
    return computation, dict(zip(names.split(), operands, strict=True)), options


def on_data(*arguments: Any) -> list[Tensor]:
    """The operator itself."""
    computation, operands, options = _unpack(*arguments)
    return tensor_kernels.results(computation, operands, **options)


def _on_shapes(*arguments: Any) -> list[Tensor]:
    computation, operands, options = _unpack(*arguments)
    lead = next(iter(operands.values()))
    shapes = computation.shapes(lead, wanted=computation.all_outputs, **options)
    return tensor_kernels.empty_results(lead, shapes)


def _on_batch(info: Any, dims: Sequence[Any], operands: Sequence[Tensor], *settings: Any) -> tuple[Any, Any]:
    """The mapped axis becomes a first batch axis. Only the leading operand must be whole along it."""
    lead, *rest = (
        x[None] if dim is None else x.movedim(dim, 0) for x, dim in zip(operands, dims[0], strict=True)
    )
    if dims[0][0] is None:  # Its gradient will be a sum over the new axis, which 16 bits would not hold.
        lead = lead.to(computed_type(lead))
    name, names, axis, *others = settings
    results = _apply([lead.expand(info.batch_size, *lead.shape[1:]), *rest], name, names, axis + 1, *others)
    return list(results), [0] * len(results)


def _save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
    operands, *ctx.settings = inputs
    ctx.set_materialize_grads(False)  # An unused output's zeros would turn its infinities into NaNs.
    # Copies leave the caller free to refill a buffer, or to have filled it in inference mode.
    ctx.save_for_backward(*(x if x.requires_grad else x.clone() for x in operands))


def _gradients(ctx: Any, needs: Sequence[bool], cotangents: Sequence[Tensor | None]) -> list[Tensor | None]:
    computation, operands, options = _unpack(ctx.saved_tensors, *ctx.settings)
    needed = [name for name, is_needed in zip(operands, needs, strict=True) if is_needed]
    return [
        *map(tensor_gradients.gradients(computation, operands, needed, cotangents, **options).get, operands)
    ]


def _backward(ctx: Any, cotangents: Sequence[Tensor | None]) -> tuple[Any, ...]:
    return _gradients(ctx, ctx.needs_input_grad[0], cotangents), *[None] * len(ctx.settings)


class _Transformable(torch.autograd.Function):
    """The operator and its rules for `torch.func`, which cannot use an operator's own backward pass."""

    @staticmethod
    def forward(settings: tuple[Any, ...], *operands: Tensor) -> tuple[Tensor, ...]:
        return tuple(compute(operands, *settings))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Any) -> None:
        _save(ctx, (inputs[1:], *inputs[0]), output)

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor | None) -> tuple[Tensor | None, ...]:
        return None, *_gradients(ctx, ctx.needs_input_grad[1:], cotangents)

    @staticmethod
    def vmap(info: Any, dims: Sequence[Any], settings: tuple[Any, ...], *operands: Tensor) -> tuple[Any, Any]:
        results, result_dims = _on_batch(info, [dims[1:]], operands, *settings)
        return tuple(results), tuple(result_dims)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(
            "returnscan.torch has no forward-mode derivatives, such as torch.func.jvp and jacfwd take; "
            "use backward(), torch.func.grad or torch.func.jacrev"
        )


_LIBRARY.impl("compute", on_data, "CompositeExplicitAutograd")
torch.library.register_fake(_NAME, _on_shapes, lib=_LIBRARY)
torch.library.register_vmap(_NAME, _on_batch, lib=_LIBRARY)
torch.library.register_autograd(_NAME, _backward, setup_context=_save, lib=_LIBRARY)
primitive.run.versions[Tensor] = run
