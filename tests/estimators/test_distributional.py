"""The categorical projection and loss against float64 loops, finite differences and their convention."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec

from returnscan import categorical_projection, categorical_td_loss
from returnscan.arrays.jax_versions import enable_x64

SUPPORT = np.array([-3.0, -1.0, 0.0, 0.5, 2.0, 6.0])
BATCH, ATOMS = 5, len(SUPPORT)


def project(atoms, probs, support):
    """Each grid point collects mass through its hat function, which np.interp extends flat past the ends."""
    return np.stack([(np.interp(atoms, support, hat) * probs).sum(-1) for hat in np.eye(len(support))], -1)


def cross_entropies(logits, next_probs, returns, discounts, support=SUPPORT):
    target = project(returns[..., None] + discounts[..., None] * support, next_probs, support)
    return -(target * (logits - np.log(np.exp(logits).sum(-1, keepdims=True)))).sum(-1)


def sample(seed=0):
    rng = np.random.default_rng(seed)
    return {
        "logits": rng.normal(size=(BATCH, ATOMS)),
        "next_probs": rng.dirichlet(np.ones(ATOMS), BATCH),
        "returns": 2 * rng.normal(size=BATCH),
        "discounts": np.array([0.9, 0.0, -0.8, 1.0, 1e-3]),
        "support": SUPPORT,
        "weights": rng.random(BATCH),
    }


def finite_differences(f, x, step=1e-6):
    nudges = step * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(f(x + h) - f(x - h)) / (2 * step) for h in nudges], x.shape)


gradients = jax.jit(jax.grad(lambda arguments: categorical_td_loss(**arguments).loss))


@pytest.mark.parametrize(("shape", "size"), [((7,), 6), ((2, 3, 9), 2), ((4, 1), 33)])
@pytest.mark.telling
def test_projection_matches_hat_functions_and_keeps_mass_and_mean(shape, size):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        support = np.cumsum(rng.uniform(0.1, 2, size)).astype(np.float32)
        anywhere = rng.uniform(support[0] - 2, support[-1] + 2, shape)
        atoms = np.where(rng.random(shape) < 0.3, rng.choice(support, shape), anywhere).astype(np.float32)
        probs = rng.random(shape)
        got = np.asarray(categorical_projection(atoms, probs, support))
        np.testing.assert_allclose(got, project(atoms, probs, support), atol=1e-6)
        np.testing.assert_allclose(got.sum(-1), probs.sum(-1), rtol=1e-6)
        clipped = atoms.clip(support[0], support[-1])
        np.testing.assert_allclose(got @ support, (probs * clipped).sum(-1), rtol=1e-5)
        assert got.min() >= 0


@pytest.mark.parametrize(("low", "high"), [(0, 53), (-10, 10), (-0.3, 1e4), (1e6, 1e6 + 50)])
def test_grid_points_and_both_ends_keep_their_mass_exactly(low, high):
    support = np.linspace(low, high, 51, dtype=np.float32)
    probs = np.random.default_rng(0).random(51, np.float32)
    np.testing.assert_array_equal(categorical_projection(support, probs, support), probs)
    outside = categorical_projection([-np.inf, low - 1, high + 1, np.inf], [1, 2, 4, 8], support)
    np.testing.assert_array_equal(outside, [3, *[0] * 49, 12])


def test_a_support_of_one_point_takes_everything():
    np.testing.assert_array_equal(categorical_projection([-1, 2, 5], [1, 2, 4], [2]), [7])
    assert np.isnan(categorical_projection([np.nan, 2, 5], [1, 2, 4], [2])).all()


def test_atoms_or_probs_can_be_shared_across_the_batch():
    x = sample()
    for atoms, probs in [(x["logits"][0], x["next_probs"]), (x["logits"], x["next_probs"][:1])]:
        got = categorical_projection(atoms, probs, SUPPORT)
        np.testing.assert_allclose(got, project(atoms, probs, SUPPORT), atol=1e-6)


def test_projection_gradients_match_finite_differences():
    x = sample()
    inputs, cotangent = [4 * x["logits"], x["next_probs"], SUPPORT], sample(1)["logits"]
    got = jax.jit(jax.grad(lambda xs: (categorical_projection(*xs) * cotangent).sum()))(inputs)
    for i, point in enumerate(inputs):
        want = finite_differences(
            lambda y, i=i: (project(*inputs[:i], y, *inputs[i + 1 :]) * cotangent).sum(), point
        )
        np.testing.assert_allclose(got[i], want, atol=1e-5)


def test_an_infinite_atom_leaves_gradients_finite():
    def mean(atoms, probs, support):
        return categorical_projection(atoms, probs, support) @ SUPPORT

    got = jax.jit(jax.grad(mean, (0, 1, 2)))(np.array([-np.inf, 1, np.inf]), np.ones(3), SUPPORT)
    np.testing.assert_allclose(got[0], [0, 1, 0], atol=1e-6)
    np.testing.assert_allclose(got[1], [-3, 1, 6], atol=1e-6)
    assert np.isfinite(got[2]).all()


@pytest.mark.telling
def test_loss_matches_the_definition():
    for seed in range(10):
        x = sample(seed)
        want = cross_entropies(x["logits"], x["next_probs"], x["returns"], x["discounts"])
        loss, errors = categorical_td_loss(**x)
        np.testing.assert_allclose(errors, want, rtol=1e-5)
        np.testing.assert_allclose(loss, np.mean(x.pop("weights") * want), rtol=1e-5)
        np.testing.assert_allclose(categorical_td_loss(**x).loss, want.mean(), rtol=1e-5)


def test_loss_gradients_reach_logits_and_weights_and_stop_at_the_target():
    x = sample()
    target = x["next_probs"], x["returns"], x["discounts"]
    got = gradients(x)
    want = finite_differences(lambda y: np.mean(x["weights"] * cross_entropies(y, *target)), x["logits"])
    np.testing.assert_allclose(got.pop("logits"), want, atol=1e-6)
    np.testing.assert_allclose(got.pop("weights"), cross_entropies(x["logits"], *target) / BATCH, rtol=1e-5)
    assert not any(g.any() for g in got.values())


def test_second_derivative_is_the_softmax_covariance():
    logits, next_probs = sample()["logits"][0], sample()["next_probs"][0]
    got = jax.jit(jax.hessian(lambda y: categorical_td_loss(y, next_probs, 0.3, 0.9, support=SUPPORT).loss))
    p = np.exp(logits) / np.exp(logits).sum()
    np.testing.assert_allclose(got(logits), np.diag(p) - np.outer(p, p), atol=1e-6)


def test_vmap_over_every_argument_including_the_support():
    xs = [sample(0), sample(1) | {"support": 2 * SUPPORT}]
    got = jax.vmap(lambda x: categorical_td_loss(**x))(jax.tree.map(lambda *x: np.stack(x), *xs))
    np.testing.assert_allclose(got.errors, [categorical_td_loss(**x).errors for x in xs], rtol=1e-6)


@pytest.mark.skipif(jax.device_count() < BATCH, reason="needs a device per sample")
@pytest.mark.parametrize("kind", [AxisType.Auto, AxisType.Explicit])
def test_a_sharded_batch_is_not_gathered(kind):
    mesh = jax.make_mesh((BATCH,), ("batch",), axis_types=(kind,))
    x = [sample()[name] for name in ("logits", "next_probs", "returns", "discounts")]
    split = jax.device_put(x, NamedSharding(mesh, PartitionSpec("batch")))
    compiled = jax.jit(lambda x: categorical_td_loss(*x, support=SUPPORT)).lower(split).compile()
    np.testing.assert_allclose(compiled(split).errors, cross_entropies(*x), rtol=1e-5)
    assert "all-gather" not in compiled.as_text()


@pytest.mark.parametrize("poison", [np.nan, np.inf])
def test_the_next_distribution_of_a_terminated_window_is_not_read(poison):
    clean, dirty = sample(), sample()
    dirty["next_probs"][clean["discounts"] == 0] = poison
    np.testing.assert_array_equal(categorical_td_loss(**dirty).errors, categorical_td_loss(**clean).errors)
    jax.tree.map(np.testing.assert_array_equal, gradients(dirty), gradients(clean))


@pytest.mark.parametrize("poison", [np.nan, np.inf, -np.inf])
@pytest.mark.parametrize("name", ["logits", "next_probs", "returns", "discounts"])
def test_a_non_finite_input_that_is_read_spoils_its_own_sample_only(name, poison):
    x = sample()
    x[name].flat[0] = poison
    loss, errors = categorical_td_loss(**x)
    assert not np.isfinite(loss)
    np.testing.assert_array_equal(np.isfinite(errors), np.arange(BATCH) > 0)
    assert np.isfinite(gradients(x)["logits"][1:]).all()


@pytest.mark.parametrize("dtype", [jnp.int32, jnp.bfloat16, jnp.float16])
def test_narrow_types_are_computed_in_float32(dtype):
    logits, support = jnp.array([1, 2, 4], dtype), jnp.array([0, 3, 6], dtype)
    probs = jnp.array([0, 1, 0], dtype)
    projected = categorical_projection(logits, probs, support)
    loss = categorical_td_loss(logits, probs, jnp.array(1, dtype), 0.999, support=support).loss
    assert projected.dtype == loss.dtype == np.float32
    np.testing.assert_allclose(projected, [1 / 3, 2 / 3, 0], rtol=1e-6)
    want = cross_entropies(*map(np.array, ([1.0, 2, 4], [0.0, 1, 0], 1.0, 0.999, [0.0, 3, 6])))
    np.testing.assert_allclose(loss, want, rtol=1e-6)


def test_float64_stays_and_float32_is_not_widened_under_x64():
    x = sample()
    with enable_x64(True):
        errors = categorical_td_loss(**x).errors
        narrow = {name: value.astype(np.float32) for name, value in x.items() if name != "weights"}
        assert categorical_td_loss(**narrow | {"discounts": 0.9}).loss.dtype == np.float32
    want = cross_entropies(x["logits"], x["next_probs"], x["returns"], x["discounts"])
    np.testing.assert_allclose(errors, want, rtol=1e-13)


def test_an_empty_batch_has_no_loss():
    empty = np.zeros((0, ATOMS))
    loss, errors = categorical_td_loss(empty, empty, [], [], support=SUPPORT)
    assert loss == 0
    assert errors.shape == (0,)
    assert categorical_projection(empty, empty, SUPPORT).shape == (0, ATOMS)
    np.testing.assert_array_equal(categorical_projection([], [], SUPPORT), np.zeros(ATOMS))


def test_works_under_strict_rank_promotion():
    with jax.numpy_rank_promotion("raise"):
        loss = categorical_td_loss(
            np.zeros((2, 3, 2)), np.full((2, 3, 2), 0.5), 1, [[0.5], [0]], support=[0, 1]
        )
    np.testing.assert_allclose(loss.errors, np.full((2, 3), np.log(2)), rtol=1e-6)


def test_memory_is_linear_in_the_atoms():
    atoms = 4096
    x = jax.ShapeDtypeStruct((2, atoms), np.float32)
    backward = jax.grad(lambda *xs: (categorical_projection(*xs) ** 2).sum(), (0, 1, 2))
    compiled = jax.jit(backward).lower(x, x, jax.ShapeDtypeStruct((atoms,), np.float32)).compile()
    assert compiled.memory_analysis().temp_size_in_bytes < 32 * (4 * x.size)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"support": SUPPORT[::-1]}, r"increasing, but support\[1\] is 2.0, after 6.0"),
        ({"support": [0, 1, 1, 2, 3, 4]}, r"support\[2\]"),
        ({"support": [0, 1, 2, 3, 4, np.inf]}, r"finite.*support\[5\]"),
        ({"support": SUPPORT[None]}, r"support has shape \(1, 6\)"),
        ({"support": []}, "at least one atom"),
        ({"support": SUPPORT[1:]}, "logits has shape .* 5 atoms"),
        ({"next_probs": np.ones((BATCH, 3, ATOMS))}, "next_probs has shape .* action"),
        ({"returns": np.ones((BATCH, 1))}, r"returns has shape \(5, 1\).*\(5,\)"),
        ({"discounts": np.ones(BATCH + 1)}, "discounts has shape"),
        ({"weights": np.ones((BATCH, 1))}, "weights has shape"),
    ],
)
def test_bad_loss_arguments_are_named_also_under_jit(change, message):
    with pytest.raises(ValueError, match=message):
        categorical_td_loss(**sample() | change)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda: categorical_td_loss(**sample() | change))()


@pytest.mark.parametrize(
    ("atoms", "probs"),
    [((3,), (4,)), ((2, 3), (4, 3)), ((2, 2, 3), (2, 3)), ((), (3,)), ((), ()), ((1,), (3,))],
)
def test_mismatched_atoms_and_probs_are_refused(atoms, probs):
    with pytest.raises(ValueError, match=r"atoms has shape .* probs has shape"):
        categorical_projection(np.ones(atoms), np.ones(probs), SUPPORT)


def test_a_wrong_type_is_named():
    with pytest.raises(TypeError, match="probs"):
        categorical_projection([1.0], None, SUPPORT)


def test_with_jit_disabled():
    with jax.disable_jit():
        assert categorical_projection([0.25], [1.0], [0.0, 1.0]).tolist() == [0.75, 0.25]
        loss, _ = categorical_td_loss([0.0, 0.0], [0.5, 0.5], 0.0, 1.0, support=[0.0, 1.0])
    assert float(loss) == pytest.approx(np.log(2))


def test_a_logit_of_minus_infinity_on_an_atom_with_no_mass():
    def loss(logits):
        return categorical_td_loss(logits, [1.0, 0, 0], 0.0, 0.0, support=[0.0, 1, 2]).loss

    value, gradient = jax.value_and_grad(loss)(np.float32([0, 0, -np.inf]))
    assert value == pytest.approx(np.log(2)) and gradient.tolist() == [-0.5, 0.5, 0]
