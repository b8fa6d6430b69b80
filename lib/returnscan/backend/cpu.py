"""Loading the CPU kernel, and calling it: from a compiled program through `jax.ffi`, or directly."""

import ctypes
import functools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from returnscan.arrays.operations import computed_type
from returnscan.backend.computation import Computation, Operands
from returnscan.backend.kernel_call import Status, describe, enumerations, find_library

LIBRARY = "libreturnscan_kernel.so"
TARGET = "returnscan"
CHOSEN_BY_AUTO = True


def path() -> Path:
    """The kernel's file."""
    return find_library("RETURNSCAN_KERNEL", LIBRARY)


@functools.cache
def library() -> ctypes.CDLL:
    """The kernel's C functions."""
    loaded = ctypes.CDLL(str(path()))
    loaded.returnscan_run.argtypes = ctypes.c_void_p, ctypes.c_void_p, ctypes.c_int, ctypes.c_int
    return loaded


@functools.cache
def load() -> Status:
    """Load the kernel, once. This does not start JAX's backend, and never raises."""
    if not path().is_file():
        return Status(False, "the kernel was not built: reinstall returnscan with GCC or Clang on the PATH")
    try:
        codes = enumerations(library())["isa"]
        isas = tuple(isa for isa, code in codes.items() if library().returnscan_can_run(code))
    except (OSError, AttributeError) as error:
        return Status(False, f"the kernel could not be loaded: {error}")
    isa = os.environ.get("RETURNSCAN_ISA") or isas[0]
    if isa not in isas:
        return Status(False, f"RETURNSCAN_ISA is {isa!r}, and this CPU runs {', '.join(isas)}", isas=isas)
    return Status(True, None, isa, isas)


def isa_code(isa: str | None = None) -> int:
    """An instruction set as the kernel numbers it: by default the one in use."""
    return enumerations(library())["isa"][isa or str(load().isa)]


def run(fields: list[int], addresses: list[int], threads: int, isa: str | None = None) -> None:
    """Run the kernel without XLA, on the C-ordered memory of its operands and then of its outputs."""
    buffers = (ctypes.c_void_p * len(addresses))(*addresses)
    if library().returnscan_run((ctypes.c_int64 * len(fields))(*fields), buffers, isa_code(isa), threads):
        raise MemoryError("the kernel ran out of memory")


@functools.cache
def status() -> Status:
    """Register the kernel with XLA, once. This starts JAX's backend, and never raises."""
    if not load().available:
        return load()
    try:
        # XLA rejects a handler built for an FFI version that it does not support. One registered before the
        # backend starts would take the backend down with it; one registered afterwards only raises here.
        jax.devices("cpu")
        handler = jax.ffi.pycapsule(library().returnscan_scan)
        jax.ffi.register_ffi_target(TARGET, handler, platform="cpu")
    except Exception as error:
        return Status(False, f"the kernel could not be loaded: {error}")
    return load()


def call(computation: Computation, operands: Operands, **options: Any) -> Sequence[Array]:
    """Call the kernel from a compiled program, for the outputs that are `wanted`."""
    lead = next(iter(operands.values()))
    shapes = computation.shapes(lead, **options)
    fields, arrays = describe(library(), computation.form, operands, shapes, **options)
    outputs = [jax.ShapeDtypeStruct(shape, computed_type(lead)) for shape in shapes.values()]
    return jax.ffi.ffi_call(TARGET, outputs)(
        *arrays, call=np.array(fields, np.int64), isa=np.int64(isa_code())
    )
