"""Loading the C++ kernel, and describing a call to it. Nothing here starts JAX's backend."""

import ctypes
import enum
import functools
import importlib.resources
import math
import os
from pathlib import Path
from typing import NamedTuple

from jax import Array

from returnscan.scan.arrays import broadcast_to, exp, is_single

LIBRARY = "libreturnscan_kernel.so"

# These follow the enumerations in native/job.h.
ISAS = ("avx512", "avx2", "portable")
OPERANDS = (
    *("b", "a", "rewards", "values", "next_values", "gamma", "lam", "log_ratios"),
    *("rho_clip", "c_clip", "pg_clip", "terminated", "truncated", "mask", "cut"),
)


class Form(enum.IntEnum):
    """Which `a` and `b` the kernel builds."""

    LINEAR = 0
    DISCOUNTED = 1
    LAMBDA = 2
    ADVANTAGE = 3


class Call(NamedTuple):
    """All that the kernel is told beside the buffers, as in native/call.h."""

    form: int
    isa: int
    float64: int
    present: int  # a bit for each of OPERANDS
    single: int  # likewise, for those that are one number
    wanted: int  # a bit for each output
    outer: int  # the arrays' shape, as three axes with time in the middle
    length: int
    inner: int
    reverse: int
    window: int  # how many rows each result looks at, or 0 for all


class Status(NamedTuple):
    """Whether the kernel can run, or why not; the instruction set in use, and all that this CPU has."""

    available: bool
    reason: str | None = None
    isa: str | None = None
    isas: tuple[str, ...] = ()


def path() -> Path:
    """The kernel's file: the one that RETURNSCAN_KERNEL names, or else the installed one."""
    named = os.environ.get("RETURNSCAN_KERNEL")
    return Path(named or str(importlib.resources.files("returnscan.backend") / LIBRARY)).absolute()


@functools.cache
def library() -> ctypes.CDLL:
    """The kernel's C functions."""
    loaded = ctypes.CDLL(str(path()))
    loaded.returnscan_run.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int
    return loaded


@functools.cache
def status() -> Status:
    """Load the kernel, once. This never raises."""
    if not path().is_file():
        return Status(False, "the kernel was not built: reinstall returnscan with GCC or Clang on the PATH")
    try:
        isas = tuple(isa for i, isa in enumerate(ISAS) if library().returnscan_can_run(i))
    except (OSError, AttributeError) as error:
        return Status(False, f"the kernel could not be loaded: {error}")
    isa = os.environ.get("RETURNSCAN_ISA") or isas[0]
    if isa not in isas:
        return Status(False, f"RETURNSCAN_ISA is {isa!r}, and this CPU runs {', '.join(isas)}", isas=isas)
    return Status(True, None, isa, isas)


def describe(
    form: Form,
    operands: dict[str, Array],
    *,
    axis: int,
    wanted: tuple[int, ...],
    reverse: bool = True,
    window: int = 0,
) -> tuple[Call, list[Array]]:
    """The call, and the arrays that it reads. The first operand has the shape and type of the outputs."""
    lead = next(iter(operands.values()))
    before, after = lead.shape[:axis], lead.shape[axis + 1 :]

    def as_read(name: str, x: Array) -> Array:
        # The kernel reads one number or a whole array, and takes ratios; `values` may have T+1 rows.
        x = exp(x) if name == "log_ratios" else x
        length = x.shape[axis] if name == "values" else lead.shape[axis]
        return x if is_single(x) and name != "values" else broadcast_to(x, (*before, length, *after))

    places = dict(sorted((OPERANDS.index(name), as_read(name, x)) for name, x in operands.items()))
    call = Call(
        form=form,
        isa=ISAS.index(status().isa),
        float64=lead.dtype.itemsize == 8,
        present=sum(1 << place for place in places),
        single=sum(1 << place for place, x in places.items() if is_single(x)),
        wanted=sum(1 << output for output in wanted),
        outer=math.prod(before),
        length=lead.shape[axis],
        inner=math.prod(after),
        reverse=reverse,
        window=window,
    )
    return call, list(places.values())


def run(call: Call, addresses: list[int], threads: int) -> None:
    """Run the kernel without XLA, on the C-ordered memory of its operands and then of its outputs."""
    fields, buffers = (ctypes.c_int64 * len(call))(*call), (ctypes.c_void_p * len(addresses))(*addresses)
    if library().returnscan_run(fields, buffers, threads):
        raise MemoryError("the kernel ran out of memory")
