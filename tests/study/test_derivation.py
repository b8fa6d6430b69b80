"""Derived operators, run from their source on other rows than they were derived on, against plain loops."""

import random
import re

import jax
import numpy as np
import pytest

from returnscan.arrays.jax_versions import enable_x64
from returnscan.workbook import recurrence
from returnscan.workbook.context import places
from returnscan.workbook.study import account, associativity, document

pytestmark = pytest.mark.standard_promotion

EXAMPLES = places.shipped() / "data" / "recurrences"
# x and z have either sign, u lies between 0 and 1, and d and e are flags.
ROWS = """
def example(length, envs=3, seed=0):
    random = np.random.default_rng(seed)
    x, z = random.standard_normal((2, length, envs))
    u, d, e = random.random((3, length, envs))
    return random.standard_normal(envs), (x, z, u, d < 0.2, e < 0.5)
"""


def one_line(expression, reverse=False):
    return f"""reverse, G, T = {reverse}, 0.9, 0.7
def step(y, row):
    x, z, u, d, e = row
    y = {expression}
    return y, y
{ROWS}"""


def by_hand(step, carry, rows, reverse):
    """The loop in Python, with no tracing."""
    count, outputs = len(jax.tree.leaves(rows)[0]), {}
    for t in reversed(range(count)) if reverse else range(count):
        carry, outputs[t] = step(carry, jax.tree.map(lambda x, t=t: x[t], rows))
    return carry, jax.tree.map(lambda *column: np.stack(column), *(outputs[t] for t in range(count)))


def assert_is_its_loop(mine, *example, method="associative"):
    """Runs the source as a file of its own would be run, and proves each of its operators."""
    names = {}
    exec(f"{mine.source}\n{mine.derived_source}", names)
    with enable_x64():
        init, rows = names["example"](*example)
        got = jax.jit(lambda *given: names["derived_scan"](*given, method))(init, rows)
        want = by_hand(names["step"], init, jax.tree.map(jax.numpy.asarray, rows), mine.reverse)
        proofs = [associativity.examine(*one) for one in mine.operators(mine.lengths[-1])]
    jax.tree.map(lambda x, y: np.testing.assert_allclose(x, y, 1e-10, 1e-10), got, want)
    assert {one.associativity.verdict for one in proofs} == {"proved"}
    return document.markdown(account.elements(mine) + account.operator(mine) + account.proof(mine, proofs))


def families(mine):
    return [" ".join([stage.family.kind, *stage.family.entries]) for stage in mine.stages if stage.family]


@pytest.mark.parametrize(
    ("name", "family", "formula"),
    [
        ("reach_avoid", "clipped a b low high", r"{a}_{t} &= \gamma"),
        ("clipped_gae", "clipped a b low high", r"{a}_{t} &= \gamma \cdot \lambda"),
        ("soft_stopping", "soft shift floor", r"f_t(y) &= \tau \cdot"),
        ("log_weights", "soft shift floor", r"\mathrm{log\_ratio} + \log{\left(\gamma \right)}"),
        ("successor_features", "matrix A b", r"b_t &= \phi"),
        ("level_and_trend", "matrix A b", r"\beta \cdot \mathrm{reward}"),
    ],
)
def test_the_examples(name, family, formula):
    mine = recurrence.load(EXAMPLES / f"{name}.py")
    assert families(mine) == [family]
    other_batch = [5] if "envs" in mine.source else []
    assert formula in assert_is_its_loop(mine, 70, *other_batch, method="chunked")


@pytest.mark.parametrize(
    ("expression", "family", "assumptions"),
    [
        ("jnp.maximum(x, y)", "clipped low", []),
        ("jax.nn.relu(y + x)", "clipped b low", []),
        ("jnp.where(d, x, jnp.minimum(x, G * y))", "clipped a high", ["G >= 0"]),
        ("x + u * jnp.maximum(y, z)", "clipped a b low", ["u >= 0"]),
        ("jax.lax.clamp(z, u * y + x, x)", "clipped a b low high", ["u >= 0"]),
        ("jnp.maximum(z, y + u * (x - y))", "clipped a b low", ["1 - u >= 0"]),
        ("x - jnp.minimum(-G * y, z)", "clipped a b low", ["G >= 0"]),
        ("jnp.maximum(y + x, y + z)", "affine b", []),
        ("jnp.where(e, jnp.maximum(y, x), y)", "clipped low", []),
        (
            "jnp.where(e, jnp.maximum(y, x), G * y)",
            "clipped a low",
            ["jnp.where(e, 1, G) >= 0"],
        ),
        ("jnp.maximum(x, -G * y)", "median a p q", []),
        ("z * jnp.maximum(x, z * y)", "clipped a low high", ["z**2 >= 0"]),
        ("jnp.clip(z * y + x, -1, u)", "median a b p q", []),
        ("y - jnp.minimum(y, u) + x", "clipped b low", []),
        ("y + jax.nn.relu(x - y)", "clipped low", []),
        (
            "jnp.maximum(x + (1 - e) * y, jnp.where(d, z, -jnp.inf))",
            "clipped a b low",
            ["1 - jnp.asarray(e, int) >= 0"],
        ),
        (
            "-u * e * jnp.minimum(y, jnp.where(d, z, jnp.inf))",
            "median a p q",
            ["u*jnp.asarray(e, float) >= 0"],
        ),
        ("jnp.logaddexp(x, y)", "soft floor", []),
        ("0.3 * jnp.logaddexp(x / 0.3, (y + z) / 0.3)", "soft shift floor", []),
        ("jax.nn.softplus(y + x) - z", "soft shift floor", []),
        ("-jnp.logaddexp(-T * y, -T * x) / T", "soft floor", []),
        ("jnp.where(e, T * jnp.logaddexp(y / T, x), y + z)", "soft shift floor", ["T >= 0"]),
        ("jnp.logaddexp(jnp.logaddexp(y + x, u), y + z)", "soft shift floor", []),
        ("x + jnp.where(d.any(), 0, G * y - 0.1 * y.mean())", "matrix A b", []),
        ("x + u * jnp.roll(y, 1)", "matrix A b", []),
        ("x + G * y[jnp.argsort(u)]", "matrix A b", []),
    ],
)
def test_a_step_gets_the_smallest_family_that_holds_it(written, expression, family, assumptions):
    mine = recurrence.load(written(one_line(expression, reverse=len(expression) % 2 == 0)))
    assert (families(mine), list(mine.stages[0].assumptions)) == ([family], assumptions)
    assert all(line in mine.derived_source for line in assumptions)
    assert_is_its_loop(mine, 7, 3, 1)


def random_step(choose, soft):
    bounds = ["jnp.maximum({}, %s)", "jnp.minimum(%s, {})", "jnp.clip({}, %s, z)", "%s * ({})", "-({})"]
    layers = ["T * jnp.logaddexp(({}) / T, %s)", "T * jnp.logaddexp(%s / T, ({}) / T)"] if soft else bounds
    common = [
        "({}) + %s",
        "({}) - %s",
        "jnp.where(d, %s, {})",
        "jnp.where(e, {}, %s)",
        "jnp.where(x > 1, y, {})",
    ]
    expression = "y"
    for layer in [*choose.choices(layers + common, k=2), layers[0], *choose.choices(layers + common, k=2)]:
        expression = layer.replace("%s", choose.choice(["x", "z", "u", "G", "-0.5", "(1 - d)"])).format(
            expression
        )
    return expression


@pytest.mark.parametrize("seed", range(10))
def test_a_random_step(written, seed):
    expression = random_step(random.Random(seed), soft=seed % 4 == 0)
    assert_is_its_loop(recurrence.load(written(one_line(expression, seed % 2 == 1)), [200]), 8, 2, 1)


@pytest.mark.parametrize(
    "term",
    [
        "jnp.minimum(1, jnp.exp(x)) * jnp.tanh(z) / (1 + u**2) + (x > z) + jnp.round(z) * (d | ~e)",
        "jax.nn.softmax(x) @ W + jax.nn.sigmoid(z)[::-1] + jnp.cumsum(u) + jnp.arange(3) // 2",
        "jnp.stack([x, z]).T.max(1) + x[jnp.argmax(u)] + jnp.concatenate([x[1:], z[:1]]) + W[0].sum() * W[1]",
        "jnp.take_along_axis(jnp.outer(x, z), d.astype(int)[:, None], 1)[:, 0] + jnp.asarray(W)[1 * e, 1]",
        "jax.lax.switch(e.sum(), [lambda: x, lambda: z * u, lambda: -z]) + make(0.25)(x) + config['k'] * u",
    ],
)
def test_what_is_done_to_the_row_is_written_out(written, term):
    helpers = (
        "W, config = np.sin(np.arange(9.0)).reshape(3, 3), {'k': 0.3}\ndef make(k): return lambda v: k * v\n"
    )
    assert_is_its_loop(recurrence.load(written(helpers + one_line(f"jnp.maximum(G * y, {term})"))), 4, 3, 1)


def test_stages_of_every_kind_in_one_carry(written):
    source = """
from typing import NamedTuple
class Carry(NamedTuple):
    best: jax.Array; count: int; alive: bool; scale: float; pair: tuple; last: float
def combine_best(): raise AssertionError
def step(c, row):
    x, z, u, d, e = row
    p, q = c.pair
    best = jnp.maximum(c.best * c.scale, x + c.last + p * c.alive)
    count = jnp.minimum(jnp.where(d[0], 0, c.count + 1), 4)
    return Carry(best, count, (c.alive & ~d[1]) | e[2], c.scale, (q + z, 0.5 * p - c.count), u[0]), best * q
"""
    source += ROWS.replace(
        "random.standard_normal(envs),", "Carry(np.ones(3), 0, True, 0.8, (x[0], z[0]), 0),"
    )
    mine = recurrence.load(written(source))
    assert sorted(families(mine)) == ["clipped a low", "clipped b high", "clipped low high", "matrix A b"]
    assert "This is the scan for `count`" in assert_is_its_loop(mine, 12, 3, 1, method="serial")


@pytest.mark.parametrize(
    ("expression", "axes"),
    [("y @ M", (0, 1)), ("jnp.einsum('ij,bjk->bik', M, y)", (0, 2)), ("y[:, ::-1] + y.sum(0)", (2,))],
)
def test_a_matrix_spans_only_the_axes_that_are_mixed(written, expression, axes):
    source = f"""M = np.array([[0.5, 0.1], [-0.2, 0.3]])
def step(y, x): return x + 0.3 * ({expression}), y
def example(length): return np.ones((5, 2, 2)), np.sin(np.arange(length * 20)).reshape(length, 5, 2, 2)
"""
    mine = recurrence.load(written(source))
    assert mine.stages[0].unmixed_axes == axes
    assert_is_its_loop(mine, 5)


def test_axes_that_only_a_flag_would_mix_count_as_mixed(written):
    mine = recurrence.load(written(one_line("x + G * jnp.where(u.max() > 2, y[::-1], y)")))
    assert mine.stages[0].unmixed_axes == ()


def test_whole_numbers_stay_exact(written):
    source = "def step(c, x): return (c[1], c[0] + c[1] + x), c[0]\n"
    mine = recurrence.load(written(source + "def example(length): return (0, 1), np.zeros(length, int)"))
    assert mine.scan(*mine.example(45), "chunked")[1][-1] == 701_408_733


def test_a_late_negative_factor_gives_the_operator_for_either_sign(written):
    source = one_line("jnp.maximum(x, u * y)").replace(
        "    return random.st", "    u[99:100] = -1\n    return random.st"
    )
    assert families(recurrence.load(written(source), [50])) == ["clipped a low"]
    assert families(recurrence.load(written(source), [50, 100])) == ["median a p q"]


@pytest.mark.parametrize(
    ("expression", "operation", "example", "remedy"),
    [
        ("jnp.tanh(y + x)", "tanh", "gae", None),
        ("jnp.tanh(y @ np.eye(3))", "tanh", "successor_features", None),
        ("jnp.maximum(y, G * y + x)", "max", "reach_avoid", None),
        ("y + u * (jnp.maximum(y, x) - y)", "add", "reach_avoid", None),
        (
            "e * jnp.maximum(y, x) + (1 - e) * y",
            "add",
            "reach_avoid",
            "jnp.maximum(y, jnp.where(e, x, -jnp.inf))",
        ),
        ("jnp.logaddexp(x, G * y)", "logaddexp", "soft_stopping", None),
        ("u * jnp.logaddexp(x, y / u)", "logaddexp", "soft_stopping", None),
        ("jnp.maximum(jnp.logaddexp(x, y), z)", "max", "soft_stopping", None),
        (
            "jnp.logaddexp(x, (1 - d) * y)",
            "logaddexp",
            "soft_stopping",
            "jnp.logaddexp(x, jnp.where(d, 0, y))",
        ),
        ("jnp.where(y > x, y, x)", "gt", "reach_avoid", "jnp.maximum(y, x)"),
        ("jnp.log(jnp.exp(y) + jnp.exp(x))", "exp", "soft_stopping", "jnp.logaddexp(y, x)"),
        ("jnp.stack([y, x]).max(0)", "reduce_max", "reach_avoid", "jnp.maximum(y, x)"),
    ],
)
def test_a_step_in_no_family_is_refused(written, expression, operation, example, remedy):
    with pytest.raises(
        ValueError, match=rf"^mine.py: `{operation}` on line 5 of mine.py takes `y` out"
    ) as raised:
        recurrence.load(written(one_line(expression)))
    assert f"data/recurrences/{example}.py" in str(raised.value) and (EXAMPLES / f"{example}.py").exists()
    if remedy:
        assert re.findall(r"jnp\.\w+(?=\()", remedy)[-1] in str(raised.value)
        assert_is_its_loop(recurrence.load(written(one_line(remedy))), 4)


def test_an_operation_with_no_source_can_be_moved_into_the_rows(written):
    with pytest.raises(ValueError, match=r"`sort` on line 5 .* before the loop"):
        recurrence.load(written(one_line("jnp.maximum(y, jnp.sort(x))")))
    assert_is_its_loop(
        recurrence.load(written(one_line("jnp.maximum(y, x)").replace("(x, z,", "(np.sort(x), z,"))), 4
    )


def test_a_length_is_left_out_if_its_matrices_would_fill_the_memory(written):
    path = written(one_line("x + y[::-1]").replace("envs=3", "envs=128"))
    mine = recurrence.load(path, [1024, 1025])
    assert (mine.lengths, mine.too_long) == ((1024,), (1025,))
    with pytest.raises(ValueError, match=r"16,384 numbers for each row.*smaller carry"):
        recurrence.load(path, [1025])
    assert recurrence.load(written(one_line("x + y[::-1]")), [1025]).lengths == (1025,)


def standalone(mine, *edit):
    names = {}
    exec(f"{mine.source}\n{mine.derived_source}".replace(*edit or ("", "")), names)
    return names


@pytest.mark.parametrize(
    "expression", ["jnp.maximum(y, x - x.mean())", "jnp.maximum(y, x / len(x))", "jnp.maximum(y, x[-1])"]
)
def test_source_that_holds_a_shape_refuses_another(written, expression):
    mine = recurrence.load(written(one_line(expression)))
    names = standalone(mine)
    with pytest.raises(ValueError, match=r"shapes \[\(3,\), .* Study the loop again .* jax.vmap"):
        names["derived_scan"](*names["example"](4, 5))
    init, rows = jax.tree.map(lambda *xs: np.stack(xs), *(names["example"](4, 3, seed) for seed in (0, 1)))
    want = jax.vmap(mine.loop)(init, rows)[1]
    np.testing.assert_allclose(jax.vmap(names["derived_scan"])(init, rows)[1], want, 1e-5)
    assert_is_its_loop(recurrence.load(written(one_line(expression).replace("envs=3", "envs=5"))), 4)


def test_a_matrix_refuses_a_carry_without_its_batch_axis(written):
    source = "def step(y, x): return x + jnp.flip(y, -1) / 2, y\n"
    mine = recurrence.load(written(source + "def example(n): return np.ones((4, 2)), np.ones((n, 4, 2))"))
    with pytest.raises(ValueError, match="numbers of axes"):
        mine.scan(np.ones(2), np.ones((5, 2)))


def test_whole_floats_stay_floats_and_named_integers_keep_their_names(written):
    source = "CAP, AXIS, POWER = 2, 0, 2\n" + one_line(
        "jnp.minimum(y + jnp.where(d, 1e5, 0.0) ** POWER * 1e-10 + (100_000 * e * 1.0) ** 2 * 1e-10, CAP + "
        "u[AXIS])"
    )
    names = standalone(recurrence.load(written(source)), "CAP, AXIS, POWER = 2,", "CAP, AXIS, POWER = 50,")
    init, rows = names["example"](30)
    want = jax.lax.scan(names["step"], init, rows)[1]
    assert want.max() > 10
    np.testing.assert_allclose(names["derived_scan"](init, rows)[1], want, 1e-4)


def test_absent_bounds_survive_a_product_that_underflows_and_give_gamma_its_gradient(written):
    mine = recurrence.load(written(one_line("x + G * jnp.maximum(y, jnp.where(u > 2, z, -jnp.inf))")))
    names, (init, rows) = standalone(mine), mine.example(300)

    def total(gamma, scan):
        names["G"] = gamma
        return scan(lambda carry, row: names["step"](carry, row))[1].sum()

    got = jax.value_and_grad(total)(
        0.25, lambda step: names["derived_scan"](init, rows, "chunked", step=step)
    )
    want = jax.value_and_grad(total)(0.25, lambda step: jax.lax.scan(step, init, rows))
    np.testing.assert_allclose(got, want, 1e-4)


def test_a_carry_of_minus_infinity_stays_so_until_its_first_bound(written):
    mine = recurrence.load(written(one_line("jnp.where(d, jnp.maximum(x, G * y), y)")))
    _, rows = mine.example(70)
    want = mine.loop(np.full(3, -np.inf), rows)[1]
    assert np.isinf(want).any()
    np.testing.assert_allclose(mine.scan(np.full(3, -np.inf), rows, "chunked")[1], want, 1e-5)


@pytest.mark.parametrize(
    ("step", "start", "words"),
    [
        ("jnp.minimum(2 * y, 64)", 1, "overflow"),
        ("jnp.where(x, jnp.maximum(y, 0), y - 1)", -2 * 10**9, "stand in"),
    ],
)
def test_integers_that_no_operator_would_hold_can_be_floats(written, step, start, words):
    source = f"def step(y, x): return {step}, y\ndef example(n): return {start}%s, np.arange(n) > 4"
    with pytest.raises(ValueError, match=f"{words}.* as a float"):
        recurrence.load(written(source % ""))
    assert_is_its_loop(recurrence.load(written(source % ".0")), 70, method="chunked")


@pytest.mark.parametrize(
    ("term", "formula"),
    [
        ("jnp.abs(x[:, None] - x[None, :]).sum(0)", r"x\left[:, \mathrm{None}\right]"),
        ("x - x.astype(int)", r"x - \mathrm{int}\left(x\right)"),
        ("jnp.outer(x, z).sum(0) - jnp.outer(x, z).sum(1)", ", [1]"),
        ("(x + z) @ jnp.outer(x, z)", r"\left(x + z\right) \,@"),
        ("jnp.einsum('i,ji->j', x, jnp.outer(x, z))", r"\mathrm{einsum}"),
        ("x * jnp.array([1.0, 2, 3]) - x * jnp.array([3.0, 2, 1])", "[3.0, 2.0, 1.0]"),
    ],
)
def test_a_formula_keeps_what_tells_its_terms_apart(written, term, formula):
    mine = recurrence.load(written(one_line(f"jnp.maximum(y, {term})")))
    assert formula in document.markdown(account.elements(mine))
