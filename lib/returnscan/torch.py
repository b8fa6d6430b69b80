"""The estimators and their helpers on PyTorch tensors, under the same names, arguments and errors.

They are the same formulas and the same kernel. Nothing is compiled, and JAX's backend is never started.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import torch

import returnscan
from returnscan import training
from returnscan.arguments import contents
from returnscan.arguments.convention import Convention
from returnscan.arrays import tensors
from returnscan.backend import autograd, tensor_scans  # noqa: F401 (importing them registers them)

__all__ = [
    "accumulated_return",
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


def _as_tensor(name: str, value: Any) -> torch.Tensor | np.ndarray | float:
    """A tensor, also from a list of them. Anything else is read as for JAX."""
    if isinstance(value, list | tuple) and value and all(isinstance(row, torch.Tensor) for row in value):
        if len({row.shape for row in value}) > 1:
            raise ValueError(f"{name} is ragged; {contents.HOW_TO_PAD}")
        value = torch.stack(list(value))
    if not isinstance(value, torch.Tensor):
        x = contents.as_array(name, value)
        # An array in float64 asks for that precision, as a list of Python numbers does not.
        return torch.from_numpy(x.copy()) if isinstance(value, np.ndarray) and x.dtype == np.float64 else x
    if value.is_complex():
        raise TypeError(f"{name} must hold real numbers, got {value.dtype}")
    if value.is_nested:
        raise TypeError(f"{name} is a nested tensor; {contents.HOW_TO_PAD}")
    if value.layout != torch.strided:
        raise TypeError(f"{name} is a sparse tensor; pass its to_dense()")
    return value


def _convert(x: Any, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    if not isinstance(x, torch.Tensor | float):  # PyTorch takes neither bfloat16 nor every stride from NumPy.
        x = np.array(x, np.int64 if dtype == torch.int64 else np.float64, order="C")
    return torch.as_tensor(x, dtype=dtype, device=device)


def _on_tensors(jax_function: Any) -> Callable[..., Any]:
    convention: Convention[Any] = jax_function.convention
    roles = convention.arrays

    @functools.wraps(jax_function)
    def function(*args: Any, **kwargs: Any) -> Any:
        arrays, settings = convention.read(args, kwargs, _as_tensor)
        given = {name: x for name, x in arrays.items() if isinstance(x, torch.Tensor)}
        device = next((x.device for x in given.values() if not x.is_cpu), torch.device("cpu"))
        is_wide = any(x.dtype == torch.float64 for name, x in given.items() if roles[name].sets_precision)
        types = tensors.TYPES | {float: torch.float64 if is_wide else torch.float32}
        kept = {name: x.dtype for name, x in given.items() if convention.keeps_type_of(name, x, is_wide)}
        converted: dict[str, Any] = {
            name: _convert(x, kept.get(name, types[roles[name].holds]), device) for name, x in arrays.items()
        }
        result = convention.call(*convention.fit(converted, settings))
        convention.check_together(arrays, settings)
        return jax.tree.map(torch.Tensor.contiguous, result)

    function.__module__ = __name__
    return torch.compiler.disable(function)  # It cannot trace into the kernel, and has nothing to gain.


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
