"""The values of a traced step as Python source, in the reader's names.

An expression is one of SymPy's, so that `r / TAU * TAU` becomes `r`. Elementwise operations stay inside it,
and any other operation becomes an assignment.
"""

import keyword
import re
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from sympy.printing.str import StrPrinter

from returnscan.loops.traced_function import Instruction, Value
from returnscan.workbook.study import notation
from returnscan.workbook.study.variable_names import NamedProgram

FILENAME = "<derived>"

_ARITHMETIC = {name: notation.ARITHMETIC[name] for name in ("add", "add_any", "sub", "mul", "neg", "square")}
_SIGNS = {"gt": ">", "ge": ">=", "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "and": "&", "or": "|"}
_ELEMENTWISE = {name: f"(%s {sign} %s)" for name, sign in _SIGNS.items()}
_ELEMENTWISE |= {"xor": "(%s ^ %s)", "not": "jnp.invert(%s)", "rem": "jnp.fmod(%s, %s)"}
_ELEMENTWISE |= {"is_finite": "jnp.isfinite(%s)", "pow": "jnp.power(%s, %s)", "atan2": "jnp.atan2(%s, %s)"}
_ELEMENTWISE |= {"logistic": "jax.nn.sigmoid(%s)", "custom_jvp_call:relu": "jax.nn.relu(%s)"}
_ELEMENTWISE |= {name: f"jax.lax.{name}(%s)" for name in ("stop_gradient", "rsqrt", "erf", "erfc", "lgamma")}
_ELEMENTWISE |= {name: f"jnp.{name}(%s)" for name in ("abs", "sign", "floor", "ceil", "sqrt", "real", "imag")}
_ELEMENTWISE |= {name: f"jnp.{name}(%s)" for name in ("exp", "exp2", "expm1", "log", "log1p")}
_ELEMENTWISE |= {name: f"jnp.{name}(%s)" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_CALLS = {"max": "max", "min": "min", "custom_jvp_call:logaddexp": "logaddexp"}
_FUNCTIONS = {"max": "jnp.maximum", "min": "jnp.minimum", "median": "median_of_three"}
_FUNCTIONS |= {"scale": "scale_bound", "scale_or_flip": "scale_or_flip_bound"}
HELPERS = {
    "median_of_three": """\
def median_of_three(x, p, q):
    return jnp.clip(x, jnp.minimum(p, q), jnp.maximum(p, q))
""",
    "scale_bound": '''\
def scale_bound(a, x):
    """`a * x`, except that an infinite `x`, which is an absent bound, stays infinite where `a` is 0."""
    is_absent = jnp.isinf(x)
    return jnp.where(is_absent, x, a * jnp.where(is_absent, 0, x))
''',
    "scale_or_flip_bound": '''\
def scale_or_flip_bound(a, x):
    """`a * x`, except that an infinite `x` stays infinite where `a` is 0. Even a 0 has a sign to give it."""
    is_absent = jnp.isinf(x)
    return jnp.where(is_absent, jnp.sign(1 / a) * x, a * jnp.where(is_absent, 0, x))
''',
}
_REDUCTIONS = {"sum": "sum", "max": "max", "min": "min", "prod": "prod", "and": "all", "or": "any"}
_LARGEST_LITERAL = 4096  # numbers in an array that has no global name


class Unwritable(Exception):
    """An operation that has no source here."""

    def __init__(self, op: Instruction) -> None:
        self.op = op


class _Source(sympy.Function):
    """Operands set into a template of Python source, which is the name of the first argument."""


class Literal(sympy.Symbol):
    """A float as it is written. As a symbol it stays a float, and it cancels exactly."""


class _Printer(StrPrinter):
    def _print__Source(self, expression: Any) -> str:
        template, *operands = expression.args
        return str(template.name % tuple(map(self._print, operands)))


def template(source: str, *operands: Any) -> Any:
    """An elementwise expression. Its source must be a call, or stand in brackets."""
    return _Source(sympy.Symbol(source), *operands)


def call(name: str, *operands: Any) -> Any:
    """A call of one of the functions that the families of maps are made of."""
    return template(f"{_FUNCTIONS.get(name, f'jnp.{name}')}({', '.join(['%s'] * len(operands))})", *operands)


def number(value: Any) -> Any:
    """A Python or NumPy number as an expression."""
    value = np.asarray(value).item()
    if isinstance(value, bool | complex):
        return template(f"({value})" if isinstance(value, complex) else str(value))
    if not np.isfinite(float(value)):
        return template("jnp.nan") if np.isnan(value) else int(np.sign(value)) * template("jnp.inf")
    if isinstance(value, int) or value in (-1, 0, 1):
        return sympy.Integer(int(value))
    return int(np.sign(value)) * Literal(repr(abs(float(value))))


def with_numbers(expression: Any) -> Any:
    """An expression in which each literal is a number of SymPy's."""
    return sympy.sympify(expression).replace(lambda x: isinstance(x, Literal), lambda x: sympy.Float(x.name))


def is_literal(expression: Any) -> bool:
    """Whether an expression is arithmetic on numbers that have no name."""
    return bool(with_numbers(expression).is_number)


def text(expression: Any) -> str:
    """An expression's source."""
    written = str(_Printer().doprint(expression))
    is_bracketed = isinstance(expression, _Source) and expression.args[0].name.startswith("(")
    return written[1:-1] if is_bracketed else written


def unused(name: str, taken: Collection[str]) -> str:
    """A Python name like `name` that is not taken."""
    name = re.sub(r"\W+", "_", name).strip("_")
    name = name if name.isidentifier() and not keyword.iskeyword(name) else f"x_{name}"
    return next(one for one in (name, *(f"{name}_{i}" for i in range(2, 10_000))) if one not in taken)


class Writer:
    """Writes the values of a step whose first `carried` inputs are the carry, and the others the row."""

    def __init__(self, step: NamedProgram, carried: int, reserved: Iterable[str]) -> None:
        self.step, self.program = step, step.program
        self.taken = {*reserved, *(re.split(r"\W", one.spelling)[0] for one in step.constants.values())}
        self.shapes: dict[Any, tuple[int, ...]] = {}
        self.assignments: dict[Any, Any] = {}
        self.on_whole_arrays: set[Any] = set()  # the variables that such an operation gives
        self.flags: dict[Any, Any] = {}  # the expressions that are a flag as a number
        self.expressions = {x: self._variable(step.names[x], x.type.shape) for x in self.program.inputs}
        inputs = list(self.expressions.values())
        self.arguments = {"carry": inputs[:carried], "row": inputs[carried:]}
        self.uses = Counter(x for op in self.program.instructions for x in op.inputs)
        for value, constant in step.constants.items():
            if constant.spelling:
                self.expressions[value] = sympy.Symbol(constant.spelling)
                self.shapes[self.expressions[value]] = value.type.shape

    def __getitem__(self, value: Value) -> Any:
        """The expression for a value. It may have a smaller shape, which broadcasts to the value's."""
        for op in self.program.leading_to([value], self.expressions):
            operands = [self.expressions[x] for x in op.inputs]
            if (expression := self._elementwise(op, operands)) is None:
                sources = _whole_arrays(op, [self._spread(x) for x in op.inputs])
                for result, source in zip(op.outputs, sources, strict=True):
                    # The source holds the operands already. They are kept, unprinted, to show what it reads.
                    written = template(source + "%.0s" * len(operands), *operands)
                    self.expressions[result] = self._assigned(result, written, result.type.shape)
                    self.on_whole_arrays.add(self.expressions[result])
                continue
            [result] = op.outputs
            is_named = result in self.step.constants or (result in self.step.names and not expression.is_Atom)
            if is_named or (self.uses[result] > 1 and len(text(expression)) > 40):
                expression = self._assigned(result, expression, self._shape(expression))
            self.expressions[result] = expression
        return self.expressions[value]

    def lines(self, expressions: Iterable[Any]) -> list[str]:
        """The statements that must run before these expressions, in a function of `carry` and `row`."""
        needed = self._needs(expressions)
        unpacking = [
            f"{', '.join(map(str, leaves)) if leaves[1:] else leaves} = jax.tree.leaves({argument})"
            for argument, leaves in self.arguments.items()
            if needed.intersection(leaves)
        ]
        return unpacking + [f"{name} = {text(x)}" for name, x in self.assignments.items() if name in needed]

    def holds_shapes(self, expressions: Iterable[Any]) -> bool:
        """Whether these expressions use an operation on whole arrays, whose source may hold their shapes."""
        return bool(self._needs(expressions) & self.on_whole_arrays)

    def is_constant(self, expression: Any) -> bool:
        """Whether an expression is the same on every row."""
        return not any(self._needs([expression]).intersection(leaves) for leaves in self.arguments.values())

    def in_full(self, expression: Any) -> Any:
        """An expression with its variables replaced by what they were given."""
        for name, value in reversed(self.assignments.items()):
            expression = sympy.sympify(expression).xreplace({name: value})
        return expression

    def _needs(self, expressions: Iterable[Any]) -> set[Any]:
        needed = {symbol for x in expressions for symbol in sympy.sympify(x).free_symbols}
        for name, expression in reversed(self.assignments.items()):
            if name in needed:
                needed |= expression.free_symbols
        return needed

    def _variable(self, name: str, shape: tuple[int, ...]) -> Any:
        symbol = sympy.Symbol(unused(name, self.taken))
        self.taken.add(symbol.name)
        self.shapes[symbol] = shape
        return symbol

    def _assigned(self, value: Value, expression: Any, shape: tuple[int, ...]) -> Any:
        constant = self.step.constants.get(value)
        symbol = self._variable(constant.name if constant else self.step.names.get(value, "x"), shape)
        self.assignments[symbol] = expression
        return symbol

    def _shape(self, expression: Any) -> tuple[int, ...]:
        return np.broadcast_shapes(*(self.shapes.get(x, ()) for x in expression.free_symbols))

    def _spread(self, value: Value) -> str:
        """A value's source, with the value's own shape."""
        expression, shape = self.expressions[value], value.type.shape
        if self._shape(expression) != shape:
            return f"jnp.broadcast_to({text(expression)}, {shape})"
        return text(expression) if expression.is_Symbol and shape else f"jnp.asarray({text(expression)})"

    def _elementwise(self, op: Instruction, operands: list[Any]) -> Any:
        """The expression for an operation on each element, or None for another operation."""
        kind = op.outputs[0].type.dtype
        if not isinstance(kind, np.dtype):  # a random key
            raise Unwritable(op)
        match op.name, operands:
            case "constant", []:
                return None if op.outputs[0].type.shape else number(op.run()[0])
            case "broadcast_in_dim", [x]:
                rank, given = len(op.params["shape"]), op.params["broadcast_dimensions"]
                return x if tuple(given) == tuple(range(rank - len(given), rank)) else None
            case "round", [x] if op.params["rounding_method"] == jax.lax.RoundingMethod.TO_NEAREST_EVEN:
                return template("jnp.round(%s)", x)
            case "convert_element_type", [x]:
                return self._converted(x, op.inputs[0].type.dtype, kind)
            case "div", [x, y] if jnp.issubdtype(kind, jnp.inexact):
                return x / y if y != 0 else template("jnp.divide(%s, 0)", x)
            case "div", [x, y]:
                return template("jax.lax.div(%s, %s)", x, y)
            case "integer_pow", [x]:
                return x ** op.params["y"]
            case "clamp", [low, x, high]:
                return call("clip", x, low, high)
            case "select_n", [which, *cases]:
                chosen = cases[0]
                for condition, case in zip(conditions(op, which), cases[1:], strict=True):
                    chosen = call("where", condition, case, chosen)
                return chosen
        if op.name in _ARITHMETIC:
            return _ARITHMETIC[op.name](*operands)
        if op.name in _CALLS:
            return call(_CALLS[op.name], *operands)
        return template(_ELEMENTWISE[op.name], *operands) if op.name in _ELEMENTWISE else None

    def _converted(self, x: Any, old: Any, new: Any) -> Any:
        """The step was traced in 64 bits. Its source is to work in whichever width JAX is set to."""
        name = {"float64": "float", "int64": "int", "bool": "bool"}.get(new.name, f"jnp.{new.name}")
        of_flags = self.in_full(x)  # Something like `1 - done` is the same as an integer and as a float.
        is_small = of_flags.xreplace(self.flags).is_number and all(
            abs(n) <= 2 for n in of_flags.atoms(sympy.Integer)
        )
        is_exact = old.kind == "f" or (old.kind == "i" and is_small)
        if old == new or (is_exact and name == "float"):
            return x
        converted = template(f"jnp.asarray(%s, {name.replace('jnp.complex128', 'complex')})", x)
        if old.kind == "b" and new.kind in "if":
            self.flags[converted] = sympy.S.One
        return converted


def conditions(select: Instruction, which: Any) -> list[Any]:
    """When a `select_n` takes each of its cases after the first."""
    if select.inputs[0].type.dtype == bool:
        return [which]
    return [template("(%s == %s)", which, case) for case in range(1, len(select.inputs) - 1)]


def _whole_arrays(op: Instruction, operands: Sequence[str]) -> list[str]:
    """The source of each result of an operation that moves or combines an array's elements."""
    given, kind, x = op.params, op.outputs[0].type, next(iter(operands), "")
    match op.name:
        case "constant" if kind.size <= _LARGEST_LITERAL and np.isfinite(values := op.run()[0]).all():
            return [f"jnp.array({np.asarray(values).tolist()})"]
        case "broadcast_in_dim":
            axes = [":" if i in given["broadcast_dimensions"] else "None" for i in range(kind.ndim)]
            own = dict(zip(given["broadcast_dimensions"], op.inputs[0].type.shape, strict=True))
            expanded = f"{x}[{', '.join(axes)}]"
            is_whole = all(size == own.get(i, 1) for i, size in enumerate(kind.shape))
            return [expanded if is_whole else f"jnp.broadcast_to({expanded}, {kind.shape})"]
        case "iota":
            dtype = {"i": "int", "f": "float"}.get(kind.dtype.kind, f"jnp.{kind.dtype.name}")
            return [f"jax.lax.broadcasted_iota({dtype}, {kind.shape}, {given['dimension']})"]
        case "reshape" if given["dimensions"] is None:
            return [f"{x}.reshape({kind.shape})"]
        case "squeeze":
            return [f"{x}.squeeze({tuple(map(int, given['dimensions']))})"]
        case "transpose":
            return [f"{x}.transpose({tuple(map(int, given['permutation']))})"]
        case "rev":
            return [f"jnp.flip({x}, {tuple(map(int, given['dimensions']))})"]
        case "slice":
            return [f"{x}[{', '.join(notation.spans(op))}]"]
        case "concatenate" | "stack":
            return [f"jnp.{op.name}([{', '.join(operands)}], {given.get('dimension', given.get('axis'))})"]
        case "unstack":
            return [f"jnp.take({x}, {i}, {given['axis']})" for i in range(len(op.outputs))]
        case "split":
            borders = np.cumsum(given["sizes"])[:-1].tolist()
            return [f"jnp.split({x}, {borders}, {given['axis']})[{i}]" for i in range(len(op.outputs))]
        case "custom_jvp_call:_softmax" if len(operands) == 1:  # From JAX 0.12 it has its own derivative.
            first = given["call_jaxpr"].jaxpr.eqns[0]
            if first.primitive.name == "reduce_max":
                return [f"jax.nn.softmax({x}, {tuple(map(int, first.params['axes']))})"]
        case "argmax" | "argmin":
            return [f"jnp.{op.name}({x}, {given['axes'][0]})"]
        case "cumsum" | "cumprod" | "cummax" | "cummin":
            return [f"jax.lax.{op.name}({x}, {given['axis']}, {given['reverse']})"]
        case "dot_general":
            return [f'jnp.einsum("{notation.subscripts(op)}", {", ".join(operands)})']
        case "dynamic_slice":
            starts = ", ".join(f"{start}.astype(int)" for start in operands[1:])
            return [f"jax.lax.dynamic_slice({x}, [{starts}], {kind.shape})"]
        case "gather":
            numbers = ", ".join(str(tuple(map(int, axes))) for axes in given["dimension_numbers"])
            fill = "None" if given["fill_value"] is None else text(number(given["fill_value"]))
            options = f"mode=jax.lax.GatherScatterMode.{given['mode'].name}, fill_value={fill}"
            layout = f"jax.lax.GatherDimensionNumbers({numbers}), {tuple(map(int, given['slice_sizes']))}"
            return [f"jax.lax.gather({', '.join(operands)}, {layout}, {options})"]
    if op.name.startswith("reduce_") and (name := _REDUCTIONS.get(op.name.removeprefix("reduce_"))):
        return [f"jnp.{name}({x}, {tuple(map(int, given['axes']))})"]
    raise Unwritable(op)


def run(source: str, namespace: dict[str, Any]) -> dict[str, Any]:
    """The names after `source` has run, in a copy of `namespace`."""
    names = namespace | {"jax": jax, "jnp": jnp}
    exec(compile(source, FILENAME, "exec"), names)
    return names
