"""The JAX primitive that runs a `Computation`.

Being a primitive defers the choice between formula and kernel until the program is compiled for its devices,
lets `vmap` add an axis without moving one, and lets JAX drop an output that nobody reads.

JAX's internals are read by their plain names, never with a default, so that a renamed one is an error.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import jax
import jax.export
import jax.numpy as jnp
from jax import Array
from jax.extend.core import JaxprEqn, Primitive
from jax.interpreters import ad, batching, mlir, partial_eval

from returnscan.arrays.operations import Operation, computed_type
from returnscan.arrays.placement import split_like, varying_alike
from returnscan.backend import cpu, cuda
from returnscan.backend.computation import Computation, Operands, choose

primitive = Primitive("returnscan")
KERNELS: dict[str, ModuleType] = {"cpu": cpu, "cuda": cuda}


def kernel_fault(platform: str, method: str = "native") -> str | None:
    """Why `method` runs no kernel on a platform, or None if it runs one. Only then is that kernel loaded."""
    if platform not in KERNELS:
        return "there are kernels for CPUs and NVIDIA GPUs only"
    if method == "native" or (method == "auto" and KERNELS[platform].CHOSEN_BY_AUTO):
        return KERNELS[platform].status().reason
    return "it was not asked for"


@Operation
def run(computation: Computation, operands: Operands, **options: Any) -> list[Array]:
    """All outputs of `computation`. The options are `axis`, `method` and those of its formula."""
    lead, *rest = varying_alike(list(operands.values()))
    params = {"computation": computation, "names": tuple(operands), "wanted": computation.all_outputs}
    return primitive.bind(split_like(lead, rest), *rest, **params, **options)


@partial(jax.jit, static_argnums=1)
def _compiled(arrays: Sequence[Array], params: tuple[tuple[str, Any], ...]) -> list[Array]:
    return primitive.bind(*arrays, **dict(params))


def _eager(*arrays: Array, **params: Any) -> list[Array]:
    with jax.disable_jit(False):
        return _compiled(arrays, tuple(params.items()))


def _types(lead: Any, *_: Any, computation: Computation, **options: Any) -> list[Any]:
    shapes = computation.shapes(lead, **options).values()
    return [
        lead.update(shape=shape, dtype=jnp.dtype(computed_type(lead)), weak_type=False) for shape in shapes
    ]


def _lower(
    ctx: Any,
    *values: Any,
    platform: str,
    computation: Computation,
    names: tuple[str, ...],
    method: str,
    **options: Any,
) -> Any:
    program, length = ctx.module_context, ctx.avals_in[0].shape[options["axis"]]
    method = choose(
        method,
        kernel_fault=kernel_fault(platform, method),
        # The compiler would gather split arrays for the kernel, and an exported program must run without it.
        must_be_portable=is_partitioned(program.axis_context) or program.lowering_parameters.for_export,
        # On a CPU the tree's extra passes over memory cost more than a loop, unless there are very few rows.
        # On an accelerator each trip round a loop launches work that is too small for the device.
        loop_is_faster=platform == "cpu" and (jax.export.is_symbolic_dim(length) or length > 4),
        on_accelerator=platform != "cpu",
    )

    def chosen(*arrays: Array) -> Sequence[Array]:
        operands = dict(zip(names, arrays, strict=True))
        if method == "native":
            return KERNELS[platform].call(computation, operands, **options)
        return computation.evaluate(operands, method=method, **options)

    return mlir.lower_fun(chosen, multiple_results=True)(ctx, *values)


def is_partitioned(context: Any) -> bool:
    """Whether the compiler, rather than `shard_map`, splits this part of the program over devices."""
    if isinstance(context, mlir.SPMDAxisContext):
        return any(size > 1 and name not in context.manual_axes for name, size in context.mesh.shape.items())
    if isinstance(context, mlir.ShardingContext):
        return context.num_devices > 1
    raise NotImplementedError(
        f"returnscan cannot tell from a {type(context).__name__} of JAX {jax.__version__} whether the "
        "program is split over devices; upgrade returnscan, or use an older JAX"
    )


def _batch(
    mapped_axis: Any, arrays: Sequence[Array], dims: Sequence[int | None], *, axis: int, **params: Any
) -> Any:
    # The new axis stays where the first mapped operand has it, so that operand is not copied.
    at = next((dim for dim in dims if dim is not None), None)
    if at is not None:
        lead, *rest = (
            jnp.expand_dims(x, at) if dim is None else jnp.moveaxis(x, dim, at)
            for x, dim in zip(arrays, dims, strict=True)
        )
        if dims[0] is None:  # Its gradient will be a sum over the new axis, which 16 bits would not hold.
            lead = lead.astype(computed_type(lead))
        lead = jnp.broadcast_to(lead, (*lead.shape[:at], mapped_axis.size, *lead.shape[at + 1 :]))
        arrays, axis = [split_like(lead, rest), *rest], axis + (at <= axis)
    results = primitive.bind(*arrays, axis=axis, **params)
    return results, [at] * len(results)


def _jvp(
    arrays: Sequence[Array],
    tangents: Sequence[Any],
    *,
    computation: Computation,
    names: tuple[str, ...],
    **options: Any,
) -> Any:
    results = primitive.bind(*arrays, computation=computation, names=names, **options)
    changes = {name: x for name, x in zip(names, tangents, strict=True) if type(x) is not ad.Zero}
    return results, computation.tangents(dict(zip(names, arrays, strict=True)), changes, results, **options)


def _transpose(
    cotangents: Sequence[Any], *arrays: Any, computation: Computation, names: tuple[str, ...], **options: Any
) -> list[Array | None]:
    arriving = {i: x for i, x in zip(options["wanted"], cotangents, strict=True) if type(x) is not ad.Zero}
    if not arriving:
        return [None] * len(arrays)
    operands = dict(zip(names, arrays, strict=True))
    unknown = {name: x.aval for name, x in operands.items() if ad.is_undefined_primal(x)}
    options["wanted"] = tuple(arriving)
    found = computation.transpose(operands | unknown, set(unknown), list(arriving.values()), **options)
    return [found.get(name) for name in names]


def _drop_unused(used: list[bool], *rest: Any) -> tuple[list[bool], Any]:
    [equation] = (x for x in rest if isinstance(x, JaxprEqn))  # JAX versions differ in what else they pass
    if not any(used):
        return [False] * len(equation.invars), None
    kept = [i for i, is_used in enumerate(used) if is_used]
    params = {**equation.params, "wanted": tuple(equation.params["wanted"][i] for i in kept)}
    outputs = [equation.outvars[i] for i in kept]
    return [True] * len(equation.invars), equation.replace(outvars=outputs, params=params)


primitive.multiple_results = True
primitive.def_impl(_eager)
primitive.def_abstract_eval(_types)
mlir.register_lowering(primitive, partial(_lower, platform="other"))
for _platform in KERNELS:
    mlir.register_lowering(primitive, partial(_lower, platform=_platform), platform=_platform)
batching.fancy_primitive_batchers[primitive] = _batch
ad.primitive_jvps[primitive] = _jvp
ad.primitive_transposes[primitive] = _transpose
partial_eval.dce_rules[primitive] = _drop_unused
