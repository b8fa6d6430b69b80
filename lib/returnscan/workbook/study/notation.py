"""A traced program as formulas in the reader's names, and formulas as LaTeX. A symbol is a whole array."""

import operator
import re
import string
import unicodedata
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import sympy
from sympy.printing.latex import LatexPrinter

from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Tree
from returnscan.workbook.study.variable_names import NamedProgram

ARITHMETIC: dict[str, Callable[..., Any]] = {
    **{"add": operator.add, "add_any": operator.add, "sub": operator.sub, "mul": operator.mul},
    **{"div": operator.truediv, "neg": operator.neg, "square": lambda x: x**2, "pow": operator.pow},
    **{"abs": sympy.Abs, "sqrt": sympy.sqrt, "tanh": sympy.tanh},
    **{"exp": sympy.exp, "log": sympy.log, "sin": sympy.sin, "cos": sympy.cos},
}
_UNSEEN = {"branch_input", "copy", "device_put", "squeeze", "stop_gradient"}
# The parameters that say what an operation does to an array's axes.
_ABOUT_AXES = ("axes", "axis", "dimension", "dimensions", "permutation", "new_sizes", "padding_config")
_SIGNS = {"gt": ">", "ge": r"\ge", "lt": "<", "le": r"\le", "eq": "=", "ne": r"\ne", "or": r"\lor"}
_CASES = r"\left(\begin{cases} %s & \text{if } %s \\ %s & \text{otherwise} \end{cases}\right)"

_CAPITALS = ["Gamma", "Delta", "Theta", "Lambda", "Xi", "Pi", "Sigma", "Phi", "Psi", "Omega"]
_LETTERS = [*map(str.lower, _CAPITALS), "alpha", "beta", "epsilon", "zeta", "eta", "kappa", "mu", "nu", "rho"]
_LETTERS += ["tau", "chi"]
_GREEK = {spelt: f"\\{name}" for name in _LETTERS for spelt in (name, name.upper())}
_GREEK |= {name: f"\\{name}" for name in _CAPITALS}
_GREEK |= {x: r"\lambda" for name in ("lam", "lmbda", "lambda_", "lamda") for x in (name, name.upper())}
_GREEK |= {"eps": r"\epsilon", "EPS": r"\epsilon"}


def written(named: NamedProgram, derive: Callable[..., Tree], *arguments: Tree) -> Tree:
    """`derive(function, *arguments)` as formulas, where `function` is the named program."""
    program, constants = named.program, list(named.constants)

    def run(values: list[Any], *given: Tree) -> Tree:
        def function(*operands: Tree) -> Tree:
            known = zip([*constants, *program.inputs], [*values, *jax.tree.leaves(operands)], strict=True)
            results = program.evaluate(program.outputs, dict(known))
            return jax.tree.unflatten(jax.tree.structure(program.result), results)

        return derive(function, *given)

    derived = TracedFunction(run, [x.type for x in constants], *arguments)
    names = [*(one.name for one in named.constants.values()), *(named.names[x] for x in program.inputs)]
    symbols = dict(zip(derived.inputs, map(sympy.Symbol, names), strict=True))
    results = derived.evaluate(derived.outputs, symbols, write)
    return jax.tree.unflatten(jax.tree.structure(derived.result), results)


class _Notation(sympy.Function):
    """Operands set into a LaTeX template, which is the name of the first argument."""


def _notation(template: str, *operands: Any) -> Any:
    return _Notation(sympy.Symbol(template), *operands)


def call(name: str, *operands: Any) -> Any:
    """A function by its name, about which SymPy is to assume nothing."""
    if name.startswith("scale"):  # The formulas are those for finite numbers.
        return sympy.Mul(*operands)
    spelt = f"\\{name}" if name in ("max", "min", "log", "exp") else _upright(name)
    return _notation(rf"{spelt}\left({', '.join(['%s'] * len(operands))}\right)", *operands)


def write(op: Instruction, operands: list[Any]) -> list[Any]:
    """The formulas for an operation's results."""
    name, kind = op.name.rpartition(":")[2], op.outputs[0].type.dtype
    if name == "constant":
        values: Any = np.unique(np.asarray(op.run()[0], kind)) if isinstance(kind, np.dtype) else []
        if len(values) != 1:
            return [_array(op.run()[0]) if len(values) else sympy.Symbol("key")]
        number = values[0].item()
        is_whole = np.isreal(number) and abs(number) < 2**31 and number.real % 1 == 0
        return [sympy.Integer(int(number.real)) if is_whole else sympy.sympify(_shortest(values[0]))]
    if name in _UNSEEN or (name == "clamp" and kind == np.int32):  # `switch` clamps its index
        return [operands[1 if name in ("branch_input", "clamp") else 0]]
    if op.name in ARITHMETIC and (name != "div" or kind.kind not in "iu"):
        return [ARITHMETIC[name](*operands)]
    match name, operands:
        case "relu", [x]:
            return [call("max", x, 0)]
        case "clamp", [low, x, high]:
            return [call("clip", x, low, high)]
        case "integer_pow", [x]:
            return [x ** op.params["y"]]
        case "eq", [_, sympy.oo]:
            return [sympy.S.Zero]  # The formulas are those for finite numbers.
        case "broadcast_in_dim" | "reshape", [x] if x.is_number or _only_adds_leading_axes(op):
            return [x]
        case "broadcast_in_dim", [x]:
            axes = [
                ":" if i in op.params["broadcast_dimensions"] else r"\mathrm{None}"
                for i in range(op.outputs[0].type.ndim)
            ]
            return [_notation(rf"%s\left[{', '.join(axes)}\right]", _bracketed(x))]
        case "convert_element_type", [x]:
            old = op.inputs[0].type.dtype
            if kind.kind == "b" and old.kind != "b" and not x.is_Symbol:
                return [_notation(r"\left[%s \ne 0\right]", x)]
            return [call("int", x) if kind.kind in "iu" and jnp.issubdtype(old, jnp.inexact) else x]
        case "not", [x] if kind.kind == "b":
            return [1 - x]
        case "and", [x, y] if kind.kind == "b":
            return [x * y]
        case "ne", [x, sympy.S.Zero] if x.is_Symbol:
            return [x]  # a flag, as it is read by `where`
        case "select_n", [which, otherwise, chosen]:
            return [_select(which, otherwise, chosen)]
        case "dot_general", [x, y]:
            return [sympy.S.Zero if 0 in (x, y) else _product(op, x, y)]
        case (("gather" | "dynamic_slice"), [x, *indices]):
            template = rf"%s\left[{', '.join(['%s'] * len(indices))}\right]"
            return [x if x == 0 else _notation(template, _bracketed(x), *indices)]
        case "slice", [x]:
            return [x if x.is_number else _notation(rf"%s\left[{', '.join(spans(op))}\right]", _bracketed(x))]
        case (("transpose" | "reduce_sum" | "concatenate" | "rev" | "cumsum"), _) if set(operands) == {0}:
            return [sympy.S.Zero]
        case _, [x, y] if name in _SIGNS:
            return [_notation(rf"\left[%s {_SIGNS[name]} %s\right]", x, y)]
    name = name.removeprefix("reduce_").replace("-", "_")
    if op.name.startswith("reduce_") and len(op.params.get("axes", ())) == op.inputs[0].type.ndim:
        return [call(name, *operands)]
    about_axes = (op.params[key] for key in _ABOUT_AXES if op.params.get(key) is not None)
    operands = [*operands, *(_notation(str(np.asarray(x).tolist())) for x in about_axes)]
    if op.params.get("reverse"):
        name = f"reversed_{name}"
    if len(op.outputs) == 1:
        return [call(name, *operands)]
    return [call(f"{name}[{i}]", *operands) for i in range(len(op.outputs))]


def spans(op: Instruction) -> list[str]:
    """What a `slice` takes along each axis, as Python writes it."""
    given, shape = op.params, op.inputs[0].type.shape
    bounds = zip(
        given["start_indices"],
        given["limit_indices"],
        given["strides"] or [1] * len(shape),
        shape,
        strict=True,
    )
    return [
        ":" if (start, stop, by) == (0, size, 1) else f"{start}:{stop}" if by == 1 else f"{start}:{stop}:{by}"
        for start, stop, by, size in bounds
    ]


def subscripts(product: Instruction) -> str:
    """A `dot_general` as `einsum` takes it."""
    (left_sum, right_sum), (left_batch, right_batch) = product.params["dimension_numbers"]
    shared = dict(zip([*right_sum, *right_batch], [*left_sum, *left_batch], strict=True))
    ranks = [x.type.ndim for x in product.inputs]
    left, right = list(range(ranks[0])), [shared.get(i, ranks[0] + i) for i in range(ranks[1])]
    result = [*left_batch, *(i for i in left + right if i not in shared.values())]
    return "{},{}->{}".format(*("".join(string.ascii_letters[i] for i in x) for x in (left, right, result)))


def _product(op: Instruction, x: Any, y: Any) -> Any:
    """`x @ y` for the usual product of matrices and vectors, or of stacks of them, and otherwise `einsum`."""
    summed, batches = op.params["dimension_numbers"]
    batch = tuple(range(len(batches[0])))
    left, right = (operand.type.ndim for operand in op.inputs)
    if (*map(tuple, (*summed, *batches)),) == ((left - 1,), (len(batch),), batch, batch) and right <= len(
        batch
    ) + 2:
        return _notation(r"\left(%s \,@\, %s\right)", _bracketed(x), _bracketed(y))
    return call("einsum", _notation(subscripts(op).replace("->", r" \to ")), x, y)


def _bracketed(x: Any) -> Any:
    return _notation(r"\left(%s\right)", x) if x.is_Add or x.is_Mul or x.is_Pow else x


def _only_adds_leading_axes(op: Instruction) -> bool:
    """Whether NumPy's broadcasting would line the operand up as this operation does."""
    before, after = op.inputs[0].type.shape, op.outputs[0].type.shape
    if op.name == "reshape":
        return (
            np.trim_zeros(np.subtract(before, 1), "f").tolist()
            == np.trim_zeros(np.subtract(after, 1), "f").tolist()
        )
    return tuple(op.params["broadcast_dimensions"]) == tuple(range(len(after) - len(before), len(after)))


def _array(values: Any) -> Any:
    """An array with no name: in full if it is short, and otherwise by a number that tells it from others."""
    values = np.asarray(values)
    if values.size <= 4 and np.isrealobj(values):
        return _notation(
            str(np.array([float(str(x + 0)) for x in values.flat]).reshape(values.shape).tolist())
        )
    return sympy.Symbol(f"array_{zlib.crc32(values.astype(np.complex64).tobytes()) % 10_000}")


def _shortest(value: Any) -> Any:
    """A NumPy number by the digits that it prints with, so that 0.99 in float32 stays 0.99."""
    return complex(str(value)) if np.iscomplexobj(value) else float(str(value))


def _select(which: Any, otherwise: Any, chosen: Any) -> Any:
    if which.is_number or chosen == otherwise:
        return chosen if which != 0 else otherwise
    if (otherwise, chosen) in ((0, 1), (1, 0)):
        return which if chosen == 1 else 1 - which
    if which == _notation(r"\left[%s < %s\right]", otherwise, 0) and (chosen - otherwise).is_Integer:
        return otherwise  # how JAX counts a negative index from the end
    return _notation(_CASES, chosen, which, otherwise)


def cases_of(formula: Any, condition: Any) -> tuple[Any, Any]:
    """What a formula is where the condition holds, and what it is otherwise."""
    if isinstance(formula, _Notation) and formula.args[0].name == _CASES and formula.args[2] == condition:
        return formula.args[1], formula.args[3]
    return formula, formula


class _Printer(LatexPrinter):
    def _print__Notation(self, expression: Any, exp: str | None = None) -> str:
        template, *operands = expression.args
        text = template.name % tuple(map(self._print, operands))
        return str(text if exp is None else rf"\left({text}\right)^{{{exp}}}")


def latex(expression: Any, spelling: Mapping[Any, str], *, breakable: bool = False) -> str:
    """A formula as LaTeX. TeX can break a `breakable` one into lines, at its commas and signs."""
    expression = _without_boxes(expression) if breakable else expression
    text = str(_Printer({"symbol_names": spelling, "mul_symbol": "dot"}).doprint(expression))
    if isinstance(expression, _Notation) and expression.args[0].name.startswith(r"\left("):
        text = text.removeprefix(r"\left(").removesuffix(r"\right)")
    if breakable:
        text = re.sub(r"(?<!\\), ", r",\\allowbreak ", re.sub(r"\\(left|right)\b", "", text))
    return text


def _without_boxes(expression: Any) -> Any:
    """The formula with no cases, fractions or braces, inside which TeX breaks no line."""
    if expression.is_Atom:
        return expression
    if expression.is_Mul and expression.is_commutative and (parts := sympy.fraction(expression))[1] != 1:
        numerator, denominator = map(_without_boxes, parts)
        return _notation(
            "%s / %s", _bracketed(numerator) if numerator.is_Add else numerator, _bracketed(denominator)
        )
    operands = [*map(_without_boxes, expression.args)]
    if isinstance(expression, _Notation) and operands[0].name == _CASES:
        return call("where", operands[2], operands[1], operands[3])
    if isinstance(expression, sympy.Function) and not isinstance(expression, _Notation):
        return call(type(expression).__name__.lower(), *operands)
    return expression.func(*operands)


def spelling(expressions: Iterable[Any]) -> dict[Any, str]:
    """The LaTeX for each symbol. Two names that would look alike, such as GAMMA and gamma, stay as typed."""
    symbols = {x for expression in expressions for x in expression.free_symbols}
    spelt = {x: _spelt(x.name) for x in symbols}
    uses = Counter(_spelt(name) for name in {x.name for x in symbols})
    return {x: text if uses[text] == 1 else _upright(x.name) for x, text in spelt.items()}


def _spelt(name: str) -> str:
    """`gamma` as a Greek letter, `a1` and `r_t` with a subscript, and a longer word upright."""
    if name.endswith("'"):
        return _spelt(name[:-1]) + "'"
    if parts := re.fullmatch(r"(.+?)_\{(.+)\}", name) or re.fullmatch(
        r"(\w*?[^\W\d_])_?(\d+|(?<=_)[a-z])", name
    ):
        return f"{{{_spelt(parts[1])}}}_{{{parts[2]}}}"
    if len(name) == 1 and (letter := re.fullmatch(r"GREEK (\w+) LETTER (\w+)", unicodedata.name(name, ""))):
        name = letter[2].replace("LAMDA", "LAMBDA")
        name = name.lower() if letter[1] == "SMALL" else name.title()
    return _GREEK.get(name) or (name if re.fullmatch("[a-zA-Z]", name) else _upright(name))


def _upright(name: str) -> str:
    """A name as it was typed. A letter that pdfLaTeX cannot set in a formula is given by its number."""
    plain = unicodedata.normalize("NFKD", name)
    kept = (x if x.isascii() else f"U{ord(x):04X}" for x in plain if x.isalnum() or x in "_.[]")
    return r"\mathrm{" + "".join(kept).replace("_", r"\_") + "}"
