"""The estimators and their helpers on PyTorch tensors, under the same names, arguments and errors.

They are the same formulas and the same kernel. Nothing is compiled, and JAX's backend is never started.
"""

import functools
import inspect
import typing
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.utils import _pytree

import returnscan
from returnscan import training
from returnscan.arguments import contents
from returnscan.arguments.convention import Convention
from returnscan.arrays import tensors
from returnscan.backend import fusion, tensor_operator, tensor_scans  # noqa: F401 (importing registers it)
from returnscan.estimators import accumulations, advantages, distributional, n_step, off_policy, returns
from returnscan.estimators.episodes import Episodes

__all__ = [
    "accumulated_return",
    "autoreset_mask",
    "categorical_projection",
    "categorical_td_loss",
    "credit_masked_rows",
    "discounted_return",
    "eligibility_trace",
    "ends_from_starts",
    "gae",
    "group_advantages",
    "lambda_return",
    "linear_scan",
    "merge_masked_rows",
    "n_step_return",
    "n_step_window",
    "off_policy_return",
    "retrace",
    "segment_ids",
    "vtrace",
    "whiten",
]


_ON_A_MESH = {
    "time_axis_name": "gather the rows from all ranks first, as torch.distributed.all_gather does",
    "axis_name": "gather the entries from all ranks first, as torch.distributed.all_gather does",
}
_HOST = torch.device("cpu")
_CALLS: dict[str, Callable[..., Any]] = {}


def _as_tensor(name: str, value: Any) -> Any:
    """A tensor, also from a list of them. Anything else is read as for JAX."""
    if isinstance(value, list | tuple):
        value = _as_one(name, value)
    if isinstance(value, torch.SymFloat | torch.SymInt):  # a number that may change without recompiling
        return value
    if not isinstance(value, Tensor):
        x = contents.as_array(name, value)
        # An array in float64 asks for that precision, as a list of Python numbers does not.
        return torch.from_numpy(x.copy()) if isinstance(value, np.ndarray) and x.dtype == np.float64 else x
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {value.dtype}")
    if value.is_nested:
        raise TypeError(f"{name} is a nested tensor; {contents.HOW_TO_PAD}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor; pass its to_dense()")
    if type(value) is not Tensor and hasattr(value, "full_tensor"):
        raise TypeError(
            f"{name} is a DTensor; pass its full_tensor(), or its to_local() if time is not split"
        )
    return value


def _pytorch_objects(rows: Sequence[Any]) -> list[Any]:
    """The tensors and symbolic numbers in nested lists."""
    if {*map(type, rows)} <= {float, int, bool}:
        return []
    inner = [x for row in rows if isinstance(row, list | tuple) for x in _pytorch_objects(row)]
    return inner + [x for x in rows if isinstance(x, Tensor | torch.SymInt | torch.SymFloat)]


def _as_one(name: str, rows: Sequence[Any]) -> Any:
    """A list as one tensor if it holds any, or holds numbers that may change without recompiling."""
    if not (leaves := _pytorch_objects(rows)):
        return rows
    device = _device(dict(enumerate(leaves)))
    is_wide = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in leaves)

    def stacked(x: Any) -> Tensor:
        if isinstance(x, Tensor):
            return x
        if not isinstance(x, list | tuple):
            if isinstance(x, int | np.integer | torch.SymInt):
                return _convert(x, torch.int64, device)
            return _convert(_as_tensor(name, x), torch.float64 if is_wide else torch.float32, device)
        parts = [*map(stacked, x)]
        if not parts or any(part.shape != parts[0].shape for part in parts):
            raise ValueError(f"{name} is ragged; {contents.HOW_TO_PAD}")
        return torch.stack(parts)

    return stacked(rows)


def _convert(x: Any, dtype: torch.dtype, device: torch.device) -> Tensor:
    if isinstance(x, torch.SymFloat):  # Only in arithmetic may it change without recompiling.
        one = torch.ones((), dtype=torch.promote_types(dtype, torch.float32), device=device)
        return (one * typing.cast(float, x)).to(dtype)
    # A number is filled in, since copying it to a GPU would wait for the GPU.
    if isinstance(x, float | int | torch.SymInt):
        return torch.scalar_tensor(typing.cast(float, x), dtype=dtype, device=device)
    if not isinstance(x, Tensor):  # PyTorch takes neither bfloat16 nor every stride from NumPy.
        x = torch.from_numpy(np.array(x, np.int64 if dtype == torch.int64 else np.float64, order="C"))
    x = tensors.cast(x, dtype)
    if torch.is_grad_enabled() and not torch.is_inference_mode_enabled() and x.is_inference():
        x = x.clone()  # Autograd may need to keep it, and refuses a tensor from inference mode.
    # A copy from ordinary memory of the host has read it by the time it returns, and need not be waited for.
    return x if x.device == device else x.to(device, non_blocking=x.is_cpu and not x.is_pinned())


def _device(arrays: dict[Any, Any]) -> torch.device:
    return next((x.device for x in arrays.values() if isinstance(x, Tensor) and not x.is_cpu), _HOST)


def _by_convention(convention: Convention[Any], *args: Any, **kwargs: Any) -> Any:
    for name, remedy in _ON_A_MESH.items():
        if kwargs.get(name) is not None and name in convention.settings:
            raise ValueError(f"{name} names an axis of a JAX mesh, and tensors have none; {remedy}")
    arrays, settings = convention.read(args, kwargs, _as_tensor)
    roles, device = convention.arrays, _device(arrays)
    given = {name: x for name, x in arrays.items() if isinstance(x, Tensor)}
    is_wide = any(x.dtype == torch.float64 for name, x in given.items() if roles[name].sets_precision)
    types = tensors.TYPES | {float: torch.float64 if is_wide else torch.float32}
    kept = {name: x.dtype for name, x in given.items() if convention.keeps_type_of(name, x, is_wide)}
    converted: dict[str, Any] = {
        name: _convert(x, kept.get(name, types[roles[name].holds]), device) for name, x in arrays.items()
    }
    result = convention.call(*convention.fit(converted, settings))
    convention.check_together(arrays, settings)
    return result


def _in_one_type(checked: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """A function whose arguments all hold floats."""
    given = inspect.signature(checked).bind(*args, **kwargs).arguments
    arrays = {name: _as_tensor(name, x) for name, x in given.items() if x is not None or name != "weights"}
    is_wide = any(isinstance(x, Tensor) and x.dtype == torch.float64 for x in arrays.values())
    dtype, device = torch.float64 if is_wide else torch.float32, _device(arrays)
    return checked(**{name: _convert(x, dtype, device) for name, x in arrays.items()})


@torch.compiler.allow_in_graph
def _call(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Tensor, ...]:
    """A function's results. `torch.compile` does not read this code, but records what it runs."""
    results = _CALLS[name](*args, **kwargs)
    return tuple(x.contiguous() for x in (results if isinstance(results, tuple) else [results]))


def _on_tensors(jax_function: Any, checked: Callable[..., Any] | None = None) -> Callable[..., Any]:
    name, result = jax_function.__name__, typing.get_type_hints(jax_function)["return"]
    is_tuple = hasattr(result, "_fields")
    if checked:
        _CALLS[name] = functools.partial(_in_one_type, checked)
    else:
        _CALLS[name] = functools.partial(_by_convention, jax_function.convention)

    @functools.wraps(jax_function)
    def function(*args: Any, **kwargs: Any) -> Any:
        results = _call(name, args, kwargs)
        return result(*results) if is_tuple else results[0]

    function.__module__ = __name__
    # `torch.compile` limits how often one code object is compiled, so each function gets its own.
    function.__code__ = function.__code__.replace(co_name=name)  # type: ignore[attr-defined]
    if is_tuple and result not in _pytree.SUPPORTED_SERIALIZED_TYPES:  # for `torch.export.save`
        _pytree._register_namedtuple(result, serialized_type_name=f"returnscan.{result.__name__}")
    return function


distributional.in_one_type.versions[Tensor] = lambda formula, *arrays: formula(*arrays)
for _module in (accumulations, advantages, n_step, off_policy, returns):
    for _name in fusion.FORMS.keys() & vars(_module).keys():
        tensor_operator.COMPUTATIONS[_name] = fusion.computation_of(getattr(_module, _name), Episodes)

linear_scan = _on_tensors(returnscan.linear_scan)
discounted_return = _on_tensors(returnscan.discounted_return)
accumulated_return = _on_tensors(returnscan.accumulated_return)
lambda_return = _on_tensors(returnscan.lambda_return)
gae = _on_tensors(returnscan.gae)
n_step_return = _on_tensors(returnscan.n_step_return)
n_step_window = _on_tensors(returnscan.n_step_window)
vtrace = _on_tensors(returnscan.vtrace)
off_policy_return = _on_tensors(returnscan.off_policy_return)
retrace = _on_tensors(returnscan.retrace)
eligibility_trace = _on_tensors(returnscan.eligibility_trace)
whiten = _on_tensors(training.whiten)
group_advantages = _on_tensors(training.group_advantages)
credit_masked_rows = _on_tensors(training.credit_masked_rows)
merge_masked_rows = _on_tensors(training.merge_masked_rows)
segment_ids = _on_tensors(training.segment_ids)
ends_from_starts = _on_tensors(training.ends_from_starts)
autoreset_mask = _on_tensors(training.autoreset_mask)
categorical_projection = _on_tensors(returnscan.categorical_projection, distributional.project)
categorical_td_loss = _on_tensors(returnscan.categorical_td_loss, distributional.td_loss)
