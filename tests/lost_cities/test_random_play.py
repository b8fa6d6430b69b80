import argparse

import jax
import numpy as np
import pytest

import returnscan as rs
from returnscan import lost_cities as lc
from returnscan.arrays.jax_versions import enable_x64
from returnscan.lost_cities import command, plain
from returnscan.workbook import live
from returnscan.workbook.timing import harness

KEY = jax.random.key(0)


def record(state):
    deal = state.deck.words[0], state.deck.words[1]
    return {"scores": lc.scores(state), "turn": state.turn, "illegal": state.illegal, "deal": deal}


@pytest.fixture(scope="module")
def played():
    return jax.device_get(lc.rollout(KEY, 1024, 400, record=record))


def test_random_games_match_the_known_statistics_and_plain_python(played):
    assert played.terminated.any(axis=0).all()
    first_end = played.terminated.argmax(axis=0)  # first games only: later ones are biased to the short
    first_score = played.after["scores"][first_end, np.arange(1024), 0]
    assert abs((first_end + 1).mean() - 143) < 3
    assert abs(first_score.mean() + 32) < 4

    rewards, terminated, _, movers = np.array(plain.rollout(0, 60_000, 1000)).T
    assert abs(len(rewards) / terminated.sum() - 143) < 4
    assert abs(rewards[movers == 0].sum() / terminated.sum() + 32) < 6


def test_rows_follow_on_and_finished_games_are_replaced(played):
    before, after, ended = played.before, played.after, played.terminated
    assert not after["illegal"].any() and not played.truncated.any()
    assert np.array_equal(played.movers, before["turn"] % 2)
    assert np.array_equal(before["turn"][1:], np.where(ended, 0, after["turn"])[:-1])
    change = after["scores"] - before["scores"]
    assert np.array_equal(change, played.rewards[..., None] * (played.movers[..., None] == [0, 1]))
    assert not before["scores"][before["turn"] == 0].any()


def test_a_negative_gamma_gives_the_final_score_difference(played):
    returns = np.asarray(rs.discounted_return(played.rewards, gamma=-1.0, terminated=played.terminated))
    first_end = played.terminated.argmax(axis=0)
    final = played.after["scores"][first_end, np.arange(1024)]
    assert np.array_equal(returns[0], final[:, 0] - final[:, 1])


def deals_of(played):
    return np.stack(played.before["deal"], axis=-1)[played.before["turn"] == 0]


def test_truncation_and_no_deal_is_used_twice(played):
    cut = jax.device_get(lc.rollout(KEY, 1024, 30, max_turns=7, start=played.state, record=record))
    assert np.array_equal(cut.before["turn"][0], played.state.turn)
    assert np.array_equal(cut.truncated, (cut.after["turn"] >= 7) & ~cut.terminated)
    assert cut.terminated.any(), "some game ended by itself while over the limit"
    assert np.array_equal(cut.before["turn"][1:] == 0, (cut.terminated | cut.truncated)[:-1])
    for deals in map(deals_of, (played, cut)):
        assert len(np.unique(deals, axis=0)) == len(deals) > 2048


def test_random_action_is_uniform_over_the_legal_ones(played):
    draw = jax.jit(jax.vmap(lc.random_action, (0, None)))
    keys = jax.random.split(KEY, 20_000)
    for column in range(12):
        state = jax.tree.map(lambda x, column=column: x[column], played.state)
        legal, counts = np.asarray(lc.legal_action_mask(state)), np.bincount(draw(keys, state), minlength=96)
        assert np.array_equal(counts > 0, legal)
        expected = len(keys) / legal.sum()
        assert np.abs(counts[legal] - expected).max() < 5 * np.sqrt(expected)


@pytest.mark.parametrize(("steps", "batch_size"), [(0, 3), (3, 0)])
def test_empty_rollouts(steps, batch_size):
    shapes = jax.eval_shape(lambda: lc.rollout(KEY, batch_size, steps))
    assert shapes.rewards.shape == shapes.movers.shape == (steps, batch_size)
    assert shapes.before is None and shapes.after is None


def test_traces_under_x64_and_strict_rank_promotion():
    with enable_x64(), jax.numpy_rank_promotion("raise"):
        shapes = jax.eval_shape(lambda: lc.rollout(KEY, 2, 3, record=lc.observe))
    assert shapes.rewards.dtype == np.float32
    assert shapes.before.columns.shape == (3, 2, 2, 5, 11)


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"batch_size": -1}, ValueError),
        ({"steps": 2.5}, TypeError),
        ({"max_turns": 0}, ValueError),
        ({"start": 3}, TypeError),
        ({"record": "observe"}, TypeError),
    ],
)
def test_bad_arguments_are_named(change, error):
    with pytest.raises(error, match=next(iter(change))):
        lc.rollout(KEY, **{"batch_size": 2, "steps": 2, **change})


def test_start_must_fit_the_batch(played):
    with pytest.raises(ValueError, match=r"batch_size=2 games.*1024"):
        lc.rollout(KEY, 2, 2, start=played.state)


def run_command(line):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(line.split()))


def test_command_prints_its_lines_and_compiles_nothing_on_the_clock(monkeypatch, capsys):
    compiled_before_each_sample = []

    def seconds_per_call(call, number):
        compiled_before_each_sample.append(len(compilations))
        call()
        return 0.5

    monkeypatch.setattr(harness, "_seconds_per_call", seconds_per_call)
    with live.compilations() as compilations:
        assert run_command("--batch-size 4 --steps 5 --warmup-steps 2 --python-steps 10") == 0
    assert compilations and set(compiled_before_each_sample) == {len(compilations)}
    assert capsys.readouterr().out.split() == [
        f"backend={jax.default_backend()}",
        "batch_size=4",
        "steps=5",
        "elapsed_sec=0.500000",
        "steps_per_sec=40",
        "python_steps_per_sec=20",
        "speedup=2.0",
    ]


@pytest.mark.parametrize("line", ["--batch-size 0", "--steps 0", "--warmup-steps -1", "--seed 99999999999"])
def test_command_refuses_bad_sizes(line):
    with pytest.raises(ValueError, match=line.split()[0]):
        run_command(line)
