"""`affine_scan` gives the loop's answer or a ValueError, whatever parameters and types an operation has."""

import inspect
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.ad_checkpoint import checkpoint_name

from problems import assert_close, assert_same_tree
from returnscan import affine_scan
from returnscan.arrays.jax_versions import enable_x64
from returnscan.loops import traced_function

pytestmark = pytest.mark.standard_promotion

T = 9
RNG = np.random.default_rng(0)
R, FLAGS = RNG.uniform(-1, 1, (T, 3)).astype(np.float32), RNG.random((T, 3)) < 0.5
INDEX = np.array([0, 3, 0, -9, 1, 0, 0, 7, -1])


HAS_OUT_DTYPE = "out_dtype" in inspect.signature(lax.mul).parameters  # JAX 0.7.2 lacks it
NARROWING = "`mul`" if HAS_OUT_DTYPE else "`convert_element_type`"


def multiply(x, y, dtype):
    return lax.mul(x, y, out_dtype=dtype) if HAS_OUT_DTYPE else lax.mul(x, y).astype(dtype)


def run(scan, update, init, xs, **options):
    return jax.jit(lambda init, xs: scan(lambda y, x: (update(y, x),) * 2, init, xs, **options))(init, xs)


def assert_as_the_loop(update, init, xs, **options):
    assert_same_tree(
        run(affine_scan, update, init, xs, **options), run(lax.scan, update, init, xs, **options)
    )


@pytest.mark.parametrize(
    ("message", "update", "init"),
    [
        ("`scatter` .* applies a function", lambda y, r: (0.9 * y + r).at[0].apply(jnp.tanh), R[0]),
        (f"{NARROWING} .* not affine", lambda y, r: multiply(y, r, jnp.int32).astype("f") + r, R[0]),
        (f"{NARROWING} .* not affine", lambda y, r: multiply(y, r, jnp.bfloat16).astype("f"), R[0]),
        ("`dot_general` .* algorithm", lambda y, r: lax.dot(y[None], r[:1], precision="BF16_BF16_F32"), 1.0),
        ("`dot_general` .* not affine", lambda y, r: jnp.dot(jnp.stack([y, y]), r[:2] > 0), True),
        ("`convert_element_type`", lambda y, r: y.astype(jnp.float16).astype(y.dtype), jnp.bfloat16(1e6)),
        ("`convert_element_type`", lambda y, r: (y + 1).astype(jnp.int4).astype(y.dtype), np.int8(1)),
        ("carry is a random key", lambda y, r: jnp.where(r[0] > 0, jax.random.key(1), y), jax.random.key(0)),
    ],
)
def test_an_operation_whose_parameters_or_types_change_its_meaning_is_refused(message, update, init):
    with pytest.raises(ValueError, match=message):
        run(affine_scan, update, init, R)


@pytest.mark.parametrize("name", ["mul", "add", "rev", "scatter-add"])
def test_a_parameter_from_a_later_jax_is_refused(name, monkeypatch):
    def with_one_more(*fields):
        op = instruction(*fields)
        return op._replace(params={**op.params, "saturates": True}) if op.name == name else op

    def update(y, r):
        return (0.5 * y[::-1])[::-1].at[0].add(1) + r

    instruction = traced_function.Instruction
    monkeypatch.setattr(traced_function, "Instruction", with_one_more)
    with pytest.raises(ValueError, match=f"`{name}` .* unfamiliar parameter `saturates`"):
        run(affine_scan, update, R[0], R)


@pytest.mark.parametrize("options", [{"fill_value": 2.0}, {}, {"mode": "clip"}, {"mode": "wrap"}])
def test_an_index_out_of_range(options):
    assert_as_the_loop(lambda y, i: 1 + 0.5 * jnp.take(y[None], i, **options), 3.0, INDEX)


@pytest.mark.parametrize("kind", ["threefry2x32", "rbg", "unsafe_rbg"])
@pytest.mark.parametrize("is_nested", [False, True])
def test_random_numbers_are_the_loops(kind, is_nested):
    def noise(seed):
        return jax.random.normal(jax.random.key(seed, impl=kind))

    if is_nested:
        assert_as_the_loop(lambda y, seeds: 0.9 * y + lax.map(noise, seeds).sum(), 0.0, INDEX.reshape(3, 3))
    else:
        keys = jax.random.split(jax.random.key(0, impl=kind), T)
        assert_as_the_loop(lambda y, key: 0.9 * y + jax.random.normal(key), 0.0, keys)


def test_a_float32_carry_among_float64_times():
    with enable_x64():
        times = 1.7e9 + 3 * np.arange(4.0)
        rows = times[:-1], times[1:]
        _, elapsed = run(affine_scan, lambda y, t: (y + t[1] - t[0]).astype("f"), np.float32(0), rows)
    assert elapsed.dtype == jnp.float32 and elapsed.tolist() == [3, 6, 9]


@pytest.mark.parametrize(
    ("update", "init"),
    [
        (lambda y, r: y.at[0].subtract(0.1 * y[0]) + r[0], np.ones(1, "f")),
        (lambda y, r: y.at[np.zeros(255, int)].add(y * np.uint8(np.arange(255) < 2)) + 1, np.ones(1, "B")),
        (lambda y, r: y[None][:0].sum() + r[0], np.nan),
        (lambda y, r: jnp.einsum("i,i->i", y, r, precision=lax.DotAlgorithmPreset.DEFAULT) + 1, R[0]),
        (lambda y, r: jnp.einsum("i,i->i", y, r, precision="F32_F32_F32") + 1, R[0]),
        (lambda y, r: y + lax.ragged_dot(r[:, None], jnp.ones((2, 1, 2)), jnp.array([1, 2])).sum(), 0.0),
    ],
)
def test_rare_operations(update, init):
    assert_as_the_loop(update, init, R)


def test_a_carry_of_python_numbers_stays_weakly_typed():
    last, ys = affine_scan(lambda y, r: (0.5 * y + 1, r), 0.0, R)
    assert (last * jnp.bfloat16(1)).dtype == jnp.bfloat16 and not ys.weak_type


@jax.custom_vjp
def clip_gradient(x):
    return x


clip_gradient.defvjp(lambda x: (x, None), lambda _, g: (jnp.clip(g, -1, 1),))


def test_a_backward_pass_of_its_own_gets_each_rows_whole_gradient():
    def gradients(scan):
        def total(weight, rows):
            def step(carry, r):
                z = clip_gradient(r)
                y = carry[0] + 2 * clip_gradient(weight) + z
                seen = clip_gradient(y)
                return (y, 0.5 * carry[1] + seen + z), z + seen

            return sum(x.sum() for x in jax.tree.leaves(scan(step, (0.0, 0.0), rows)))

        return jax.jit(jax.grad(total, (0, 1)))(1.0, R[:, 0])

    assert_close(gradients(affine_scan), gradients(lax.scan))


def test_a_stopped_gradient_leaves_a_stable_loop_stable():
    assert_as_the_loop(lambda y, x: 1.2 * y - 0.7 * lax.stop_gradient(y) + x, 0.0, np.sin(np.arange(600.0)))

    def derivatives(scan):
        def last(a):
            return run(scan, lambda y, x: a * y - 0.7 * lax.stop_gradient(y) + x, a, np.sin(np.arange(90.0)))[
                0
            ]

        return jax.grad(last)(1.2), jax.grad(jax.grad(last))(1.2)

    np.testing.assert_allclose(derivatives(affine_scan), derivatives(lax.scan), rtol=1e-3)


def test_a_callback_on_the_row():
    assert_as_the_loop(lambda y, r: 0.9 * y + jax.pure_callback(np.cumsum, r, r), R[0], R)


def test_a_boolean_dot_on_the_row():
    assert_as_the_loop(lambda y, flags: y & jnp.dot(flags, flags), True, FLAGS)


def test_a_product_with_a_16_bit_carry_is_computed_in_float32():
    weights = jnp.tile(jnp.array([1, -(2.0**-10)], jnp.bfloat16), (1024, 1))
    last, _ = run(affine_scan, lambda y, w: jnp.dot(jnp.stack([y, y]), w), jnp.bfloat16(1), weights)
    assert float(last) == pytest.approx(np.exp(-1), rel=0.01)


def test_the_serial_method_forms_no_product_that_could_overflow():
    rows = np.append(np.zeros(300, np.float32), np.ones(3, np.float32))
    _, ys = run(affine_scan, lambda y, x: 2 * y + x, 0.0, rows, method="serial")
    assert ys.tolist() == [0] * 300 + [1, 3, 7]


@pytest.mark.parametrize(
    ("xs", "options"),
    [(None, {"length": 5}), ((), {"length": 0}), (R, {"length": T, "unroll": 4}), (R, {"unroll": True})],
)
def test_length_and_unroll(xs, options):
    assert_as_the_loop(lambda y, _: 0.5 * y + 1, 0.0, xs, **options)


def test_a_call_site_as_people_write_it():
    def step(carry, _):
        return carry + 1, carry

    assert_close(affine_scan(step, 0, None, 4), (4, np.arange(4)))
    assert_close(affine_scan(step, 0, length=4, reverse=True), (4, np.arange(4)[::-1]))
    assert_close(affine_scan(step, 0, length=np.array(4)), (4, np.arange(4)))
    with pytest.raises(ValueError, match="length"):
        affine_scan(step, 0, R, T + 1)


def test_a_carry_that_is_placed_on_a_mesh():
    for kind, place in [("Explicit", jax.sharding.reshard), ("Auto", lax.with_sharding_constraint)]:
        with jax.set_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType[kind],))):
            assert_as_the_loop(lambda y, r, place=place: place(0.9 * y + r, jax.P()), R[0], R)


@pytest.mark.parametrize(
    ("update", "dtype"),
    [
        (lambda y, r: jnp.stack([y, r], 1).mean(1), np.float32),
        (lambda y, r: jnp.einsum("i,i->i", y, r), np.float32),
        (lambda y, r: y + 1, np.int32),
        (lambda y, r: y | (r > 0.8), bool),
    ],
)
def test_a_carry_that_is_split_over_a_mesh(update, dtype):
    init, specs = R[0].astype(dtype), (jax.P("x"), jax.P(None, "x"))
    want = run(lax.scan, update, init, R)
    with jax.set_mesh(jax.make_mesh((3 if jax.device_count() >= 3 else 1,), ("x",))):
        split = jax.device_put((init, R), specs)
        assert_same_tree(*jax.device_get((run(affine_scan, update, *split), want)))
        local = jax.shard_map(lambda *x: run(affine_scan, update, *x), in_specs=specs, out_specs=specs)
        assert_same_tree(*jax.device_get((jax.jit(local)(*split), want)))


def test_an_indexed_update_inside_shard_map():
    def update(y, r):
        return y.at[0].add(r[1]).at[1].set(r[0])

    specs = jax.P("x"), jax.P(None, "x")
    with jax.set_mesh(jax.make_mesh((1,), ("x",), (jax.sharding.AxisType.Auto,))):
        local = jax.shard_map(lambda *x: run(affine_scan, update, *x), in_specs=specs, out_specs=specs)
        assert_same_tree(jax.jit(local)(R[0], R), run(lax.scan, update, R[0], R))


def spare_axis(y):
    return jnp.stack([y, -y])


# Each takes what has been made of the carry so far, and a row's numbers, flags and index. Some are affine
# only for a carry of one element or of one type, and some never are.
OPERATIONS = [
    lambda y, x, flag, i: y + x,
    lambda y, x, flag, i: x - y,
    lambda y, x, flag, i: y * x,
    lambda y, x, flag, i: y / (2 + x * x),
    lambda y, x, flag, i: jnp.where(flag, x, y),
    lambda y, x, flag, i: lax.select_n(abs(i) % 3, y, x.astype(y.dtype), -y),
    lambda y, x, flag, i: lax.switch(i, [lambda v: v, lambda v: v + v, jnp.ones_like], y),
    lambda y, x, flag, i: checkpoint_name(jnp.copy(y), "y") ** 1,
    lambda y, x, flag, i: y.astype(jnp.result_type(y.dtype.type(0).item())),
    lambda y, x, flag, i: y.astype(jnp.int8 if y.dtype.kind == "i" else jnp.float16),
    lambda y, x, flag, i: multiply(y, x.astype(y.dtype), jnp.int32),
    lambda y, x, flag, i: y.at[i].set(1),
    lambda y, x, flag, i: y.at[i].add(1, mode="clip"),
    lambda y, x, flag, i: y.at[jnp.stack([i, i])].subtract(1),
    lambda y, x, flag, i: y.at[jnp.stack([i, 0])].multiply(-1),
    lambda y, x, flag, i: y.at[i].subtract(2 * y[0]),
    lambda y, x, flag, i: y.at[i].max(0),
    lambda y, x, flag, i: y.at[i].apply(jnp.square),
    lambda y, x, flag, i: x.astype(y.dtype).at[i].set(y[0]),
    lambda y, x, flag, i: x.astype(y.dtype).at[i].add(y[0]),
    lambda y, x, flag, i: y.at[i[None]].get(mode="fill", fill_value=2) + x,
    lambda y, x, flag, i: y.at[i[None]].get(mode="clip") + x,
    lambda y, x, flag, i: lax.dynamic_slice(jnp.pad(y, 1, constant_values=3), (i,), y.shape),
    lambda y, x, flag, i: lax.dynamic_update_slice(y, x[:1].astype(y.dtype), (i,)),
    lambda y, x, flag, i: lax.pad(y, jnp.ones((), y.dtype), [(0, 0, 1)])[::2],
    lambda y, x, flag, i: lax.pad(y, jnp.ones((), y.dtype), [(1, -1, 0)]),
    lambda y, x, flag, i: lax.reshape(spare_axis(y), (2 * y.size,), (1, 0))[1::2],
    lambda y, x, flag, i: jnp.split(jnp.concatenate([y, y + x]), 2)[1],
    lambda y, x, flag, i: jnp.unstack(spare_axis(y).T, axis=1)[1],
    lambda y, x, flag, i: (spare_axis(y) * jnp.stack([x, x * x])).sum(0),
    lambda y, x, flag, i: jnp.dot(jnp.stack([x[0], 1]), spare_axis(y), precision="highest"),
    lambda y, x, flag, i: jnp.einsum("ab,ab->b", spare_axis(y), jnp.stack([x, x * x])),
    lambda y, x, flag, i: y[::-1],
    lambda y, x, flag, i: y - y.sum(),
    lambda y, x, flag, i: lax.stop_gradient(y) + y * x,
    lambda y, x, flag, i: jnp.abs(y),
]


def test_generated_bodies():
    """Every operation comes first in one body for each kind of carry, and random ones follow it."""
    refused, carries = 0, [(1, np.float32), (3, np.float32), (3, np.int32)]
    for seed in range(len(OPERATIONS) * len(carries)):
        choose, (size, dtype) = random.Random(seed), carries[seed // len(OPERATIONS)]
        chain = [OPERATIONS[seed % len(OPERATIONS)], *choose.choices(OPERATIONS, k=choose.randrange(3))]

        def update(y, row, chain=chain, dtype=dtype):
            for operation in chain:
                y = operation(y, *row)
            return y.astype(dtype)

        numbers = (R[:, :size] * (1 if dtype == np.float32 else 4)).astype(dtype)
        problem = update, numbers[0], (numbers, FLAGS[:, :size], INDEX)
        want = run(lax.scan, *problem, reverse=seed % 2 == 0)
        try:
            got = run(affine_scan, *problem, reverse=seed % 2 == 0)
        except ValueError as error:
            assert "affine_scan cannot run this step" in str(error)
            refused += 1
        else:
            assert_same_tree(got, want)
    assert 0.2 < refused / (seed + 1) < 0.6
