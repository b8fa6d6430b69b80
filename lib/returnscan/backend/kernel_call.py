"""What the CPU and CUDA kernels share: finding their files, and the fields of a call in native/call.h."""

import ctypes
import functools
import importlib.resources
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

from jax import Array

from returnscan.arrays.operations import broadcast_to, cast

# Only flags and ids have these types. They are only compared, so the kernel may ignore their sign.
_SAME_BITS = {"int8": "uint8", "uint32": "int32", "uint64": "int64"}


@functools.cache
def enumerations(library: ctypes.CDLL) -> dict[str, dict[str, int]]:
    """The members of `isa`, `form`, `operand` and `type`, which native/names.h defines."""
    library.returnscan_names.restype = ctypes.c_char_p
    lines = map(str.split, library.returnscan_names().decode().splitlines())
    return {first: {name: code for code, name in enumerate(members)} for first, *members in lines}


def describe(
    library: ctypes.CDLL,
    form: str,
    operands: dict[str, Array],
    outputs: dict[int, tuple[int, ...]],
    *,
    axis: int,
    reverse: bool = True,
    window: int = 0,
    **_: Any,
) -> tuple[list[int], list[Array]]:
    """The fields of a call, and the arrays that it reads.

    The first operand has the job's shape. `outputs` has the shape of each one that is wanted.
    """
    lead, codes = next(iter(operands.values())), enumerations(library)
    shape, is_wide = tuple(lead.shape), _type_name(lead) == "float64"
    outer, inner = math.prod(shape[:axis]), math.prod(shape[axis + 1 :])
    fields = [codes["form"][form], is_wide, outer, shape[axis], inner]
    fields += [reverse, window, len(operands) + len(outputs)]

    arrays = [_readable(name, x, shape, axis, codes["type"]) for name, x in operands.items()]
    for name, x in zip(operands, arrays, strict=True):
        fields += [codes["operand"][name], codes["type"][_type_name(x)], x.shape[axis]]
        fields += _broadcast(x.shape[:axis], shape[:axis]) + _broadcast(
            x.shape[axis + 1 :], shape[axis + 1 :]
        )
    for output, its_shape in outputs.items():
        fields += [codes["operand"][f"output{output}"], codes["type"]["float64" if is_wide else "float32"]]
        fields += [its_shape[axis], 1, outer, 1, inner]
    return fields, arrays


def _type_name(x: Array) -> str:
    name = str(x.dtype).removeprefix("torch.")
    return _SAME_BITS.get(name, name)


def _readable(name: str, x: Array, shape: tuple[int, ...], axis: int, types: dict[str, int]) -> Array:
    """`x` itself, unless it is of a rare type or is broadcast along an axis between two of its own."""
    if name == "segment_ids" and x.dtype.itemsize < 4:
        x = cast(x, int)
    elif _type_name(x) not in types:
        x = cast(x, bool)
    before, after = slice(axis), slice(axis + 1, None)
    filled = (
        *_without_gaps(x.shape[before], shape[before]),
        x.shape[axis],
        *_without_gaps(x.shape[after], shape[after]),
    )
    return x if filled == tuple(x.shape) else broadcast_to(x, filled)


def _own_axes(shape: Sequence[int]) -> range:
    """From the first axis whose length is not 1 to the last."""
    own = [i for i, length in enumerate(shape) if length != 1]
    return range(own[0], own[-1] + 1) if own else range(0)


def _without_gaps(shape: Sequence[int], whole: Sequence[int]) -> list[int]:
    own = _own_axes(shape)
    return [length if i in own else 1 for i, length in enumerate(whole)]


def _broadcast(shape: Sequence[int], whole: Sequence[int]) -> list[int]:
    """With these axes flattened: how many times in a row each element counts, and how many there are."""
    return [math.prod(whole[_own_axes(shape).stop :]), math.prod(shape)]


class Status(NamedTuple):
    """Whether the kernel can run, or why not; the instruction set in use, and all that this CPU has."""

    available: bool
    reason: str | None = None
    isa: str | None = None
    isas: tuple[str, ...] = ()


def find_library(variable: str, installed: str) -> Path:
    """The file that an environment variable names, or else the installed one."""
    named = os.environ.get(variable)
    return Path(named or str(importlib.resources.files("returnscan.backend") / installed)).absolute()
