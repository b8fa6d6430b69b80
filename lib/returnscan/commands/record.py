"""Record the Gymnasium episodes in data/trajectories."""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from returnscan.machine import files
from returnscan.workbook import require
from returnscan.workbook.context import places

GAMMA = 0.99  # the discount that the critics are fitted for
CRITIC_LAM = 0.9
CRITIC_EPISODES = 150
FEATURES = 128


class Task(NamedTuple):
    """An environment, a rule for acting in it, and how often a random action replaces the rule's."""

    environment: str
    time_limit: int
    episodes: int
    rule: Callable[[Any], Any]
    noise: float


def _balance(state: Any) -> int:
    _, speed, angle, spin = state
    return int(0.1 * speed + 3 * angle + spin > 0)


def _swing_up(state: Any) -> Any:
    cos, sin, spin = state
    missing_energy = 15 * (1 - cos) - spin**2 / 2
    torque = -10 * sin - 2 * spin if cos > 0.85 else missing_energy * spin
    return np.clip([torque], -2, 2).astype(np.float32)


TASKS = {
    "cartpole": Task("CartPole-v1", 200, 40, _balance, 0.6),
    "frozenlake": Task("FrozenLake-v1", 60, 60, lambda state: int("0333000031000210"[state]), 0.03),
    "mountaincar": Task("MountainCar-v0", 200, 16, lambda state: 2 * int(state[1] > 0), 0.3),
    "pendulum": Task("Pendulum-v1", 200, 10, _swing_up, 0.2),
}


def _play(task: Task, episodes: int, seed: int) -> tuple[pd.DataFrame, NDArray[Any], NDArray[Any]]:
    """A table of steps, with the observation before and after each, flattened (one-hot if discrete)."""
    import gymnasium

    env = gymnasium.make(task.environment, max_episode_steps=task.time_limit)
    env.action_space.seed(seed)
    rng = np.random.default_rng([seed, 1])
    rows, moves = [], []
    for episode in range(episodes):
        state, _ = env.reset(seed=None if episode else seed)
        for step in range(task.time_limit):
            action = env.action_space.sample() if rng.random() < task.noise else task.rule(state)
            following, reward, terminated, truncated, _ = env.step(action)
            rows.append((episode, step, float(reward), int(terminated), int(truncated)))
            moves.append([gymnasium.spaces.flatten(env.observation_space, s) for s in (state, following)])
            state = following
            if terminated or truncated:
                break
    env.close()
    before, after = np.array(moves, dtype=np.float64).swapaxes(0, 1)
    return pd.DataFrame(rows, columns=["episode", "step", "reward", "terminated", "truncated"]), before, after


def _fit_critic(task: Task, seed: int) -> Callable[[NDArray[Any]], NDArray[Any]]:
    """Least-squares TD(lambda) on random cosine features of the observation."""
    steps, before, after = _play(task, CRITIC_EPISODES, seed)
    rng = np.random.default_rng([seed, 2])
    width = np.where(before.std(0) > 0, before.std(0), 1.0) * np.sqrt(before.shape[1])
    slopes = rng.normal(size=(before.shape[1], FEATURES)) / width[:, None]
    slopes[:, 0] = 0  # one constant feature
    phases = rng.uniform(-1, 1, FEATURES)

    def features(observations: NDArray[Any]) -> NDArray[Any]:
        return np.cos(observations @ slopes + phases)

    traces = features(before)
    for t in np.flatnonzero(steps["step"] > 0):
        traces[t] += GAMMA * CRITIC_LAM * traces[t - 1]
    change = features(before) - GAMMA * (1 - steps[["terminated"]].to_numpy()) * features(after)
    weights = np.linalg.solve(traces.T @ change + np.eye(FEATURES), traces.T @ steps["reward"].to_numpy())
    return lambda observations: features(observations) @ weights


def record(task: Task, seed: int) -> pd.DataFrame:
    """A task's episodes, one row a step, with the values of a critic fitted on other episodes."""
    critic = _fit_critic(task, 2 * seed + 1)
    steps, before, after = _play(task, task.episodes, 2 * seed)
    return steps.assign(value=critic(before), next_value=critic(after)).round(4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="the folder to write to (default: data/trajectories)")
    parser.add_argument("--seed", type=int, default=0)


def run(args: argparse.Namespace) -> int:
    if args.seed < 0:
        raise ValueError(f"--seed is {args.seed}; it must be 0 or more")
    require("gymnasium")
    folder = args.out or (places.enclosing() or Path.cwd()) / "data" / "trajectories"
    for name, task in TASKS.items():
        steps = record(task, args.seed)
        files.write_whole(folder / f"{name}.csv", steps.to_csv(index=False, lineterminator="\n"))
        ends = steps["terminated"].sum()
        print(f"{name}.csv: {len(steps)} steps, {ends} terminations, {task.episodes - ends} time limits")
    return 0
