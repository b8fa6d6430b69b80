"""Derivatives, vmap and jit."""

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import returnscan
from problems import ESTIMATORS, assert_close, floats, problem
from returnscan import METHODS, reference
from returnscan.arrays.jax_versions import enable_x64


def loss(module, name, arguments, **extra):
    """A scalar function of the float inputs that weighs every output differently."""

    def function(inputs):
        results = jax.tree.leaves(getattr(module, name)(**arguments | inputs, **extra))
        weights = np.cos(np.arange(results[0].size)).reshape(results[0].shape).astype(results[0].dtype)
        return sum((x**2 * weights).sum() for x in results[:2])

    return function


def step(inputs, direction, size):
    return {key: x + size * direction.get(key, 0) for key, x in inputs.items()}


CASES = [
    *((name, "auto", {}) for name in ESTIMATORS),
    *((name, "auto", {"masked": True, "per_step": True, "values_alone": True}) for name in ESTIMATORS),
    *((name, "auto", {"masked": True, "packed": True}) for name in ("discounted_return", "gae", "vtrace")),
    *(("linear_scan", method, {"per_step": True}) for method in METHODS),
]


@pytest.mark.parametrize(("name", "method", "options"), CASES)
def test_gradient_of_every_float_input_against_finite_differences(name, method, options):
    arguments = problem(name, (9, 2), **options)
    if name in ("linear_scan", "eligibility_trace"):
        arguments["initial"] = np.array([0.5, -1.0])
    inputs = {key: np.asarray(x, np.float64) for key, x in floats(arguments).items()}
    with enable_x64():
        got = jax.device_get(jax.jit(jax.grad(loss(returnscan, name, arguments, method=method)))(inputs))
    exact, rng = loss(reference, name, arguments), np.random.default_rng(0)
    for key, x in inputs.items():
        direction = {key: rng.standard_normal(x.shape)}
        want = (exact(step(inputs, direction, 1e-6)) - exact(step(inputs, direction, -1e-6))) / 2e-6
        assert (got[key] * direction[key]).sum() == pytest.approx(want, rel=1e-5, abs=1e-6), key


@pytest.mark.parametrize(
    ("name", "extra"),
    [("gae", {}), ("vtrace", {}), ("n_step_return", {}), ("lambda_return", {"rolling": False})],
)
@pytest.mark.telling
def test_first_and_second_directional_derivatives(name, extra):
    arguments = problem(name, (7, 2), masked=True, per_step=True) | extra
    inputs = {key: np.asarray(x, np.float64) for key, x in floats(arguments).items()}
    rng = np.random.default_rng(0)
    direction = {key: rng.standard_normal(x.shape) for key, x in inputs.items()}

    def along(module):
        return lambda size: loss(module, name, arguments)(step(inputs, direction, size))

    ours = along(returnscan)
    with enable_x64():
        first, second = jax.jit(lambda x: (jax.jacfwd(ours)(x), jax.grad(jax.grad(ours))(x)))(0.0)
    low, middle, high = map(along(reference), (-1e-4, 0, 1e-4))
    assert float(first) == pytest.approx((high - low) / 2e-4, rel=1e-5)
    assert float(second) == pytest.approx((high - 2 * middle + low) / 1e-8, rel=1e-4)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_vmap_over_gamma(name):
    arguments, gammas = problem(name, (9, 3), masked=True, values_alone=True), np.array([-0.5, 0.9])
    got = jax.vmap(lambda gamma: getattr(returnscan, name)(**arguments | {"gamma": gamma}))(gammas)
    for i, gamma in enumerate(gammas):
        want = getattr(reference, name)(**arguments | {"gamma": gamma})
        assert_close(jax.tree.map(lambda x, i=i: x[i], got), want)


@pytest.mark.parametrize("axes", [(0, 0, 0), (1, 1, 1), (2, 0, None), (None, 1, None), (None, None, 2)])
def test_vmap_over_any_axis_of_any_input(axes):
    columns = [problem("gae", (6, 3), seed=seed, values_alone=True) for seed in range(4)]
    keys = ("rewards", "values", "terminated")
    stacked = [
        columns[0][key] if at is None else np.stack([column[key] for column in columns], at)
        for key, at in zip(keys, axes, strict=True)
    ]
    got = jax.vmap(lambda *xs: returnscan.gae(**columns[0] | dict(zip(keys, xs, strict=True))), axes)(
        *stacked
    )
    for i, column in enumerate(columns):
        mapped = {key: column[key] for key, at in zip(keys, axes, strict=True) if at is not None}
        assert_close([x[i] for x in got], reference.gae(**columns[0] | mapped))


@pytest.mark.parametrize("method", ["native"])
@pytest.mark.parametrize("at", [0, 1])
def test_vmap_calls_the_kernel_once_without_a_transpose(method, at):
    function = jax.vmap(lambda r: returnscan.discounted_return(r, gamma=0.9, method=method), at, at)
    program = jax.jit(function).lower(jnp.ones((8, 32))).as_text()
    assert program.count("custom_call") == 1
    assert "transpose" not in program


@pytest.mark.parametrize("method", ["native"])
@pytest.mark.parametrize("field", ["advantages", "returns"])
def test_an_unused_output_is_not_written(method, field):
    arguments = problem("gae", (8, 32))
    compiled = jax.jit(lambda r: getattr(returnscan.gae(**arguments | {"rewards": r}, method=method), field))
    assert_close(compiled(arguments["rewards"]), getattr(reference.gae(**arguments), field))
    assert compiled.lower(arguments["rewards"]).compile().memory_analysis().temp_size_in_bytes < 8 * 32 * 4


def test_a_new_gamma_or_lam_compiles_nothing(caplog):
    arguments = problem("gae", (23, 2))
    with jax.log_compiles():
        returnscan.gae(**arguments)
        assert "Compiling" in caplog.text
        caplog.clear()
        for gamma, lam in [(0.5, 0.1), (1, 0), (np.float64(0.3), np.float32(1))]:
            returnscan.gae(**arguments | {"gamma": gamma, "lam": lam})
    assert "Compiling" not in caplog.text


def test_without_jit_and_under_checkpoint():
    arguments = problem("gae", (5, 2))
    with jax.disable_jit():
        assert_close(returnscan.gae(**arguments), reference.gae(**arguments))
    function, inputs = loss(returnscan, "gae", arguments), floats(arguments)
    assert_close(jax.grad(jax.checkpoint(function))(inputs), jax.grad(function)(inputs))


@pytest.mark.parametrize("method", ["auto", "serial", "chunked"])
def test_the_program_does_not_grow_with_n(method):
    def size(n):
        function = jax.jit(
            lambda x: returnscan.n_step_return(x, next_values=x, n=n, gamma=0.9, method=method)
        )
        return function.lower(jnp.ones(10_000)).as_text().count("\n")

    # Unrolled blocks add a level for each factor of 8.
    assert size(4000) < (1.5 if jax.default_backend() == "cpu" else 2) * size(100)


def test_own_factors_need_memory_linear_in_time():
    def total(rewards, gamma):
        return returnscan.lambda_return(
            rewards, next_values=rewards, gamma=gamma, lam=0.9, rolling=False
        ).sum()

    x = jnp.ones(4000)
    memory = jax.jit(jax.grad(total, (0, 1))).lower(x, x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 50 * x.nbytes


LINEAR_IN = ("rewards", "x", "b", "values", "next_values", "last_value", "q_values")


@pytest.mark.parametrize(
    ("name", "method", "options"),
    [
        *((name, "auto", {"masked": True, "packed": True}) for name in [*ESTIMATORS, "linear_scan"]),
        *(("gae", method, {}) for method in METHODS),
        ("n_step_return", "serial", {}),
    ],
)
def test_linear_transpose_is_the_adjoint_of_the_reference(name, method, options):
    arguments = problem(name, (9, 2), per_step=True, **options)
    inputs = {key: x for key, x in arguments.items() if key in LINEAR_IN}
    weights = np.random.default_rng(1).standard_normal((9, 2), np.float32)

    def first_result(module, inputs, **extra):
        return jax.tree.leaves(getattr(module, name)(**arguments | inputs, **extra))[0]

    [got] = jax.linear_transpose(lambda inputs: first_result(returnscan, inputs, method=method), inputs)(
        weights
    )
    for key, x in inputs.items():
        alone = first_result(reference, jax.tree.map(np.zeros_like, inputs) | {key: x})
        assert (np.asarray(got[key]) * x).sum() == pytest.approx((alone * weights).sum(), abs=1e-4), key


def test_a_scan_cannot_be_transposed_in_its_factors():
    ones = np.ones(3, np.float32)
    with pytest.raises(ValueError, match="not linear in its factors"):
        jax.linear_transpose(lambda a: returnscan.linear_scan(a, ones), ones)(ones)


@pytest.mark.parametrize("name", [*ESTIMATORS, "linear_scan"])
def test_export_with_a_symbolic_batch_holds_no_call_to_the_kernel(name):
    arguments = problem(name, (9, 3), masked=True, per_step=True, packed=True)
    inputs = {key: x for key, x in arguments.items() if np.ndim(x)}
    [batch] = jax.export.symbolic_shape("batch")
    types = {key: jax.ShapeDtypeStruct((*x.shape[:-1], batch), x.dtype) for key, x in inputs.items()}
    exported = jax.export.export(jax.jit(lambda inputs: getattr(returnscan, name)(**arguments | inputs)))(
        types
    )
    assert "custom_call @returnscan" not in exported.mlir_module()
    assert_close(exported.call(inputs), getattr(reference, name)(**arguments))


def test_export_of_a_gradient_for_several_platforms():
    arguments = problem("gae", (9, 3))
    gradient, inputs = jax.jit(jax.grad(loss(returnscan, "gae", arguments))), floats(arguments)
    exported = jax.export.export(gradient, platforms=("cpu", "cuda", "tpu"))(inputs)
    assert_close(exported.call(inputs), gradient(inputs))


@pytest.mark.parametrize("name", ["gae", "vtrace", "n_step_window", "retrace"])
def test_debug_nans_finds_none_of_ours(name):
    arguments = problem(name, (5, 2), masked=True, packed=True)
    with jax.debug_nans(True), jax.disable_jit():
        assert_close(getattr(returnscan, name)(**arguments), getattr(reference, name)(**arguments))


def test_nor_in_the_categorical_loss():
    arguments = np.zeros((2, 3)), np.full((2, 3), 1 / 3), np.array([0.5, -1]), np.array([0.9, 0])
    with jax.debug_nans(True), jax.disable_jit():
        got = returnscan.categorical_td_loss(*arguments, support=[-1, 0, 1])
    assert_close(got.errors, np.log([3, 3]))
