"""Whether an operator is associative: a proof, or else a search for the smallest counter-example."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np

from returnscan.arrays.jax_versions import enable_x64
from returnscan.scan.operator import Combine, Tree

# Triples of elements. Each leaf is `[count, 3, ...]`.
Triples = list[np.ndarray]

_TRIPLES = 2048
_TOLERANCE = 1e-6  # as a share of the numbers involved; it leaves room for a constant held in float32


class Associativity(NamedTuple):
    """What `check_associativity` found. It is true unless refuted, and a notebook displays its `account`.

    `verdict` is "proved", "tested" or "refuted". `counter_example` is three elements in time order, or None.
    """

    verdict: str
    account: str
    counter_example: tuple[Tree, Tree, Tree] | None = None

    def __bool__(self) -> bool:
        return self.verdict != "refuted"

    def _repr_markdown_(self) -> str:
        return self.account


class Examination(NamedTuple):
    """An `Associativity`, with what its proof assumes and the proof itself, if there is one."""

    associativity: Associativity
    provisos: tuple[str, ...] = ()
    proof: Any = None


def check_associativity(combine: Combine, elements: Tree, *, seed: int = 0) -> Associativity:
    """Whether `combine(combine(x, y), z)` is `combine(x, combine(y, z))`.

    `combine` and `elements` are as for `segmented_scan`, with time on axis 0. Triples of these elements and
    of their combinations are tried in float64, and one that fails is made smaller. If none fails, SymPy
    is asked for a proof, for which a leaf that is never negative here may be taken never to be.
    """
    jax.clear_caches()  # JAX would reuse its trace of a function whose helper has been edited since.
    return examine(combine, elements, seed).associativity


def examine(combine: Combine, elements: Tree, seed: int = 0) -> Examination:
    """`check_associativity`, with the details of its proof."""
    given, tree = jax.tree.flatten(elements, is_leaf=lambda x: isinstance(x, list) and np.isscalar(x[0]))
    leaves = [np.asarray(leaf) for leaf in given]
    leaves = [
        x if x.dtype.kind in "biu" else x.astype(complex if x.dtype.kind == "c" else float) for x in leaves
    ]
    if len({leaf.shape[:1] for leaf in leaves}) != 1 or leaves[0].shape[:1] in ((), (0,)):
        shapes = [leaf.shape for leaf in leaves]
        raise ValueError(f"elements has the shapes {shapes}; pass arrays with the same rows, at least one")
    nonnegative = [i for i, x in enumerate(leaves) if x.dtype.kind in "fiu" and not (x < 0).any()]

    built = partial(jax.tree.unflatten, tree)

    @jax.jit
    def joined(earlier: list[Any], later: list[Any]) -> list[Any]:
        result = combine(built(earlier), built(later))
        got, want = jax.tree.map(np.shape, (result, built(earlier)))
        if got != want:
            raise ValueError(f"combine must give what it takes, stacks of shapes {want}, but it gave {got}")
        return jax.tree.leaves(result)

    def bracketings(triples: Triples) -> tuple[list[np.ndarray], list[np.ndarray]]:
        count = len(triples[0])  # Every call is padded to one size, so that it is compiled only once.
        x, y, z = ([leaf[np.arange(_TRIPLES) % count, i] for leaf in triples] for i in range(3))
        both = joined(joined(x, y), z), joined(x, joined(y, z))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[:count], both)

    def written(values: list[Any]) -> str:
        return str(built([_Written(np.asarray(x).tolist()) for x in values]))

    random = np.random.default_rng(seed)
    with enable_x64(), np.errstate(all="ignore"):
        pairs = joined(
            *([x[rows] for x in leaves] for rows in random.integers(len(leaves[0]), size=(2, _TRIPLES)))
        )
        rows = random.integers(len(leaves[0]), size=(_TRIPLES, 3))
        rows[_TRIPLES // 2 :] = random.integers(len(leaves[0]) + _TRIPLES, size=(_TRIPLES // 2, 3))
        # A fault may need a rare element, so each leaf's least and greatest are in many of the triples.
        flat = [np.nan_to_num(x.real + 0.0).reshape(len(x), -1) for x in leaves if x.size]
        extremes = [row for x in flat for row in (x.min(1).argmin(), x.max(1).argmax())] or [0]
        rows = np.where(random.random(rows.shape) < 0.1, random.choice(extremes, rows.shape), rows)
        triples = [np.concatenate([x, pair])[rows] for x, pair in zip(leaves, pairs, strict=True)]
        judged, failed = _judge(triples, *bracketings(triples))
        if failed.any():
            starts = np.flatnonzero(failed)[np.argsort(_size(triples)[failed])[:4]]
            shrunk = [
                _shrink([x[[start]] for x in triples], lambda t: _judge(t, *bracketings(t))[1], nonnegative)
                for start in starts
            ]
            smallest = min(shrunk, key=lambda one: _size(one)[0])
            x, y, z = ([leaf[0, i] for leaf in smallest] for i in range(3))
            left, right = ([leaf[0] for leaf in side] for side in bracketings(smallest))
            account = (
                f"**Not associative.** The bracketings differ on {failed.sum():,} of {judged.sum():,} "
                "triples of these elements. The smallest counter-example found is:\n\n```text\n"
                f"x = {written(x)}\ny = {written(y)}\nz = {written(z)}\n"
                f"combine(combine(x, y), z) = {written(left)}\n"
                f"combine(x, combine(y, z)) = {written(right)}\n```"
            )
            return Examination(Associativity("refuted", account, (built(x), built(y), built(z))))
        if not judged.any():
            raise ValueError(
                "combine gives a NaN for every triple of these elements, so nothing can be compared"
            )

        return _attempt_proof(combine, built(leaves), nonnegative, int(judged.sum()))


def _attempt_proof(combine: Combine, elements: Tree, nonnegative: list[int], tried: int) -> Examination:
    """A proof that assumes as little as it can, for an operator that `tried` triples did not refute."""
    from returnscan.workbook.study import proof

    paths, leaves = zip(*jax.tree.leaves_with_path(elements), strict=True)
    keys = [getattr(path[0], "key", None) if len(path) == 1 else None for path in paths]
    names = [
        f"`{key or 'element' + jax.tree_util.keystr(path)}`" for key, path in zip(keys, paths, strict=True)
    ]
    signed = [i for i, x in enumerate(leaves) if x.dtype.kind in "fi" and i not in nonnegative]
    # Each attempt names the leaves that are taken to be nonnegative, and those whose two signs are tried.
    attempts: list[tuple[tuple[int, ...], tuple[int, ...]]] = [((), ()), *(((i,), ()) for i in nonnegative)]
    attempts += [(tuple(nonnegative), ()), *(((), (i,)) for i in signed)]
    reasons = []
    for assumed, split in dict.fromkeys(attempts):
        try:
            found = proof.prove(combine, jax.tree.map(lambda x: x[:1], elements), assumed, split)
        except proof.Unproved as reason:
            reasons.append(str(reason))
            continue
        except proof.TooLong:
            reasons.append("the algebra grew too long")
            break
        account = "**Proved.** SymPy brings both bracketings to one form, in exact arithmetic"
        if found.is_by_matrices:
            account += " and for matrices of any size"
        if found.cases > 1:
            kinds = ["the flags"] if any(x.dtype == bool for x in leaves) else []
            kinds += [f"the signs of {names[i]}" for i in split]
            account += f", in all {found.cases} cases of {' and '.join(kinds)}"
        provisos = [f"{names[i]} ≥ 0" for i in assumed]
        if provisos:
            account += f", provided that {' and '.join(provisos)}. All these elements meet that, and so do "
            account += "their combinations"
        if not all(np.isfinite(x).all() for x in leaves):
            account += (
                ". The proof is about finite numbers. Elements with an infinity or a NaN were only tested"
            )
        return Examination(Associativity("proved", account + "."), tuple(provisos), found)
    account = (
        f"**Tested, not proved:** {reasons[0]}. The bracketings agree in float64 on {tried:,} "
        "triples of these elements and their combinations. Other elements may still fail."
    )
    return Examination(Associativity("tested", account))


def _judge(
    triples: Triples, left: list[np.ndarray], right: list[np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Which triples gave results that can be compared, and on which of those the bracketings differ."""
    judged, differ = np.ones(len(triples[0]), bool), np.zeros(len(triples[0]), bool)
    for operands, x, y in zip(triples, left, right, strict=True):
        operands, x, y = (leaf.reshape(len(leaf), -1) for leaf in (operands, x, y))
        gap = x != y
        if x.dtype.kind in "fc":
            judged &= (~gap | np.isfinite(x - y)).all(1)
            scale = np.nan_to_num(np.abs(np.hstack([operands, x, y])), posinf=0).max(1, keepdims=True)
            gap &= np.abs(x - y) > _TOLERANCE * scale
        differ |= gap.any(1)
    return judged, judged & differ


def _size(triples: Triples) -> np.ndarray:
    """How hard each triple is to read: large numbers count, and long decimals count more."""

    def size(x: np.ndarray) -> np.ndarray:
        decimals = sum(x.round(places) != x for places in range(3))
        return np.nan_to_num(np.log1p(np.abs(x)), nan=50, posinf=50) + 0.1 * (x.real < 0) + 100 * decimals

    return sum(size(leaf.reshape(len(leaf), -1) + 0.0).sum(1) for leaf in triples)  # type: ignore[return-value]


def _shrink(triple: Triples, fails: Callable[[Triples], np.ndarray], nonnegative: list[int]) -> Triples:
    """Simplify a failing triple while it still fails: runs of entries at once, down to single ones."""
    for position in [*range(len(triple))] * 2:
        shape = triple[position].shape[1:]
        numbers = np.arange(triple[position].size)
        for run in sorted({max(len(numbers) >> halvings, 1) for halvings in range(32)}, reverse=True):
            for _ in range(64):
                now = triple[position].ravel()
                whole_numbers = [0, 1, 2] if position in nonnegative else [0, 1, 2, -1]
                simple = [*whole_numbers, *(np.round(now + 0.0, digits) for digits in range(3))]
                options = np.array([np.broadcast_to(value, now.shape) for value in simple]).astype(now.dtype)
                runs = numbers // run == np.unique(numbers // run)[: _TRIPLES // len(simple), None]
                changed = np.where(runs[:, None], options, now).reshape(-1, *shape)
                tried = [
                    changed if i == position else x.repeat(len(changed), 0) for i, x in enumerate(triple)
                ]
                sizes = np.where(fails(tried), _size(tried), np.inf)
                if sizes.min() >= _size(triple)[0] - 1e-9:
                    break
                triple = [x[[sizes.argmin()]] for x in tried]
    return triple


class _Written(NamedTuple):
    """A leaf that prints in few characters."""

    value: Any

    def __repr__(self) -> str:
        if isinstance(self.value, list):
            return repr([_Written(x) for x in self.value])
        return f"{self.value + 0:.8g}" if isinstance(self.value, float) else repr(self.value)
