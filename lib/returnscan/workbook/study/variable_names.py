"""Tracing a reader's function so that its values keep the names that the reader gave them.

The function is traced through a copy, compiled from the same source, in which every read of a variable
passes through a hook. The hook labels the value in the traced program. The reader's own objects are
never changed.
"""

import ast
import contextlib
import functools
import types
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name

from returnscan.loops.traced_function import TracedFunction, Value
from returnscan.scan.operator import Tree

_HOOK = "_returnscan_read"


class Code(NamedTuple):
    """The reader's code: the names that their file defines, and the source of each of their files."""

    namespace: dict[str, Any]
    sources: Mapping[str, str]


class Constant(NamedTuple):
    """A number or array that the code reads. `spelling` reads it anywhere in the file, or is "" if local."""

    name: str
    spelling: str
    value: Any


class NamedProgram(NamedTuple):
    """A traced function. Every input has a name, and no two inputs or constants share one."""

    program: TracedFunction
    names: dict[Value, str]
    constants: dict[Value, Constant]


def trace(function: Callable[..., Any], code: Code, **arguments: Tree) -> NamedProgram:
    """Trace `function` on `arguments`, which are passed by position and may be arrays or their types."""

    def traced(constants: Collection[str]) -> tuple[TracedFunction, _Labeller]:
        labeller = _Labeller(code, constants)
        program = TracedFunction(labeller.copy_of(function), *arguments.values())
        if constants and _look_ups(program) != usual:
            raise TypeError("an index or an exponent is no longer known while tracing")
        return program, labeller

    program, labeller = traced(())
    usual = _look_ups(program)
    candidates = list(labeller.unlabelled)
    try:
        program, labeller = traced(candidates)
    except Exception:  # The code needs the value of some constant while it is traced, as in `if GAMMA < 1`.
        for spelling in candidates:
            with contextlib.suppress(Exception):
                program, labeller = traced([*labeller.constants, spelling])

    names, constants = _remove_labels(program, labeller.labels)
    paths = [(name, path) for name, tree in arguments.items() for path, _ in jax.tree.leaves_with_path(tree)]
    keys = [path and (getattr(path[-1], "name", None) or getattr(path[-1], "key", None)) for _, path in paths]
    short = [
        key if isinstance(key, str) else names.get(x) for x, key in zip(program.inputs, keys, strict=True)
    ]
    for x, name, (argument, path) in zip(program.inputs, short, paths, strict=True):
        names[x] = name if name and short.count(name) == 1 else argument + jax.tree_util.keystr(path)

    uses = Counter([*(names[x] for x in program.inputs), *(one.name for one in constants.values())])
    return NamedProgram(program, names, {x: one for x, one in constants.items() if uses[one.name] == 1})


def _look_ups(program: TracedFunction) -> list[str]:
    kinds = ("gather", "scatter", "dynamic_", "pow")
    return sorted(op.name for op in program.instructions if op.name.startswith(kinds))


class _Labeller:
    """Makes the copies, and is their hook. Of the constants, it labels only those that it is told to."""

    def __init__(self, code: Code, constants: Collection[str]) -> None:
        self.code, self.constants = code, constants
        self.labels: dict[str, str | Constant] = {}
        self.unlabelled: dict[str, None] = {}

    def __call__(self, value: Any, name: str, spelling: str) -> Any:
        label: str | Constant = name
        if isinstance(value, jax.core.Tracer):
            if name != spelling:  # In `x.T` or `row["r"]`, the last word is not a name for the value.
                return value
        elif not _is_constant(value):
            return self.copy_of(value)
        elif spelling in self.constants:
            label = Constant(name, spelling if self._is_global(spelling, value) else "", value)
        else:
            self.unlabelled[spelling] = None
            return value
        key = f"{_HOOK} {len(self.labels)}"
        self.labels[key] = label
        return checkpoint_name(value, key)

    def _is_global(self, spelling: str, value: Any) -> bool:
        try:
            return eval(spelling, dict(self.code.namespace)) is value
        except (NameError, AttributeError, LookupError, TypeError):
            return False

    def copy_of(self, function: Any) -> Any:
        """The copy of one of the reader's functions. Anything else is returned as it is."""
        if type(function) is functools.partial:
            return functools.partial(self.copy_of(function.func), *function.args, **function.keywords)
        if (
            type(function) is _JITTED
            and (copy := self.copy_of(function.__wrapped__)) is not function.__wrapped__
        ):
            return copy
        if not isinstance(function, types.FunctionType) or _HOOK in function.__globals__:
            return function
        own = function.__code__
        hooked = _hooked_code(self.code.sources.get(own.co_filename, ""), own.co_filename)
        same = [
            x for x in hooked if (x.co_qualname, x.co_firstlineno) == (own.co_qualname, own.co_firstlineno)
        ]
        if len(same) != 1:
            return function
        names = function.__globals__ | {_HOOK: self}
        copy = types.FunctionType(same[0], names, None, function.__defaults__, function.__closure__)
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy


_JITTED: Any = type(jax.jit(abs))


def _is_constant(value: Any) -> bool:
    if type(value) is int:
        return abs(value) < 2**31
    if isinstance(value, float | np.floating):
        return bool(np.isfinite(value))
    return isinstance(value, np.ndarray | jax.Array) and jnp.issubdtype(value.dtype, jnp.number)


class _HookReads(ast.NodeTransformer):
    """Passes each read of `x`, `x.y` or `x["y"]` through the hook."""

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.pattern):  # The patterns of a `match` may hold no call.
            return node
        name = _last_word(node) if isinstance(getattr(node, "ctx", None), ast.Load) else None
        spelling = ast.unparse(node) if name else ""
        inner: Any = self.generic_visit(node)
        if not name:
            return inner
        call = ast.Call(ast.Name(_HOOK, ast.Load()), [inner, ast.Constant(name), ast.Constant(spelling)], [])
        return ast.fix_missing_locations(ast.copy_location(call, node))


def _last_word(node: ast.AST) -> str | None:
    match node:
        case ast.Name(id=word):
            return word
        case ast.Attribute(value=owner, attr=word) | ast.Subscript(owner, ast.Constant(value=str(word))):
            return word if _last_word(owner) else None
    return None


@functools.lru_cache(maxsize=16)
def _hooked_code(source: str, filename: str) -> list[types.CodeType]:
    """The code of every function in a file, compiled with the hook."""

    def within(code: types.CodeType) -> Iterator[types.CodeType]:
        for inner in code.co_consts:
            if isinstance(inner, types.CodeType):
                yield inner
                yield from within(inner)

    return list(within(compile(_HookReads().visit(ast.parse(source)), filename, "exec")))


def _remove_labels(
    program: TracedFunction, labels: Mapping[str, str | Constant]
) -> tuple[dict[Value, str], dict[Value, Constant]]:
    """Take out the operations that only pass a value on, and collect the first label of each value."""
    originals: dict[Value, Value] = {}
    names: dict[Value, str] = {}
    constants: dict[Value, Constant] = {}
    kept = []
    for op in program.instructions:
        inputs = [originals.get(x, x) for x in op.inputs]
        if op.name not in ("name", "branch_input", "copy"):
            kept.append(op._replace(inputs=inputs))
            continue
        original, label = inputs[-1], labels.get(op.params.get("name", ""))
        if isinstance(label, Constant):  # Each read of a constant makes a new value, and the first is kept.
            same = (x for x, one in constants.items() if one.name == label.name and one.value is label.value)
            original = next(same, original)
            constants.setdefault(original, label)
        elif label:
            names.setdefault(original, label)
        originals[op.outputs[0]] = original
    program.instructions, program.outputs = kept, [originals.get(x, x) for x in program.outputs]
    return names, constants
