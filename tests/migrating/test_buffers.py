"""The recipes for ring buffers, tapes on disk and sequences of any length."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest

from migrating import control_loops as loops
from migrating.page import assert_close, recipe

GAMMA, LAM = 0.9, 0.8


@pytest.mark.parametrize("writes", [1, 9, 16, 17, 23, 31, 32])
def test_a_ring_buffer_before_and_after_it_wraps(writes):
    rng, size, envs = np.random.default_rng(writes), 16, 8
    rewards, dones, timeouts = np.zeros((3, size, envs), np.float32)
    for slot in np.arange(writes) % size:
        rewards[slot], dones[slot] = rng.standard_normal(envs), rng.random(envs) < 0.2
        timeouts[slot] = dones[slot] * (rng.random(envs) < 0.5)
    buffer = SimpleNamespace(rewards=rewards, dones=dones, timeouts=timeouts, n_steps=4, gamma=GAMMA)
    buffer.pos, buffer.buffer_size = writes % size, size

    ours = recipe("n_step_windows")(buffer)
    ring = {"newest": (writes - 1) % size, "written": min(writes, size), "n": 4, "gamma": GAMMA}
    expected = loops.by_column(loops.ring_windows, rewards, dones, timeouts, **ring)
    assert_close([x[:writes] for x in ours], expected)
    assert ours[2].dtype.kind == "i"


def random_tape(shape):
    rng = np.random.default_rng(0)
    tape = {name: rng.standard_normal(shape, np.float32) for name in ("rewards", "values", "next_values")}
    tape |= {name: np.zeros(shape, bool) for name in ("terminated", "truncated")}
    # With chunks of 10: each flag on a chunk's last and first rows, and an episode over several chunks.
    tape["terminated"][[9, 30, 39]] = tape["truncated"][[19, 20, 39, 44]] = True
    return tape


@pytest.mark.parametrize(("shape", "rows"), [((95,), 1), ((95,), 10), ((95,), 200), ((95, 3), 10)])
def test_a_tape_on_disk_chunk_by_chunk(tmp_path, shape, rows):
    tape = random_tape(shape)
    for name, column in tape.items():
        np.save(tmp_path / name, column)
    on_disk = {name: np.load(tmp_path / f"{name}.npy", mmap_mode="r") for name in tape}
    out = np.memmap(tmp_path / "out", np.float32, "w+", shape=shape)
    recipe("gae_by_chunks")(on_disk, out, gamma=GAMMA, lam=LAM, rows=rows)

    arrays = (
        tape["rewards"],
        GAMMA * ~tape["terminated"],
        tape["values"],
        tape["next_values"],
        tape["truncated"],
    )
    expected, _ = loops.by_column(loops.gae_with_next_values, *(x.reshape(95, -1) for x in arrays), lam=LAM)
    assert_close(out, expected.reshape(shape))


@pytest.mark.parametrize("first_row", [10, 20], ids=["terminated", "truncated"])
def test_a_nan_does_not_cross_an_end_between_chunks(first_row):
    tape, out = random_tape(95), np.zeros(95, np.float32)
    tape["rewards"][first_row] = np.nan
    recipe("gae_by_chunks")(tape, out, gamma=GAMMA, lam=LAM, rows=10)
    assert np.flatnonzero(np.isnan(out)).tolist() == [first_row]


def test_any_length_takes_few_compilations(caplog):
    rng, gae = np.random.default_rng(0), recipe("gae_of_any_length")
    with jax.log_compiles():
        for length in [0, 1, 63, 64, 65, 4096, *range(2, 4096, 61)]:
            rewards, values = rng.standard_normal((2, length), np.float32)
            ends, last_value = rng.random(length) < 0.1, float(rng.normal())
            ours = gae(rewards, values, ends, last_value, GAMMA, LAM)
            arrays = rewards.astype(float), values.astype(float), ends, last_value
            assert_close(ours, loops.gae_from_ends(*arrays, gamma=GAMMA, lam=LAM))
    assert sum(message.startswith("Compiling ") for message in caplog.messages) == 7
