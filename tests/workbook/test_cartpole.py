"""The CartPole of the training notebook, against Gymnasium's."""

import json

import gymnasium as gym
import jax
import numpy as np
import pytest

from returnscan.workbook.context import places

pytestmark = pytest.mark.standard_promotion
LIMIT = 200


@pytest.fixture
def notebook():
    """The names that the notebook's imports and its environment define."""
    path = places.shipped() / "notebooks" / "13_training_loop.ipynb"
    sources = ["".join(cell["source"]) for cell in json.loads(path.read_text(encoding="utf-8"))["cells"]]
    names = {"time_limit": LIMIT}
    for source in (source for source in sources if "import jax" in source or "def physics" in source):
        exec(source.replace("wb.start(device)", ""), names)
    return names


def test_every_step_and_every_ending_is_gymnasiums(notebook):
    step, random = jax.jit(notebook["env_step"]), np.random.default_rng(0)
    environment, endings = gym.make("CartPole-v1", max_episode_steps=LIMIT), set()
    # Acting at random drops the pole. Balancing it upright reaches the time limit, and at a lean the edge.
    for episode, lean in enumerate([None, 0, 0.08, -0.08] * 3):
        observation, _ = environment.reset(seed=episode)
        for time in range(LIMIT):
            balancing = lean is not None and observation[2] - lean + 0.3 * observation[3] > 0
            action = int(random.integers(2) if lean is None else balancing)
            state, outcome = step(jax.random.key(time), notebook["State"](observation, time), action)
            observation, reward, terminated, truncated, _ = environment.step(action)
            np.testing.assert_allclose(outcome[0], observation, atol=2e-6)
            assert tuple(outcome[1:]) == (reward, terminated, truncated and not terminated)
            if terminated or truncated:
                assert state.time == 0 and abs(state.observation).max() <= 0.05
                endings.add("time" if not terminated else "edge" if abs(observation[0]) > 2.4 else "fall")
                break
            assert state.time == time + 1 and (state.observation == outcome[0]).all()
    assert endings == {"time", "edge", "fall"}
