"""Computing on tensors that hold data: by the CPU kernel, the CUDA kernel, or tensor operations."""

import contextlib
from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import torch
from torch import Tensor

from returnscan.arrays.tensors import computed_type
from returnscan.backend import cpu, cuda
from returnscan.backend.computation import Computation, choose
from returnscan.backend.kernel_call import describe

Tensors: TypeAlias = dict[str, Any]

KERNELS: dict[str, ModuleType] = {"cpu": cpu, "cuda": cuda}
_WORTH_A_THREAD = 2**17  # Each call starts its own threads, and a thread needs this many elements to pay off.


def results(computation: Computation, operands: Tensors, *, method: str, **options: Any) -> list[Tensor]:
    """All outputs of `computation`, new and contiguous, on the operands' device."""
    device = next(iter(operands.values())).device
    kernel = KERNELS.get(device.type)
    is_wanted = method == "native" or (method == "auto" and kernel is not None and kernel.CHOSEN_BY_AUTO)
    if is_wanted and kernel is cuda:
        with current_stream(device) as stream:
            if cuda.load().available:
                return _by_cuda_kernel(computation, operands, stream, **options)
    # With no kernel of its own, a device's tensors go through the host, but only if `native` is asked for.
    fault = cpu.load().reason if method == "native" or kernel is cpu else "it was not asked for"
    method = choose(method, kernel_fault=fault, must_be_portable=False, loop_is_faster=False)
    if method == "native":
        return _by_cpu_kernel(computation, operands, **options)
    return _by_formula(computation, operands, method=method, **options)


@contextlib.contextmanager
def current_stream(device: torch.device) -> Iterator[int]:
    """The handle of the stream that PyTorch is using on a GPU, which is the current device meanwhile."""
    with torch.cuda.device(device):
        yield torch.cuda.current_stream().cuda_stream


def _by_formula(computation: Computation, operands: Tensors, **options: Any) -> list[Tensor]:
    found: Sequence[Any] = computation.formula(operands, **options)
    return [x.contiguous() for x in found]


def _by_cpu_kernel(computation: Computation, operands: Tensors, **options: Any) -> list[Tensor]:
    lead = next(iter(operands.values()))
    if not lead.is_cpu:
        on_host = {name: x.cpu() for name, x in operands.items()}
        return [x.to(lead.device) for x in _by_cpu_kernel(computation, on_host, **options)]
    shapes = computation.shapes(lead, wanted=computation.all_outputs, **options)
    fields, arrays = describe(cpu.library(), computation.form, operands, shapes, **options)
    inputs, outputs = _dense(arrays), empty_results(lead, shapes)
    threads = min(torch.get_num_threads(), lead.numel() // _WORTH_A_THREAD)
    cpu.run(fields, [x.data_ptr() for x in inputs + outputs], threads)
    return outputs


def _by_cuda_kernel(computation: Computation, operands: Tensors, stream: int, **options: Any) -> list[Tensor]:
    if not cuda.is_fused(computation, operands, options):
        return _by_formula(computation, operands, method="native", **options)
    lead = next(iter(operands.values()))
    job = cuda.prepare(computation, operands, wanted=computation.all_outputs, **options)
    # PyTorch reuses freed memory in the order of its stream, so none of this need outlive the call.
    inputs, outputs = _dense(job.arrays), empty_results(lead, job.shapes)
    scratch = lead.new_empty(job.scratch_shape, dtype=computed_type(lead))
    cuda.run(job, [x.data_ptr() for x in inputs + outputs], scratch.data_ptr(), scratch.nbytes, stream)
    return outputs


def _dense(arrays: Sequence[Any]) -> list[Tensor]:
    """The tensors as a kernel reads them, in C order."""
    dense = [x if x.is_contiguous() and not x.is_neg() else x.resolve_neg().contiguous() for x in arrays]
    if not all(x.data_ptr() for x in dense):
        raise TypeError("a tensor has no memory of its own, as after its storage has been freed")
    return dense


def empty_results(lead: Tensor, shapes: dict[int, tuple[int, ...]]) -> list[Tensor]:
    return [lead.new_empty(shape, dtype=computed_type(lead)) for shape in shapes.values()]
