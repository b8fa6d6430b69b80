"""The audit's verdicts on other libraries, as docs/migrating.md lists them."""

import jax
import numpy as np
import pytest

from returnscan.testing import audit

pytest.importorskip("skrl")
pytest.importorskip("stable_baselines3")
pytest.importorskip("tianshou")
pytest.importorskip("torchrl")

import rlax
import torch
from gymnasium.spaces import Discrete
from skrl.agents.torch.ppo.ppo import compute_gae
from stable_baselines3.common.buffers import RolloutBuffer
from tianshou.algorithm import Algorithm
from tianshou.data import Batch, ReplayBuffer
from torchrl.objectives.value import functional

pytestmark = pytest.mark.standard_promotion


def verdict(function, **options):
    """The faults, and a word for each note."""
    report = audit(function, **options)
    words = {word for word in ("whitened", "time limit", "NaN") for note in report.notes if word in note}
    return list(report.faults), words


def over_columns(function, *axes):
    return jax.jit(jax.vmap(function, axes, 1))


def test_rlax():
    batched_gae = over_columns(rlax.truncated_generalized_advantage_estimation, 1, 1, None, 1)
    batched_lambda = over_columns(rlax.lambda_returns, 1, 1, 1, None)
    batched_vtrace = over_columns(rlax.vtrace_td_error_and_advantage, 1, 1, 1, 1, 1, None)

    def gae(rewards, values, last_value, done, gamma, lam):
        return batched_gae(rewards, gamma * ~done, lam, np.vstack([values, last_value]))

    def lambda_return(rewards, next_values, terminated, truncated, gamma, lam):
        return batched_lambda(rewards, gamma * ~terminated, next_values, lam)

    def vtrace(rewards, values, next_values, log_ratios, done, gamma, lam):
        result = batched_vtrace(values, next_values, rewards, gamma * ~done, np.exp(log_ratios), lam)
        return result.pg_advantage, result.errors + values

    assert verdict(gae) == verdict(vtrace, estimator="vtrace") == ([], {"time limit", "NaN"})
    # A discount alone cannot stand for a time limit, so this use of rlax is at fault.
    assert verdict(lambda_return, estimator="lambda_return")[0] == ["crosses_truncation"]


@pytest.mark.parametrize("name", ["generalized_advantage_estimate", "vec_generalized_advantage_estimate"])
def test_torchrl_gae(name):
    def gae(rewards, values, next_values, done, terminated, gamma, lam):
        tensors = (torch.tensor(x)[..., None] for x in (values, next_values, rewards, done, terminated))
        return [x[..., 0] for x in getattr(functional, name)(gamma, lam, *tensors)]

    def gae_with_some_lam(rewards, values, next_values, done, terminated, gamma, lam):
        return gae(rewards, values, next_values, done, terminated, gamma, max(lam, 3e-7))

    faults = audit(gae, axis=1).faults.values()
    assert [(fault.example["lam"], "IndexError" in fault.table) for fault in faults] == [(0, True)] * (
        "vec" in name
    )
    assert verdict(gae_with_some_lam, axis=1)[0] == []


def test_torchrl_s_vectorised_gae_raises_if_lmbda_is_0():
    ones, never = torch.ones(1, 3, 1), torch.zeros(1, 3, 1, dtype=torch.bool)
    with pytest.raises(IndexError):
        functional.vec_generalized_advantage_estimate(0.9, 0.0, ones, ones, ones, never)


def test_torchrl_vtrace():
    def vtrace(rewards, values, next_values, log_ratios, done, terminated, gamma):
        arrays = log_ratios, 0 * log_ratios, values, next_values, rewards, done, terminated
        results = functional.vtrace_advantage_estimate(gamma, *(torch.tensor(x)[..., None] for x in arrays))
        return [x[..., 0] for x in results]

    assert verdict(vtrace, estimator="vtrace", axis=1)[0] == []


def stable_baselines3(rewards, values, last_value, starts, last_start, gamma, lam):
    T, B = rewards.shape
    buffer = RolloutBuffer(T, Discrete(1), Discrete(1), "cpu", gae_lambda=lam, gamma=gamma, n_envs=B)
    buffer.rewards[:], buffer.values[:], buffer.episode_starts[:] = rewards, values, starts
    buffer.compute_returns_and_advantage(torch.tensor(last_value), last_start)
    return buffer.advantages, buffer.returns


def test_stable_baselines3():
    def as_collected(
        rewards, values, next_values, last_value, starts, last_start, terminated, truncated, gamma, lam
    ):
        rewards = rewards + gamma * next_values * (truncated & ~terminated)
        return stable_baselines3(rewards, values, last_value, starts, last_start, gamma, lam)

    assert verdict(stable_baselines3) == ([], {"time limit", "NaN"})
    assert verdict(as_collected) == ([], {"NaN"})


def test_tianshou():
    def gae(rewards, values, next_values, terminated, truncated, gamma, lam):
        blank = np.zeros(len(rewards))
        buffer = ReplayBuffer.from_data(
            blank, blank, rewards, terminated, truncated, terminated | truncated, blank
        )
        buffer.last_index[0] = len(rewards) - 1
        batch = Batch(rew=rewards, terminated=terminated, truncated=truncated)
        rows = np.arange(len(rewards))
        return Algorithm.compute_episodic_return(batch, buffer, rows, next_values, values, gamma, lam)[::-1]

    assert verdict(gae, shape=(None,)) == ([], {"NaN"})


def skrl(rewards, values, last_value, terminated, truncated, gamma, lam, time_limit_bootstrap=False):
    arrays = {"rewards": rewards, "values": values, "last_values": last_value}
    arrays |= {"terminated": terminated, "truncated": truncated}
    settings = {"discount_factor": gamma, "lambda_coefficient": lam}
    tensors = {name: torch.tensor(x) for name, x in arrays.items()}
    return compute_gae(**tensors, **settings, time_limit_bootstrap=time_limit_bootstrap)[::-1]


def test_skrl():
    def with_bootstrap(rewards, values, next_values, last_value, terminated, truncated, gamma, lam):
        rewards = rewards + gamma * next_values * (truncated & ~terminated)
        return skrl(rewards, values, last_value, terminated, truncated, gamma, lam, time_limit_bootstrap=True)

    assert verdict(with_bootstrap) == ([], {"whitened", "NaN"})
    assert verdict(skrl)[0] == ["crosses_truncation", "bootstraps_from_next_episode"]


def test_by_default_skrl_sums_across_a_time_limit():
    """Without the audit: the first episode earns nothing, yet its return holds the second one's reward."""
    zeros, never = torch.zeros(2, 1), torch.zeros(2, 1, dtype=torch.bool)
    returns, _ = compute_gae(
        rewards=torch.tensor([[0.0], [100.0]]),
        terminated=never,
        truncated=torch.tensor([[True], [False]]),
        values=zeros,
        last_values=zeros[0],
    )
    assert returns[0].item() == pytest.approx(100 * 0.99 * 0.95)
