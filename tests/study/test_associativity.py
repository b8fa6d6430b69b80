"""`check_associativity`, on operators whose answer is known."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from returnscan import workbook as wb
from returnscan.arrays.jax_versions import enable_x64
from returnscan.workbook.study import proof

X = np.random.default_rng(0).standard_normal(48)
MATRICES = X.reshape(-1, 2, 2)


def resetting(x, y):
    return jnp.where(y[1], y[0], x[0] + y[0]), x[1] | y[1]


def max_backup(x, y):
    return x[0] * y[0], jnp.maximum(x[1], x[0] * y[1])


def pooled_mean(x, y):
    return x[0] + y[0], (x[0] * x[1] + y[0] * y[1]) / (x[0] + y[0])


def best_with_its_row(x, y):
    return jax.tree.map(lambda a, b: jnp.where(x[0] >= y[0], a, b), x, y)


def fails_far_away(x, y):
    return x + y + jnp.maximum(x - 1e9, 0)


@pytest.mark.parametrize(
    ("combine", "elements", "verdict", "words"),
    [
        (jnp.matmul, MATRICES, "proved", "matrices of any size.$"),
        (lambda x, y: (y.mT @ x.mT).mT, MATRICES, "proved", "exact arithmetic.$"),
        (jnp.maximum, np.append(X, -np.inf), "proved", "about finite numbers"),
        (lambda x, y: (x[..., None] + y[:, None]).max(2), MATRICES, "proved", "SymPy"),
        (jnp.logaddexp, X, "proved", "SymPy"),
        (pooled_mean, (np.ones(48), X), "proved", "SymPy"),
        (resetting, (MATRICES, MATRICES > 1), "proved", "8 cases"),
        (max_backup, (np.full(48, 0.9), X), "proved", r"provided that `element\[0\]` ≥ 0\."),
        (best_with_its_row, (X, np.arange(48)), "tested", "not proved.*`ge`.*2,048 triples"),
        (fails_far_away, X, "tested", "not proved"),
        (lambda x, y: (x + y) / 2, np.ones(3), "tested", "not proved"),
    ],
)
def test_a_proof_or_else_a_test_that_says_so(combine, elements, verdict, words):
    found = wb.check_associativity(combine, elements)
    assert found and found.verdict == verdict and found.counter_example is None
    assert re.search(words, found.account)


@pytest.mark.parametrize(
    ("combine", "elements", "size"),
    [
        (jnp.subtract, [5, 9, 3], 1),
        (lambda x, y: x + 0.9 * y, np.outer(X, X), 1),
        (lambda x, y: (resetting(x, y)[0], y[1]), (X, X > 1), 2),
        (lambda x, y: x @ y.mT, MATRICES, 3),
        (max_backup, (X, X[::-1]), 2),
    ],
)
def test_a_counter_example_is_one_and_is_the_smallest(combine, elements, size):
    found = wb.check_associativity(combine, elements)
    assert not found and "Not associative" in found.account
    x, y, z = jax.tree.map(np.asarray, found.counter_example)
    left, right = jax.tree.leaves(combine(combine(x, y), z)), jax.tree.leaves(combine(x, combine(y, z)))
    assert any((a != b).any() for a, b in zip(left, right, strict=True))
    assert sum(np.abs(leaf + 0.0).sum() for leaf in jax.tree.leaves((x, y, z))) == size


def test_a_sign_is_assumed_only_if_combine_keeps_it():
    with enable_x64(), pytest.raises(proof.Unproved, match="signs"):
        proof.prove(lambda x, y: jnp.abs(x) + jnp.abs(y) - 1, np.ones(1), nonnegative=[0])


@pytest.mark.parametrize(
    "combine",
    [
        max_backup,
        lambda x, y: (x[0] * y[0], jnp.minimum(jnp.maximum(x[1], y[1]), y[0])),
        lambda x, y: (x[0] * y[0], x[0] * jnp.maximum(x[1], y[1])),
    ],
)
def test_no_proof_is_found_for_what_is_false(combine):
    for either_sign in ([], [0], [0, 1]):
        with enable_x64(), pytest.raises(proof.Unproved):
            proof.prove(combine, (np.ones(1), np.ones(1)), either_sign=either_sign)
    with enable_x64(), pytest.raises(proof.Unproved):
        proof.prove(lambda x, y: x @ y - y @ x, np.ones((1, 2, 2)))


def test_a_long_proof_is_given_up(monkeypatch):
    monkeypatch.setattr(proof, "_MOST_CALLS", 100_000)
    found = wb.check_associativity(lambda x, y: (y.mT @ x.mT).mT, np.resize(X, (2, 9, 9)))
    assert found.verdict == "tested" and "too long" in found.account


@pytest.mark.parametrize(
    ("combine", "elements", "message"),
    [
        (jnp.add, (X, X[1:]), "the same rows"),
        (jnp.add, X[:0], "at least one"),
        (jnp.dot, X, "combine must give what it takes"),
        (lambda x, y: x * np.nan, X, "NaN for every triple"),
    ],
)
def test_bad_input(combine, elements, message):
    with pytest.raises(ValueError, match=message):
        wb.check_associativity(combine, elements)
