"""A doubtful reading is said to be so, a plain one is not, and a hint leads to the right answer."""

import json

import numpy as np
import pandas as pd
import pytest

from returnscan.trajectories import add_returns, read, read_tape, to_tape

nan = np.nan
DUMMIES = {"reward": [1, 1, 0, 1, 1, 0, 1, 1], "terminated": [0, 1, 0, 0, 1, 0, 0, 0]}
ARRIVAL = {"reward": [0, 1, 0, 0, 2, 0], "is_last": [0, 0, 1, 0, 0, 1]}
LIMITED = {"reward": 1, "done": [0, 1, 0, 0, 1, 0, 0, 1, 0, 0, 1]}
PADDED = {"reward": 1, "episode": [0, 0, 1, 1], "done": [0, 1, 0, 1], "mask": [1, 1, 1, 0]}


def doubts(table, **options):
    return to_tape(pd.DataFrame(table), **options).doubts


@pytest.mark.parametrize(
    ("table", "doubt"),
    [
        ({"reward": 1, "done": 0, "game_over": [0, 1, 0, 1]}, "no end flag is ever set; if 'game_over'"),
        ({"reward": 1, "episode": 0, "dead": ["no", "yes"]}, "no end flag is ever set; if 'dead'"),
        ({"reward": 1, "done": [0, 1, 1, 1, 0, 1]}, "the end flag repeats on 2 rows"),
        ({"reward": 1, "done": [0, 1, 1], "step": [0, 1, 2]}, "the end flag repeats on 1 row"),
        (DUMMIES, "--autoreset next-step"),
        (LIMITED, "3 episodes end at the longest length, 3 steps"),
        (
            ARRIVAL,
            "was assumed; if a row holds the reward for the action before it, pass --rewards-on-arrival",
        ),
        ({"reward": [12, 30, 9], "episode": [0, 1, 2]}, "an episode's total"),
        (
            PADDED,
            "'mask' was taken to mark padding; if it means something else, such as not done, pass --mask",
        ),
        ({"reward": [1, 2, 4], "episode": 0, "mask": [1, 0, 0]}, "'mask' was taken to mark padding"),
        ({"reward": 1, "done": [0, 0, 0, 1], "mask": [1, 0, 0, 1]}, "'mask' was not used"),
        ({"reward": 1, "episode": 0, "discount": [0, 1]}, "'discount' is 0 on 1 row inside"),
    ],
)
def test_a_doubt(table, doubt):
    [said] = doubts(table)
    assert doubt in said
    with pytest.warns(UserWarning) as warned:
        add_returns(pd.DataFrame(table), gamma=1)
    assert [str(warning.message) for warning in warned] == [said]


@pytest.mark.parametrize(
    ("table", "options"),
    [
        ({"reward": 1, "done": 0, "action": [0, 1, 1, 0, 0], "not_done": 1}, {}),
        ({"reward": 1, "done": 0, "x": [0, 0, 1, 0, 1]}, {}),
        ({"reward": 1, "done": [0, 1], "game_over": [0, 1]}, {}),
        ({"reward": 1, "done": [1, 1, 1]}, {}),
        ({"reward": 1, "done": [0, 1, 1], "step": [0, 1, 0]}, {}),
        ({"reward": 1, "done": [0, 1, 0]}, {}),
        ({"reward": [0, 0, 1] * 50, "terminated": [0, 0, 1] * 50}, {}),
        (DUMMIES, {"autoreset": "same-step"}),
        (DUMMIES, {"autoreset": "next-step"}),
        (LIMITED | {"truncated": 0}, {}),
        (ARRIVAL, {"rewards_on_arrival": True}),
        (ARRIVAL | {"reward": [0, 1, nan] * 2}, {}),
        ({"reward": [1, 1, nan], "episode": 0, "done": [0, 1, 1], "mask": [1, 0, 0]}, {}),
        (PADDED, {"mask": "mask"}),
        (PADDED, {"mask": ""}),
        ({"reward": 1, "episode": [0, 0, 1, 1], "done": [0, 1, 0, 1], "masks": [1, 1, 1, 0]}, {}),
    ],
)
def test_no_doubt(table, options):
    assert doubts(table, **options) == ()


def test_not_done_on_a_last_step_and_its_observation_is_no_padding():
    tape = to_tape(pd.DataFrame({"reward": [1, 2, nan], "episode": 0, "masks": [1, 0, 0]}))
    assert tape.rewards.tolist() == [1, 2] and "'masks' was not used" in tape.doubts[0]


def test_a_named_mask_drops_rows_anywhere():
    table = pd.DataFrame({"reward": [1, 99, 2], "done": [0, 1, 1], "said": [1, 0, 1]})
    np.testing.assert_array_equal(add_returns(table, gamma=0.5, mask="said")["return_to_go"], [2, nan, 2])


def test_dummy_rows_that_are_none():
    assert "2 rows with a reward" in doubts(DUMMIES | {"reward": 1}, autoreset="next-step")[0]
    with pytest.raises(ValueError, match="autoreset must be 'same-step' or 'next-step'"):
        doubts(DUMMIES, autoreset="next")
    with pytest.raises(ValueError, match="found by the end flags"):
        doubts({"reward": [1], "episode": 0}, autoreset="next-step")


def test_a_shard_or_a_list_that_ends_in_mid_episode(tmp_path):
    halves = [{"reward": [1, 2], "done": [0, 0]}, {"reward": [4, 8], "done": [0, 1]}]
    for number, half in enumerate(halves):
        pd.DataFrame(half).to_parquet(tmp_path / f"part-{number}.parquet")
    tape = read_tape(tmp_path)
    assert len(tape.episodes) == 1 and "1 shard ended in mid-episode" in tape.doubts[0]
    tape = read_tape(tmp_path, episode_per_file=True)
    assert len(tape.episodes) == 2 and tape.doubts == ()
    (path := tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, halves)))
    assert "1 list ended in mid-episode" in read_tape(path).doubts[0]
    assert len(read_tape(path, time_axis=1).episodes) == 2
    assert "leaves out 'a.jsonl'" in read_tape(tmp_path, episode_per_file=True).doubts[0]


def test_numbered_folders_that_no_flag_ends(tmp_path):
    for number in (0, 1):
        (tmp_path / str(number)).mkdir()
        pd.DataFrame({"reward": 1, "done": [0, number]}).to_parquet(tmp_path / str(number) / "a.parquet")
    tape = read_tape(tmp_path)
    assert len(tape.episodes) == 2 and "if they continue each other, pass --episode ''" in tape.doubts[0]
    assert len(read_tape(tmp_path, episode="").episodes) == 1


def test_an_observation_at_the_top_of_a_shard_starts_no_recording(tmp_path):
    table = pd.DataFrame({"episode": 0, "reward": [1, nan], "value": [0, 8], "truncated": [1, 1]})
    for row in (0, 1):
        table[row : row + 1].to_parquet(tmp_path / f"part-{row}.parquet")
    assert read_tape(tmp_path).next_values.tolist() == [8]


def test_a_single_episode_is_not_suggested_for_totals_flags_or_offsets(tmp_path):
    (tmp_path / "monitor.csv").write_text('#{"t_start": 0}\nr,l,t\n12,12,0.03\n30,30,0.09\n')
    (tmp_path / "game.csv").write_text("reward,game_over\n1,0\n1,1\n")
    np.savez(tmp_path / "cut.npz", rewards=np.ones(5), cuts=[3])
    for name, hint in {"monitor.csv": "total", "game.csv": "'game_over'", "cut.npz": "'cuts'"}.items():
        with pytest.raises(ValueError, match=hint) as refusal:
            add_returns(read(tmp_path / name), gamma=1)
        assert "single" not in str(refusal.value).replace(str(tmp_path), "")
    assert read_tape(tmp_path / "cut.npz", start="cuts").episodes["steps"].tolist() == [3, 2]
    with pytest.raises(ValueError, match="--single-episode"):
        doubts({"reward": [1, 2]})


@pytest.mark.parametrize(
    ("marks", "order"),
    [
        ({"episode_start": [1, 0, 1, 0]}, [0, 1, 2, 3]),
        ({"episode": [0, 0, 1, 1]}, [0, 1, 2, 3]),
        ({"episode": [0, 0, 1, 1], "step": [0, 1, 0, 1]}, [2, 1, 3, 0]),
    ],
)
def test_a_next_value_where_no_column_marks_terminations(marks, order):
    table = pd.DataFrame({"reward": 1, "value": [0, 0, 8, 0], "next_value": [0, 8, 0, 0], **marks})

    def returns(table):
        return add_returns(table.iloc[order], gamma=0.5)["return_to_go"].sort_index().tolist()

    with pytest.warns(UserWarning, match="1 finished episode .* add a column 'terminated'"):
        assert returns(table) == [3.5, 5, 1.5, 1]
    fixed = table.assign(terminated=[0, 1, 0, 0])
    assert returns(fixed) == [1.5, 1, 1.5, 1] and doubts(fixed.iloc[order]) == ()
    assert doubts(table.assign(truncated=[0, 1, 0, 0])) == ()
    assert doubts(table.assign(next_value=[0, 0, 0, 8])) == ()
