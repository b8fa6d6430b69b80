"""A reader's recurrence as formulas in their own names. One symbol stands for a whole array."""

import contextlib
from collections import Counter
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import sympy

from returnscan.loops.body import Body
from returnscan.loops.traced_function import Instruction, TracedFunction
from returnscan.scan.operator import Tree
from returnscan.workbook.recurrence import Recurrence
from returnscan.workbook.study import variable_names
from returnscan.workbook.study.proof import ARITHMETIC

__all__ = ["derive", "markdown"]

_UNSEEN = {"branch_input", "broadcast_in_dim", "clamp", "convert_element_type", "copy", "reshape", "squeeze"}
_UNSEEN |= {"device_put"}
_UNSEEN |= {"stop_gradient"}
_SIGNS = {"gt": ">", "ge": r"\ge", "lt": "<", "le": r"\le", "eq": "=", "ne": r"\ne", "or": r"\lor"}


def derive(recurrence: Recurrence) -> dict[str, dict[str, Any]]:
    """SymPy's expressions for each leaf of the carry, by its name, in the order in which they are solved.

    A leaf that reads itself has `a`, `b` and `cut`, and any other has its `next` value. If the file has a
    `combine`, each leaf of an element has its `combined` value instead.
    """
    init, rows = recurrence.example(2)
    if recurrence.combine is not None:
        elements = recurrence.elements(rows)
        paths = [f"element{jax.tree_util.keystr(path)}" for path, _ in jax.tree.leaves_with_path(elements)]

        def combined(combine: Any, earlier: Tree, later: Tree) -> list[dict[str, Any]]:
            return [{"combined": leaf} for leaf in jax.tree.leaves(combine(earlier, later))]

        _, found = _written(recurrence, recurrence.combine, combined, earlier=elements, later=elements)
        return dict(zip(paths, found, strict=True))

    def coefficients(step: Any, carry: Tree, row: Tree) -> list[dict[str, Any]]:
        body = Body(step, init, rows)
        known = dict(zip(body.traced.inputs, jax.tree.leaves((carry, row)), strict=True))
        return [
            body.coefficients(leaf, known)._asdict()
            if old is not new and old in body.traced.inputs_of(new)
            else {"next": body.traced.evaluate([new], known)[0]}
            for leaf, (old, new) in enumerate(zip(body.old, body.new, strict=True))
        ]

    carry, row = jax.eval_shape(recurrence.loop, init, rows)[0], jax.tree.map(lambda x: x[0], rows)
    names, found = _written(recurrence, recurrence.step, coefficients, carry=carry, row=row)
    order = Body(recurrence.step, init, rows).order
    return {names[leaf]: found[leaf] for leaf in dict.fromkeys([*order, *range(len(found))])}


def markdown(derived: dict[str, dict[str, Any]]) -> str:
    """What `derive` gave, as displayed equations."""
    paragraphs = []
    for name, parts in derived.items():
        own = latex(sympy.Symbol(name))
        if "combined" in parts:
            paragraphs += [f"$${own} = {latex(parts['combined'])}$$"]
        elif parts.get("next") == sympy.Symbol(name):
            paragraphs += [f"`{name}` never changes."]
        elif "next" in parts:
            paragraphs += [f"`{name}` does not read itself, so it needs no scan:"]
            paragraphs += [rf"$${own} \leftarrow {latex(parts['next'])}$$"]
        else:
            cut = r"\text{never}" if parts["cut"] in (None, 0) else latex(parts["cut"])
            lines = rf"a &= {latex(parts['a'])} \\ b &= {latex(parts['b'])} \\ \text{{cut}} &= {cut}"
            paragraphs += [rf"`{name}` is a linear scan, ${own} \leftarrow b + a \cdot {own}$, with"]
            paragraphs += [rf"$$\begin{{align*}} {lines} \end{{align*}}$$"]
    return "\n\n".join(paragraphs)


def latex(expression: Any) -> str:
    """An expression whose symbols are spelt as in the source."""
    spelt = {x: _upright(x.name) for x in expression.free_symbols}
    text = sympy.latex(expression, symbol_names=spelt, mul_symbol="dot")
    is_bracketed = isinstance(expression, _Notation) and expression.args[0].name.startswith(r"\left(")
    return text.removeprefix(r"\left(").removesuffix(r"\right)") if is_bracketed else text


def _upright(name: str) -> str:
    plain = "".join(letter for letter in name if letter.isalnum() or letter in "_.[]")
    return r"\mathrm{" + plain.replace("_", r"\_") + "}"


def _written(
    recurrence: Recurrence, function: Any, derive: Callable[..., Tree], **arguments: Tree
) -> tuple[list[str], Tree]:
    """The names of the leaves of `arguments`, and `derive(function, *arguments)` in terms of them."""
    names = variable_names.of_leaves(function, recurrence.namespace, **arguments)

    def traced(constants: dict[tuple[str, str], Any]) -> TracedFunction:
        def run(values: list[Any], *given: Tree) -> Tree:
            stand_ins = dict(zip(constants, values, strict=True))
            with variable_names.replacing(function, recurrence.namespace, stand_ins) as replaced:
                return derive(replaced, *given)

        return TracedFunction(run, list(constants.values()), *arguments.values())

    # A constant keeps its name unless the code needs its value while it is traced, as in `if GAMMA < 1`.
    constants = variable_names.constants(function, recurrence.namespace)
    spelt = Counter([*names, *(name for _, name in constants)])
    named = {key: value for key, value in constants.items() if spelt[key[1]] == 1}
    try:
        program = traced(named)
    except Exception:
        candidates, named, program = named, {}, traced({})
        for key, value in candidates.items():
            with contextlib.suppress(Exception):
                program, named = traced(named | {key: value}), named | {key: value}
    symbols = map(sympy.Symbol, [*(name for _, name in named), *names])
    results = program.evaluate(program.outputs, dict(zip(program.inputs, symbols, strict=True)), _write)
    return names, jax.tree.unflatten(jax.tree.structure(program.result), results)


class _Notation(sympy.Function):
    """Operands set into a LaTeX template, which is the name of the first argument."""

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        template, *operands = self.args
        text = template.name % tuple(printer._print(x) for x in operands)
        return text if exp is None else rf"\left({text}\right)^{{{exp}}}"


def _notation(template: str, *operands: Any) -> Any:
    return _Notation(sympy.Symbol(template), *operands)


def _call(name: str, *operands: Any) -> Any:
    return _notation(rf"{_upright(name)}\left({', '.join(['%s'] * len(operands))}\right)", *operands)


def _write(op: Instruction, operands: list[Any]) -> list[Any]:
    name, kind = op.name, op.outputs[0].type.dtype
    if name == "constant":
        values: Any = np.unique(np.asarray(op.run()[0], kind)) if isinstance(kind, np.dtype) else []
        if len(values) != 1:
            return [sympy.Symbol("constants")]
        number = values[0].item()
        return [
            sympy.Integer(int(number)) if np.isreal(number) and number % 1 == 0 else sympy.S(str(values[0]))
        ]
    if name in _UNSEEN and (name != "clamp" or kind == np.int32):  # `switch` clamps its index
        return [operands[1 if name in ("branch_input", "clamp") else 0]]
    if name in ARITHMETIC and (name != "div" or kind.kind not in "iu"):
        if name in ("max", "min"):  # SymPy's own would reason about operands that it cannot read
            return [_call(name, *operands)]
        return [ARITHMETIC[name](*operands)]
    match name, operands:
        case "integer_pow", [x]:
            return [x ** op.params["y"]]
        case "not", [x]:
            return [1 - x]
        case "and", [x, y]:
            return [x * y]
        case "ne", [x, sympy.S.Zero] if x.is_Symbol:
            return [x]  # a flag, as it is read by `where`
        case "select_n", [which, otherwise, chosen]:
            return [_select(which, otherwise, chosen)]
        case "dot_general", [x, y]:
            return [sympy.S.Zero if 0 in (x, y) else _notation(r"\left(%s \,@\, %s\right)", x, y)]
        case (("gather" | "dynamic_slice"), [x, *indices]):
            return [_notation(rf"%s\left[{', '.join(['%s'] * len(indices))}\right]", x, *indices)]
        case "slice", [x]:
            spans = zip(
                op.params["start_indices"], op.params["limit_indices"], op.inputs[0].type.shape, strict=True
            )
            indices = [":" if (i, j) == (0, n) else str(i) if j == i + 1 else f"{i}:{j}" for i, j, n in spans]
            return [x if x.is_number else _notation(rf"%s\left[{', '.join(indices)}\right]", x)]
        case _, [x, y] if name in _SIGNS:
            return [_notation(rf"\left[%s {_SIGNS[name]} %s\right]", x, y)]
    name = name.rpartition(":")[2].removeprefix("reduce_").replace("-", "_")
    if len(op.outputs) == 1:
        return [_call(name, *operands)]
    return [_call(f"{name}[{i}]", *operands) for i in range(len(op.outputs))]


def _select(which: Any, otherwise: Any, chosen: Any) -> Any:
    if which.is_number or chosen == otherwise:
        return chosen if which != 0 else otherwise
    if (otherwise, chosen) in ((0, 1), (1, 0)):
        return which if chosen == 1 else 1 - which
    if which == _notation(r"\left[%s < %s\right]", otherwise, 0) and (chosen - otherwise).is_Integer:
        return otherwise  # how JAX counts a negative index from the end
    cases = r"\begin{cases} %s & \text{if } %s \\ %s & \text{otherwise} \end{cases}"
    return _notation(rf"\left({cases}\right)", chosen, which, otherwise)
