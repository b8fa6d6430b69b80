"""The recipes for control trainers, each against a loop of that trainer's convention."""

import importlib
from collections import namedtuple
from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from migrating import control_loops as loops
from migrating.page import assert_close, recipe, run, snippets

T = B = 12  # equal, so that a wrong axis gives wrong numbers rather than an error
FACTORS = {"gamma": 0.9, "lam": 0.8}
CONFIG = {"GAMMA": 0.9, "GAE_LAMBDA": 0.8}
Transition = namedtuple("Transition", "done value reward")


@pytest.fixture
def data():
    """A rollout with flags on its first row, its last row, the row after it, and adjacent rows."""
    rng = np.random.default_rng(0)
    rewards, values, next_values = rng.standard_normal((3, T, B), np.float32)
    flags, cuts = rng.random((2, T, B)) < 0.2
    flags[0, 0] = flags[-1, 1] = flags[4:6, 2] = cuts[0, 3] = cuts[-1, 4] = cuts[4:6, 5] = True
    last_value, last_flag = rng.standard_normal(B, np.float32), np.arange(B) % 3 == 0
    return SimpleNamespace(**locals())


def from_starts(data):
    arrays = data.rewards, data.values, data.flags, data.last_value, data.last_flag
    return loops.by_column(loops.gae_from_starts, *arrays, **FACTORS)


def test_rlax_with_a_scalar_bootstrap(data):
    rlax = importlib.import_module("rlax")
    call, _, scalar_form, replaced = snippets("`discounted_returns`")
    names = {"r_t": data.rewards[:, 2], "discount_t": np.float32(0.9 * ~data.flags[:, 2]), "v_t": 3.0}
    names["discount_t"][-1] = 0.9
    ours = eval(call.replace(f"{replaced}=v_t", scalar_form), run() | names)
    assert_close(ours, rlax.discounted_returns(**names))


def test_purejaxrl(data):
    calculate = recipe("calculate_gae")
    batch = Transition(data.flags, data.values, data.rewards)
    ours = jax.jit(lambda *arrays: calculate(*arrays, CONFIG))(batch, data.last_value)
    arrays = data.rewards, data.values, data.flags, data.last_value
    assert_close(ours, loops.by_column(loops.gae_from_ends, *arrays, **FACTORS))


def test_purejaxrl_recurrent(data):
    calculate = recipe("calculate_gae_rnn")
    batch = Transition(data.flags, data.values, data.rewards)
    ours = jax.jit(lambda *arrays: calculate(*arrays, CONFIG))(batch, data.last_value, data.last_flag)
    assert_close(ours, from_starts(data))


def test_cleanrl(data):
    torch = importlib.import_module("torch")
    arrays = data.rewards, data.values, data.flags, data.last_value[None], data.last_flag
    tensors = [torch.tensor(x, dtype=torch.float32) for x in arrays]
    ours = recipe("cleanrl_gae")(*tensors, SimpleNamespace(gamma=0.9, gae_lambda=0.8))
    assert_close(torch.stack(ours), from_starts(data))


def test_stable_baselines3(data):
    torch = importlib.import_module("torch")
    buffer = SimpleNamespace(rewards=data.rewards, values=data.values, gamma=0.9, gae_lambda=0.8)
    buffer.episode_starts = np.float32(data.flags)
    recipe("compute_returns_and_advantage")(buffer, torch.tensor(data.last_value)[:, None], data.last_flag)
    assert_close([buffer.advantages, buffer.returns], from_starts(data))
    assert buffer.advantages.flags.writeable and buffer.returns.flags.writeable


def brax_arrays(data):
    return (
        np.float32(data.cuts),
        np.float32(data.flags & ~data.cuts),
        data.rewards,
        data.values,
        data.last_value,
    )


@pytest.mark.parametrize("traced", [False, True])
@pytest.mark.parametrize("lam", [0.0, 0.8, 1.0])
def test_brax(data, lam, traced):
    compute = jax.jit(recipe("compute_gae")) if traced else recipe("compute_gae")
    ours = compute(*map(jnp.asarray, brax_arrays(data)), lambda_=lam, discount=0.9)
    assert_close(ours, loops.by_column(loops.brax, *brax_arrays(data), gamma=0.9, lam=lam))


def test_brax_stops_gradients(data):
    *before, values, bootstrap = brax_arrays(data)
    gradient = jax.grad(lambda values: sum(recipe("compute_gae")(*before, values, bootstrap)).sum())(values)
    assert_close(gradient, np.zeros((T, B)))


def test_brax_keeps_a_nan_behind_a_truncation(data):
    data.values[6, 5] = np.nan
    ours = np.asarray(recipe("compute_gae")(*brax_arrays(data)))
    assert np.isfinite(ours[:, :6, 5]).all() and np.isnan(ours[:, 6, 5]).any()


@pytest.mark.parametrize("time_major", [False, True])
def test_stoix(data, time_major):
    arrays = data.rewards, np.float32(0.9 * ~data.flags), data.values, data.next_values, data.cuts
    r_t, discount_t, v_tm1, v_t, truncation_t = (x if time_major else x.T for x in arrays)
    ours = recipe("stoix_gae")(r_t, discount_t, 0.8, v_tm1, v_t, truncation_t, time_major)
    expected = loops.by_column(loops.gae_with_next_values, *arrays, lam=0.8)
    assert_close([x if time_major else x.T for x in ours], expected)


@pytest.mark.filterwarnings("error")  # a probability passed as a flag would warn
@pytest.mark.parametrize("imagined", [False, True])
def test_dreamer(data, imagined):
    last, term, disc = data.flags | data.cuts, data.flags, 0.9
    if imagined:
        last, term, disc = np.zeros((T, B), np.float32), data.rng.random((T, B), np.float32) / 4, 1
    arrays = [jnp.asarray(x.T) for x in (last, term, data.rewards, data.values, data.next_values)]
    expected = loops.by_column(loops.dreamer, last, term, data.rewards, data.next_values, disc=disc, lam=0.8)
    assert_close(recipe("lambda_return")(*arrays, disc, 0.8), expected.T)
