"""The kernel reads what the caller holds: the answers are right, and XLA builds no array on the way."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from problems import DATA, ESTIMATORS, assert_close, floats, problem
from returnscan import reference
from returnscan.backend import cpu

pytestmark = pytest.mark.skipif(
    not cpu.status().available or jax.default_backend() != "cpu", reason="the kernel does not run here"
)

SHAPE = (3, 4, 50, 2, 5)  # with time in the middle
FLAGS = ("terminated", "truncated", "mask")
WITHOUT_A_FORM = ["n_step_window"]
FUSED = [name for name in ESTIMATORS if name not in WITHOUT_A_FORM]


def run_in_one_pass(function, inputs):
    compiled = jax.jit(function).lower(inputs).compile()
    # The smallest array with the job's shape is a flag, at a byte for each step.
    assert compiled.memory_analysis().temp_size_in_bytes < np.prod(SHAPE)
    return compiled(inputs)


def check(name, arguments, run=run_in_one_pass):
    inputs = {key: x for key, x in arguments.items() if np.ndim(x)}
    got = run(lambda inputs: getattr(returnscan, name)(**arguments | inputs), inputs)
    assert all(x.dtype == jnp.float32 for x in jax.tree.leaves(got))
    wide = {key: x.astype(np.float64) for key, x in inputs.items() if key != "segment_ids"}
    assert_close(got, getattr(reference, name)(**arguments | wide))


def rich_problem(name):
    """A mask makes the n-step return reorder its rows first."""
    arguments = problem(name, SHAPE, axis=2, masked=name != "n_step_return", per_step=True, packed=True)
    return arguments | ({"initial": arguments["x"][:, :, 0]} if name == "eligibility_trace" else {})


@pytest.mark.parametrize("name", FUSED)
@pytest.mark.parametrize(
    ("numbers", "flags"), [(jnp.bfloat16, np.float32), (np.float16, np.int32), (np.float32, jnp.bfloat16)]
)
def test_narrow_floats_and_flags_of_any_type(name, numbers, flags):
    arguments = rich_problem(name)
    narrow = {key: x.astype(numbers) for key, x in floats(arguments).items() if np.ndim(x)}
    # Minus zero is false, and 256 has nothing in its lowest byte.
    held = {key: (-256.0 * arguments[key]).astype(flags) for key in FLAGS if key in arguments}
    check(name, arguments | narrow | held)


@pytest.mark.parametrize("name", ["vtrace", "accumulated_return"])
@pytest.mark.parametrize("kept", ["..t..", "ab...", "...cd", "a.tc.", ".bt.d", ".b..d", "abt.."])
def test_factors_and_flags_with_axes_of_one(name, kept):
    arguments = rich_problem(name)
    factor = tuple(slice(1 if letter == "." else None) for letter in kept)
    flag = (*factor[:2], slice(None), *factor[3:])
    thin = {key: arguments[key][factor] for key in ("gamma", "lam") if key in arguments}
    thin |= {key: arguments[key][flag] for key in (*FLAGS, "segment_ids", "log_ratios") if key in arguments}
    check(name, arguments | thin)


def test_what_the_kernel_does_not_read_is_converted_for_it():
    arguments = problem("gae", (2, 3, 4, 9), axis=3, masked=True, per_step=True, packed=True)
    arguments |= {"gamma": arguments["gamma"][:, :1], "mask": arguments["mask"].astype(np.int16)}
    arguments |= {"rewards": (9 * arguments["rewards"]).astype(np.int32)}
    check("gae", arguments, lambda function, inputs: jax.jit(function)(inputs))


@pytest.mark.parametrize("dtype", [np.float16, jnp.bfloat16])
def test_every_16_bit_number(dtype):
    every = np.arange(2**16, dtype=np.uint16).view(dtype)[None]
    with np.errstate(invalid="ignore"):
        want = every.astype(np.float32)
        is_normal = ~(np.abs(want) < np.finfo(np.float32).tiny)
    got = np.asarray(returnscan.discounted_return(every, gamma=0.5))
    np.testing.assert_array_equal(got[is_normal], want[is_normal])
    np.testing.assert_allclose(got[~is_normal], 0, atol=np.finfo(np.float32).tiny)


def test_a_float_flag_has_no_gradient():
    def total(terminated):
        return returnscan.gae(np.ones(3), np.ones(4), terminated=terminated, gamma=0.5, lam=1).returns.sum()

    np.testing.assert_array_equal(jax.grad(total)(jnp.array([0.0, 1.0, 0.0])), 0)


def pull_back(arguments, fields, **options):
    """A function from the data, and a gradient for each of these results, to the data's gradients."""

    def results(data):
        both = returnscan.gae(**arguments | data, **options)
        return {field: getattr(both, field) for field in fields}

    return lambda data, arriving: jax.vjp(results, data)[1](arriving)[0]


@pytest.mark.parametrize(("shape", "axis"), [((300,), 0), ((5, 7, 3), 1), ((40, 32), 0)])
@pytest.mark.parametrize("fields", [["advantages"], ["returns"], ["advantages", "returns"]])
@pytest.mark.parametrize("values", [{}, {"values_alone": True}, {"packed": True}])
def test_the_backward_pass_is_the_adjoint_of_the_reference(shape, axis, fields, values):
    for masked in (False, True):
        arguments = problem("gae", shape, axis=axis, masked=masked, per_step=masked, **values)
        data = {key: x for key, x in arguments.items() if key in [*DATA, "last_value"]}
        rng = np.random.default_rng(1)
        arriving = {field: rng.standard_normal(shape, np.float32) for field in fields}
        got = jax.jit(pull_back(arguments, fields))(data, arriving)
        for key, x in data.items():
            alone = reference.gae(**arguments | jax.tree.map(np.zeros_like, data) | {key: x})
            want = sum((getattr(alone, field) * arriving[field]).sum() for field in fields)
            assert (np.asarray(got[key]) * x).sum() == pytest.approx(want, rel=1e-4, abs=1e-3), key


@pytest.mark.parametrize(("masked", "values_alone"), [*itertools.product([False, True], repeat=2)])
def test_the_backward_pass_is_one_call(masked, values_alone):
    arguments = problem("gae", SHAPE, axis=2, masked=masked, per_step=True, values_alone=values_alone)
    data, arriving = (
        {key: x for key, x in arguments.items() if key in DATA},
        {"returns": arguments["rewards"]},
    )
    inputs = {key: x for key, x in arguments.items() if np.ndim(x)}
    got = run_in_one_pass(
        lambda x: pull_back(arguments | x, ["returns"])(
            {key: x[key] for key in data}, {"returns": x["rewards"]}
        ),
        inputs,
    )
    assert_close(got, pull_back(arguments, ["returns"], method="serial")(data, arriving))


def test_gradients_come_in_the_types_and_shapes_of_the_inputs():
    arguments = problem("gae", (9, 4), packed=True)
    data = {"values": arguments["values"].astype(jnp.bfloat16), "last_value": np.float32(0.5)}
    arriving = {"advantages": arguments["rewards"]}
    got, want = (pull_back(arguments, ["advantages"], method=m)(data, arriving) for m in ("auto", "serial"))
    assert got["values"].dtype == jnp.bfloat16
    assert_close(*jax.tree.map(lambda x: np.asarray(x, np.float32), (got, want)), 1e-2)


def test_gradients_for_several_gammas_at_once():
    arguments, gammas = problem("gae", (9, 4), masked=True, packed=True), np.float32([0.5, -0.9, 1])

    def gradient(gamma, method):
        pull = pull_back(arguments | {"gamma": gamma}, ["returns"], method=method)
        return pull(
            {key: arguments[key] for key in ("values", "last_value")}, {"returns": arguments["rewards"]}
        )

    assert_close(*(jax.vmap(lambda gamma, m=m: gradient(gamma, m))(gammas) for m in ("auto", "serial")))


ONES, SLOW = np.ones((600, 2), np.float32), np.full((600, 1), 0.999, np.float32)


@pytest.mark.parametrize(
    ("shape", "function"),
    [
        ((600, 2), lambda x: returnscan.lambda_return(x, next_values=ONES, gamma=1, lam=SLOW, rolling=False)),
        (
            (1, 2),
            lambda x: returnscan.lambda_return(ONES, next_values=ONES, gamma=x, lam=SLOW, rolling=False),
        ),
        ((1, 2), lambda x: returnscan.n_step_return(ONES, next_values=ONES, n=3, gamma=x, mask=ONES)),
        (
            (1, 2),
            lambda x: returnscan.gae(ONES, ONES, last_value=0, gamma=x, lam=0.9, horizon=9, mask=ONES)[0],
        ),
        ((3, 2), lambda x: jax.vmap(lambda g: returnscan.discounted_return(x, gamma=g))(SLOW)),
    ],
)
def test_gradients_of_narrow_floats_are_summed_in_float32(shape, function):
    gradient, x = jax.jit(jax.grad(lambda x: function(x).sum())), np.full(shape, 0.875, np.float32)
    np.testing.assert_allclose(
        np.asarray(gradient(x.astype(jnp.bfloat16)), np.float32), gradient(x), rtol=2**-8
    )
