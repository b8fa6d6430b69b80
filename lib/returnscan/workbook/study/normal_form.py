"""One form for expressions with maxima and minima: a maximum of minima of expanded sums."""

import itertools
from collections.abc import Iterable
from functools import reduce
from typing import Any

import sympy

# The maximum, over the inner sets, of the minimum of each.
Minima = frozenset[frozenset[Any]]


class Max(sympy.Function):
    """A maximum that is left as it is written. SymPy's own compares its operands anew at every step."""

    is_extended_real = True

    def _eval_is_nonnegative(self) -> bool | None:
        return any(x.is_nonnegative for x in self.args) or None


class Min(sympy.Function):
    """A minimum that is left as it is written."""

    is_extended_real = True

    def _eval_is_nonnegative(self) -> bool | None:
        return all(x.is_nonnegative for x in self.args) or None


def normal_form(expression: Any) -> Any:
    """The expression expanded, with sums and factors of known sign taken inside each maximum and minimum."""
    return _joined(Max, (_joined(Min, options) for options in _minima(expression)))


def _joined(kind: Any, operands: Iterable[Any]) -> Any:
    first, *others = sorted(operands, key=sympy.default_sort_key)
    return kind(first, *others) if others else first


def _minima(expression: Any) -> Minima:
    if not expression.has(Max, Min):
        return _alone(expression)
    parts = [_minima(part) for part in expression.args]
    if isinstance(expression, Max):
        return _pruned(itertools.chain(*parts))
    if isinstance(expression, Min):
        return reduce(lambda x, y: _pruned(p | q for p in x for q in y), parts)
    if expression.is_Add:
        return reduce(
            lambda x, y: _pruned(frozenset(u + v for u in p for v in q) for p in x for q in y), parts
        )
    for i, part in enumerate(parts if expression.is_Mul else []):
        rest = sympy.Mul(*expression.args[:i], *expression.args[i + 1 :])
        if sum(map(len, part)) > 1 and (rest.is_nonnegative or rest.is_nonpositive):
            outer, inner = (Max, Min) if rest.is_nonnegative else (Min, Max)
            return _minima(outer(*(inner(*(rest * x for x in options)) for options in part)))
    return _alone(expression.func(*map(normal_form, expression.args)))


def _alone(expression: Any) -> Minima:
    return frozenset([frozenset([sympy.expand(expression)])])


def _pruned(minima: Iterable[frozenset[Any]]) -> Minima:
    """Without the operands that can never decide a minimum, or the minima that never decide the maximum."""

    def is_at_most(x: Any, y: Any) -> bool:
        return x == y or bool((y - x).is_extended_nonnegative)

    def is_below(one: frozenset[Any], other: frozenset[Any]) -> bool:
        return all(any(is_at_most(x, y) for x in one) for y in other)

    least = {frozenset(x for x in one if not any(is_at_most(y, x) for y in one - {x})) for one in minima}
    return frozenset(one for one in least if not any(is_below(one, other) for other in least - {one}))
