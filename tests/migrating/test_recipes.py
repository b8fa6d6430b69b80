"""The recipes of docs/recipes.md, each against a float64 loop."""

import numpy as np
import pytest

from migrating.page import assert_close, recipe

pytestmark = pytest.mark.filterwarnings("error")  # No recipe may leave an end on a masked row.
T, B, AGENTS, GAMMA, LAM = 40, 6, 3, 0.9, 0.8


def test_dead_agents():
    rng = np.random.default_rng(0)
    rewards, values, next_values = rng.normal(size=(3, T, B, AGENTS))
    terminated, truncated = rng.random((2, T, B)) < 0.06
    alive, next_alive = np.ones((2, T + 1, B, AGENTS), bool)
    for t in range(T):
        next_alive[t] = alive[t] & (rng.random((B, AGENTS)) > 0.15)
        alive[t + 1] = next_alive[t] | (terminated | truncated)[t, :, None]
    alive, next_alive = alive[:T], next_alive[:T]
    values[~alive] = next_values[~next_alive] = np.nan

    want = np.zeros((T + 1, B, AGENTS))
    for t, b, agent in np.argwhere(alive)[::-1]:
        want[t, b, agent] = rewards[t, b, agent] - values[t, b, agent]
        if next_alive[t, b, agent] and not terminated[t, b]:
            later = 0 if truncated[t, b] else want[t + 1, b, agent]
            want[t, b, agent] += GAMMA * (next_values[t, b, agent] + LAM * later)
    arrays = rewards, values, next_values, alive, next_alive, terminated, truncated
    assert_close(recipe("agent_gae")(*arrays, GAMMA, LAM).advantages, want[:T])


def test_turns():
    rng = np.random.default_rng(0)
    (rewards, next_values), (terminated, truncated) = rng.normal(size=(2, T, B)), rng.random((2, T, B)) < 0.1
    my_turn, want = rng.random((T, B)) < 0.5, np.zeros((T, B))
    for start, b in np.argwhere(my_turn):
        for t in range(start, T):
            moves = my_turn[start : t + 1, b].sum()
            want[start, b] += GAMMA ** (moves - 1) * rewards[t, b]
            if terminated[t, b] or truncated[t, b]:
                break
        want[start, b] += 0 if terminated[t, b] else GAMMA**moves * next_values[t, b]
    assert_close(recipe("my_returns")(rewards, next_values, terminated, truncated, my_turn, GAMMA), want)


def test_a_running_return_across_rollouts():
    rng = np.random.default_rng(0)
    running, carried = np.zeros(B), 0
    for rewards, done in zip(rng.normal(size=(8, 5, B)), rng.random((8, 5, B)) < 0.2, strict=True):
        got, carried = recipe("running_returns")(rewards, done, carried, GAMMA)
        for t in range(len(rewards)):
            running = GAMMA * running + rewards[t]
            assert_close(got[t], running)
            running[done[t]] = 0


def test_two_hot():
    support = np.array([-4, -1, 0, 0.5, 3])
    returns = np.append(np.random.default_rng(0).uniform(-6, 5, 25), support).reshape(5, 6)
    tents = [np.interp(returns, support, corner) for corner in np.eye(len(support))]
    assert_close(recipe("two_hot")(returns, support), np.stack(tents, -1))
