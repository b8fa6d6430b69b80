"""Calling the CUDA kernel, through `jax.ffi` or directly. Only `method="native"` loads it."""

import ctypes
import functools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from returnscan.arrays.operations import broadcast_to, cast, computed_type
from returnscan.backend.computation import Computation, Operands
from returnscan.backend.kernel_call import Status, describe, find_library, type_name

LIBRARY = "libreturnscan_cuda.so"
TARGET = "returnscan_cuda"
PLATFORM = "CUDA"
CHOSEN_BY_AUTO = False  # It has been compiled and emulated, but has not run on a GPU.

FORMS = ("linear", "discounted", "lambda", "advantage", "accumulated")
FLAGS = ("cut", "terminated", "truncated")
BLOCKS = 384  # as many as an H100 holds at once: three on each of about 128 multiprocessors
WARP = 32
LIMIT = 2**31  # elements of one array, since the kernel counts in 32 bits


def path() -> Path:
    """The kernel's file."""
    return find_library("RETURNSCAN_CUDA_KERNEL", LIBRARY)


@functools.cache
def library() -> ctypes.CDLL:
    """The kernel's C functions."""
    loaded = ctypes.CDLL(str(path()))
    loaded.returnscan_driver_fault.restype = ctypes.c_char_p
    return loaded


def build_record() -> str:
    """For which cards the kernel was built, or why it was not."""
    record = path().with_suffix(".txt")
    return record.read_text("utf-8") if record.is_file() else "there is no record of its build"


@functools.cache
def load() -> Status:
    """Load the kernel for the current GPU, once. This does not start JAX's backend, and never raises."""
    if not path().is_file():
        return Status(False, f"the CUDA kernel was not built: {build_record()}")
    try:
        if fault := library().returnscan_driver_fault():
            return Status(False, f"the CUDA kernel is built, but cannot run on this GPU: {fault.decode()}")
    except (OSError, AttributeError) as error:
        return Status(False, f"the CUDA kernel could not be loaded: {error}")
    return Status(True)


@functools.cache
def status() -> Status:
    """Load the kernel and register it with XLA, once. This may start JAX's backend, and never raises."""
    if not path().is_file():
        return load()
    try:
        handler = library().returnscan_scan
        if not _has_devices():  # This comes before registering, for the reason given in `cpu.status`.
            return Status(False, "the CUDA kernel is built, but JAX finds no NVIDIA GPU")
        if load().available:
            jax.ffi.register_ffi_target(TARGET, jax.ffi.pycapsule(handler), platform=PLATFORM)
    except Exception as error:
        return Status(False, f"the CUDA kernel could not be loaded: {error}")
    return load()


def _has_devices() -> bool:
    try:
        return bool(jax.devices(PLATFORM.lower()))
    except RuntimeError:
        return False


class Division(NamedTuple):
    """That of native/cuda/run.h, and how many summaries the first launch needs room for."""

    width: int
    span: int
    summaries: int


class Job(NamedTuple):
    """A call of the kernel, with the arrays that it reads and the shapes that it writes."""

    fields: list[int]
    arrays: list[Array]
    shapes: dict[int, tuple[int, ...]]
    division: Division

    @property
    def scratch_shape(self) -> tuple[int, int]:
        return max(self.division.summaries, 1), 3  # a, b and cut


def is_fused(computation: Computation, operands: Operands, options: dict[str, Any]) -> bool:
    """Whether the kernel does it all. Otherwise the formula builds the steps, and the kernel scans them."""
    return computation.form in FORMS and "window" not in options and not {"mask", "segment_ids"} & {*operands}


def prepare(computation: Computation, operands: Operands, **options: Any) -> Job:
    """The job for a computation that is fused, on JAX's arrays or on tensors."""
    lead, axis = next(iter(operands.values())), options["axis"]
    shape, shapes = tuple(lead.shape), computation.shapes(lead, **options)
    if (size := max(math.prod(x.shape) for x in operands.values())) >= LIMIT:
        raise ValueError(
            f'method="native" on a GPU takes arrays of fewer than 2^31 elements, and one has {size:,}; '
            'split the batch, or use "auto"'
        )
    readable = {name: _readable(name, x, lead, axis) for name, x in operands.items()}
    fields, arrays = describe(library(), computation.form, readable, shapes, **options)
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    return Job(fields, arrays, shapes, divide(outer, shape[axis], inner, max(lead.dtype.itemsize, 4)))


def call(computation: Computation, operands: Operands, **options: Any) -> Sequence[Array]:
    """Call the kernel from a compiled program, for the outputs that are `wanted`."""
    if not is_fused(computation, operands, options):
        return computation.evaluate(operands, method="native", **options)
    job, dtype = prepare(computation, operands, **options), computed_type(next(iter(operands.values())))
    outputs = [jax.ShapeDtypeStruct(shape, dtype) for shape in (job.scratch_shape, *job.shapes.values())]
    width, span, _ = map(np.int64, job.division)
    launch = jax.ffi.ffi_call(TARGET, outputs)
    return launch(*job.arrays, call=np.array(job.fields, np.int64), width=width, span=span)[1:]


def run(job: Job, addresses: list[int], scratch: int, scratch_bytes: int, stream: int) -> None:
    """Queue the kernel without XLA, on the C-ordered memory of its operands and then of its outputs."""
    entry = library().returnscan_run
    entry.restype = ctypes.c_char_p
    fault = entry(
        (ctypes.c_int64 * len(job.fields))(*job.fields),
        (ctypes.c_void_p * len(addresses))(*addresses),
        ctypes.c_int64(job.division.width),
        ctypes.c_int64(job.division.span),
        ctypes.c_void_p(scratch),
        ctypes.c_size_t(scratch_bytes),
        ctypes.c_void_p(stream),
    )
    if fault:
        raise RuntimeError(f"the CUDA kernel did not start: {fault.decode()}")


def divide(outer: int, length: int, inner: int, itemsize: int) -> Division:
    """How a job of shape [outer, length, inner] is shared among blocks."""
    rows, threads = outer * length, library().returnscan_threads()
    if not rows * inner:
        return Division(1, 1, 0)
    tile = threads * library().returnscan_bytes_of_thread() // itemsize
    # A warp's worth of columns reads whole cache lines. More are taken only if rows cannot fill a tile.
    width = min(_power_of_two(inner), max(WARP, tile // _power_of_two(rows)), threads)
    strips, tile_rows = math.ceil(inner / width), tile // width
    segments = max(BLOCKS // strips, 1)

    # Whole slabs go out a few tiles at a time, so that the card can even out their work.
    slabs = min(math.ceil(outer / segments), math.ceil(4 * tile_rows / length))
    whole_slabs = length * max(slabs, tile_rows // length)
    whole_tiles = tile_rows * math.ceil(rows / (segments * tile_rows))
    # Starting in mid-slab may read a segment twice, and costs a launch, which takes about two tiles' time.
    if whole_slabs <= 2 * whole_tiles + 2 * tile_rows:
        return Division(width, whole_slabs, 0)
    return Division(width, whole_tiles, strips * width * math.ceil(rows / whole_tiles))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()


def _readable(name: str, x: Array, lead: Array, axis: int) -> Array:
    """`x` in a type that the kernel reads, and on each side of time either whole or one element."""
    if name in FLAGS:
        x = cast(x, bool) if x.dtype.itemsize == 8 else x
    elif type_name(x) != "bfloat16" or type_name(lead) == "float64":
        x = cast(x, computed_type(lead))
    before, after = (
        lead.shape[side] if math.prod(x.shape[side]) > 1 else x.shape[side]
        for side in (slice(axis), slice(axis + 1, None))
    )
    return broadcast_to(x, (*before, x.shape[axis], *after))
