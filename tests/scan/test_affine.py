"""`affine_scan` against `jax.lax.scan`: loops as people write them, generated ones, and impostors."""

import inspect
import operator
import random
from typing import NamedTuple

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from problems import assert_close, assert_same_tree
from returnscan import METHODS, affine_scan
from returnscan.arrays.jax_versions import enable_x64

pytestmark = pytest.mark.standard_promotion  # pasted loops write `1 - done`; one test below is strict

T, B, A = 70, 3, 4
RNG = np.random.default_rng(0)
R, V = RNG.standard_normal((2, T, B), np.float32)
Q, DONE = RNG.standard_normal((T, B, A), np.float32), RNG.random((T, B)) < 0.15
ACTION, ZEROS = RNG.integers(A, size=T), np.zeros(B, np.float32)


class Transition(NamedTuple):
    done: jax.Array
    value: jax.Array
    reward: jax.Array


def gae(carry, transition):
    advantage, next_value = carry
    delta = transition.reward + 0.99 * next_value * (1 - transition.done) - transition.value
    advantage = delta + 0.99 * 0.95 * (1 - transition.done) * advantage
    return (advantage, transition.value), (advantage, advantage + transition.value)


def q_lambda(carry, row):
    (returns, next_q), (reward, q, done) = carry, row
    returns = reward + 0.99 * (1 - done) * next_q + 0.99 * 0.65 * (returns - next_q)
    returns = (1 - done) * returns + done * reward
    return (returns, q.max(-1)), returns


def welford(carry, x):
    count, mean, squares = carry["count"] + 1, carry["mean"], carry["squares"]
    delta = x - mean
    mean = mean + delta / count
    squares = squares + delta * (x - mean)
    return {"squares": squares, "mean": mean, "count": count}, squares / count


def constants_carried(carry, reward):
    total, gamma, key, weights = carry
    return (reward + gamma * total, gamma, key, weights), jnp.tanh(weights @ total) + jax.random.normal(key)


def episode_statistics(carry, row):
    (total, length, alive, discount), (reward, done) = carry, row
    total, length = total + discount * reward, length + 1
    carry = (total * ~done, jnp.where(done, 0, length), alive & ~done, jnp.where(done, 1.0, discount * 0.9))
    return carry, (total, length, alive)


def tree_backup(returns, row):
    reward, q, action = row
    returns = reward + 0.9 * jnp.dot(jax.nn.softmax(q), q.at[action].set(returns))
    return returns, returns


def expected_over_actions(returns, row):
    reward, q, action = row
    backed_up = jnp.where(jnp.arange(A) == action, returns[:, None], q)
    return reward + 0.9 * backed_up.mean(-1), returns


def branching(total, row):
    reward, done = row
    return (lax.cond(done, lambda: reward, lambda: reward + 0.9 * total),) * 2


def switching(total, row):
    reward, action = row
    return (
        lax.switch(action, [lambda y: y, lambda y: -y / 2, lambda y: reward, lambda y: y + 1], total),
    ) * 2


def packed(carry, reward):
    fast, slow = carry
    return jnp.stack([0.5 * fast + reward, 0.9 * slow - reward]), carry


LOOPS = {
    "GAE": (gae, (ZEROS, V[0]), Transition(DONE, V, R)),
    "jitted GAE": (jax.jit(jax.checkpoint(gae)), (ZEROS, V[0]), Transition(DONE.astype("f"), V, R)),
    "Q(lambda)": (q_lambda, (V[0], V[1]), (R, Q, DONE)),
    "Welford": (welford, {"count": 0, "mean": ZEROS, "squares": ZEROS}, R),
    "constants": (constants_carried, (ZEROS, 0.9, jax.random.key(0), Q[0].T), R),
    "statistics": (episode_statistics, (0.0, 0, True, 1.0), (R[:, 0], DONE[:, 0])),
    "tree backup": (tree_backup, 1.0, (R[:, 0], Q[:, 0], ACTION)),
    "expectation": (expected_over_actions, V[0], (R, Q, ACTION)),
    "accumulating trace": (lambda e, s: ((0.8 * e).at[s].add(1), e), np.ones(A, "f"), ACTION),
    "replacing trace": (lambda e, s: ((0.8 * e).at[s].set(1), e), np.zeros(A, "f"), ACTION),
    "cond": (branching, 2.0, (R[:, 0], DONE[:, 0])),
    "switch": (switching, 2.0, (R[:, 0], ACTION)),
    "16-bit trace": (lambda e, s: (e.at[s].add(1).at[s - 1].set(0), e), jnp.zeros(A, jnp.bfloat16), ACTION),
    "fading one entry": (lambda e, s: ((e + 1).at[s].multiply(0.5), e), np.ones(A, "f"), ACTION),
    "einsum": (lambda y, q: (jnp.einsum("ab,a->b", q.T * y, jnp.tanh(q[0]) / 9) + 1, y), V[0], Q),
    "a bonus for one action": (lambda y, x: (x[0].at[x[1]].add(y).mean(), y), 1.0, (Q[:, 0], ACTION)),
    "two in one array": (packed, np.ones(2, "f"), R[:, 0]),
    "there and back": (lambda y, x: ((0.5 * y.T + x.T).T, y), Q[0], Q),
    "an integer 0 to start": (lambda y, x: (x + 0.9 * y, None), 0, R[:, 0]),
    "a delay line": (lambda c, x: ((x, c[0], c[1]), c[2]), (1.0, 2.0, 3.0), R[:, 0]),
    "no carry": (lambda _, x: [None, 2 * x], None, R),
    "complex": (lambda y, x: ((0.6 + 0.7j) * y + x.astype("F"), y.imag), np.complex64(1j), R[:, 0]),
    "no rows": (welford, {"count": 1, "mean": V[0], "squares": V[1]}, R[:0]),
    "one row": (gae, (V[1], V[0]), Transition(DONE[:1], V[:1], R[:1])),
}


@pytest.mark.parametrize("name", LOOPS)
def test_a_pasted_loop(name):
    (step, init, xs), reverse = LOOPS[name], list(LOOPS).index(name) % 2 == 0

    def run(scan):
        return jax.jit(lambda xs: scan(step, init, xs, reverse=reverse))(xs)

    assert_same_tree(run(affine_scan), run(lax.scan))


def generated(seed):
    """A body in which each leaf, in a shuffled order, is affine in itself and anything in earlier ones."""

    def step(carry, row):
        choose, (x, z, flag) = random.Random(seed).choice, row  # the same choices on every trace

        def known(earlier):
            bend = choose(
                [jnp.tanh, jnp.sin, lambda v: jnp.clip(v, -1, 1), lambda v: jax.nn.sigmoid(v.max())]
            )
            return bend(choose([x, z, *earlier]) * choose([x, z, *earlier]))

        def affine(y, earlier, depth):
            if depth == 0:
                return y
            first, k = affine(y, earlier, depth - 1), known(earlier)
            return choose(
                [
                    lambda: choose([operator.add, operator.sub, operator.mul])(
                        *choose([(first, k), (k, first)])
                    ),
                    lambda: -first / (2 + k),
                    lambda: (first + affine(y, earlier, depth - 1)) / 2,
                    lambda: jnp.where(flag, k, first),
                    lambda: jnp.where(k > 0, first, affine(y, earlier, depth - 1)),
                    lambda: lax.cond(flag[0], lambda: first * k, lambda: x),
                    lambda: jax.jit(lambda v: v[::-1][None] * 0.9)(first)[0, ::-1],
                ]
            )()

        new, earlier = list(carry), []
        for leaf in random.Random(seed).sample(range(3), 3):
            new[leaf] = 0.9 * affine(carry[leaf], earlier, choose([1, 2, 3]))
            earlier += [carry[leaf], new[leaf]]
        return new, known(earlier)

    return step


@pytest.mark.parametrize("seed", range(6))
def test_a_generated_body_and_its_gradient(seed):
    step, method, reverse = generated(seed), ("auto", "serial", "auto", "chunked")[seed % 4], seed % 3 == 0

    def run(scan, **options):
        def loss(init, x, z):
            carry, ys = scan(step, init, (x, z, DONE), reverse=reverse, **options)
            return (ys * ys).sum() + sum(carry).sum(), (carry, ys)

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))(list(Q[0].T[:3]), R, V)

    assert_same_tree(run(affine_scan, method=method), run(lax.scan), 1e-4)


@pytest.mark.parametrize("method", METHODS)
def test_every_method_keeps_integers_exact_and_a_nan_behind_its_where(method):
    def step(carry, row):
        (total, hashed), (reward, done) = carry, row
        carry = reward + 0.9 * jnp.where(done, 0, total), hashed * 1103515245 + 12345
        return carry, carry

    rows = (np.where(np.arange(T) == 30, np.nan, R[:, 0]), np.arange(T) % 20 == 0)
    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        got = jax.jit(lambda rows: affine_scan(step, (jnp.inf, 1), rows, method=method))(rows)
    assert_same_tree(got, lax.scan(step, (jnp.inf, 1), rows))
    assert np.flatnonzero(np.isnan(got[1][0])).tolist() == list(range(30, 40))


@pytest.mark.parametrize("name", ["Welford", "statistics", "tree backup", "replacing trace", "switch"])
def test_it_promotes_nothing_itself(name):
    step, init, xs = LOOPS[name]

    def lenient(carry, row):
        with jax.numpy_dtype_promotion("standard"):
            return step(carry, row)

    with jax.numpy_dtype_promotion("strict"), jax.numpy_rank_promotion("raise"):
        got = jax.eval_shape(lambda: affine_scan(lenient, init, xs))
    want = jax.eval_shape(lambda: lax.scan(step, init, xs))
    assert [(x.shape, x.dtype) for x in jax.tree.leaves(got)] == [
        (x.shape, x.dtype) for x in jax.tree.leaves(want)
    ]


def test_vmap_and_second_derivatives_in_a_captured_variable():
    def curvature(scan):
        def total(gamma):
            return scan(lambda y, x: (x + gamma * y, y), ZEROS, R, reverse=True)[1].sum()

        return jax.jit(jax.vmap(jax.grad(jax.grad(total))))(jnp.array([0.0, 0.5, 0.9]))

    assert_same_tree(curvature(affine_scan), curvature(lax.scan))


@pytest.mark.parametrize(
    "update",
    [
        lambda y, x: lax.stop_gradient(x + 0.9 * y),
        lambda y, x: x + 0.3 * y + jnp.sin(x) * lax.stop_gradient(0.5 * y[::-1])[::-1],
        jax.vmap(lambda y, x: lax.cond(x > 1, lambda: x, lambda: x + 0.9 * y)),  # which stops gradients
    ],
)
def test_a_stopped_gradient_is_the_loops(update):
    def run(scan):
        def loss(init, xs):
            last, ys = scan(lambda y, x: (update(y, x), y * x), init, xs)
            return last.sum() + ys.sum()

        return jax.jit(jax.value_and_grad(loss, (0, 1)))(V[0], R)

    assert_same_tree(run(affine_scan), run(lax.scan))


def test_an_untaken_branch_gives_no_gradient():
    def step(y, x):
        return lax.cond(x > 0, lambda: y * jnp.sqrt(x), lambda: y), None

    gradient = jax.jit(jax.grad(lambda x: affine_scan(step, 1.0, x)[0]))(jnp.array([4.0, -1.0, 9.0]))
    assert_close(gradient, np.array([3 / 4, 0, 2 / 6]))


def test_a_narrow_carry_is_computed_in_float32_and_a_wide_one_in_float64():
    def average(y, x):
        return y + (x - y) / 1024, None

    last, _ = affine_scan(average, jnp.bfloat16(0), jnp.ones(1024, jnp.bfloat16))
    assert last.dtype == jnp.bfloat16 and float(last) == pytest.approx(1 - np.exp(-1), rel=0.01)
    with enable_x64():
        last, _ = affine_scan(average, 0.0, np.ones(1024))
        assert float(last) == pytest.approx(1 - (1023 / 1024) ** 1024, rel=1e-12)


def test_an_infinite_factor_gives_infinity():
    assert affine_scan(lambda y, x: (y * x, None), 2.0, jnp.array([1, jnp.inf, 3]))[0] == np.inf


def test_no_loop_is_left_and_the_batch_may_be_symbolic():
    def advantages(rewards, last):
        rows = Transition(rewards > 1, 2 * rewards, rewards)
        return affine_scan(gae, (0 * last, last), rows, reverse=True, method="associative")[1]

    shapes = jax.export.symbolic_args_specs((R[:8], V[0]), ("_, b", "b"))
    exported = jax.export.export(jax.jit(advantages))(*shapes)
    assert "while" not in exported.mlir_module()
    want = lax.scan(gae, (ZEROS, V[0]), Transition(R[:8] > 1, 2 * R[:8], R[:8]), reverse=True)[1]
    assert_same_tree(exported.call(R[:8], V[0]), want)


def test_inside_shard_map():
    def step(y, x):
        return jnp.where(x > 1, 0, 0.9 * y) + lax.pmean(x, "batch"), y

    def split(scan):
        mesh = jax.make_mesh((1,), ("batch",), (jax.sharding.AxisType.Auto,))
        specs = {"in_specs": jax.P(None, "batch"), "out_specs": jax.P(None, "batch")}
        return jax.jit(jax.shard_map(lambda x: scan(step, x[0], x)[1], mesh=mesh, **specs))(R)

    assert_same_tree(split(affine_scan), split(lax.scan))


@jax.custom_vjp
def clip_gradient(y):
    return y


clip_gradient.defvjp(lambda y: (y, None), lambda _, g: (jnp.clip(g, -1, 1),))

IMPOSTORS = [
    ("max", lambda y, x: jnp.maximum(x, 0.9 * y)),
    ("max", lambda y, x: jnp.clip(x + y, -1e30, 1e30)),
    ("relu", lambda y, x: jax.nn.relu(y + 1e6) + x),
    ("mul", lambda y, x: y + 1e-30 * y * y),
    ("div", lambda y, x: x / y),
    ("integer_pow", lambda y, x: y**2),
    ("gt", lambda y, x: jnp.where(y > 1e30, 0, y + x)),
    ("ne", lambda y, x: jnp.where(jnp.isnan(y), 0, y + x)),
    ("gt", lambda y, x: lax.cond(x[0] > y[0], lambda: y, lambda: y + x)),
    ("tanh", lambda y, x: lax.cond(x[0] > 1e30, lambda: jnp.tanh(y), lambda: y)),
    ("convert_element_type", lambda y, x: y.astype(int) + x),
    ("convert_element_type", lambda y, x: y.astype(jnp.bfloat16) + x),
    ("clip_gradient", lambda y, x: x + clip_gradient(y)),
    ("dot_general", lambda y, x: x + np.ones((B, B), "f") @ y),
    ("dot_general", lambda y, x: y * jnp.dot(y, x)),
    ("reduce_sum", lambda y, x: x + y - y.mean()),
    ("concatenate", lambda y, x: x + jnp.roll(y, 1)),
    ("rev", lambda y, x: x + y[::-1]),
    ("add", lambda y, x: y + y[0]),
    ("cumsum", lambda y, x: x + jnp.cumsum(y)),
    ("scatter-add", lambda y, x: y.at[0].add(y[1])),
    ("while", lambda y, x: lax.while_loop(lambda v: v[0] < 1, lambda v: v + 1, y)),
    ("debug_print", lambda y, x: jax.debug.print("{}", x) or y + x),
]


@pytest.mark.parametrize(("operation", "update"), IMPOSTORS)
def test_a_body_that_only_looks_affine_is_refused_at_its_line(operation, update):
    place = f"test_affine.py:{inspect.getsourcelines(update)[1]}:"
    for step in (lambda y, x: (update(y, x), y), jax.jit(lambda y, x: (update(y, x), y))):
        with pytest.raises(ValueError, match=f"`{operation}` at .*{place}.*segmented_scan"):
            affine_scan(step, ZEROS, R)


@pytest.mark.parametrize(
    ("step", "init", "xs", "error", "message"),
    [
        (lambda c, x: ((c[1], c[0] + x), x), (ZEROS, ZEROS), R, ValueError, r"carry\[0\] and carry\[1\]"),
        (lambda c, x: ({"n": c["n"] // 2}, x), {"n": 8}, R, ValueError, r"not affine.* in carry\['n'\]"),
        (lambda key, x: (jax.random.split(key)[0], x), jax.random.key(0), R, ValueError, "is a random key"),
        (lambda y, x: (y + x, y), 0.0, R, TypeError, "carry input and carry output"),
        (lambda y, x: y + x, ZEROS, R, TypeError, "must be a pair"),
        (lambda y, x: (y, y), ZEROS, (R, R[1:]), ValueError, "different leading axis"),
        (lambda y, x: (y, y), ZEROS, None, ValueError, "xs must hold an array"),
        (None, ZEROS, R, TypeError, "step must be a function"),
    ],
)
def test_bad_input(step, init, xs, error, message):
    with pytest.raises(error, match=message):
        affine_scan(step, init, xs)
