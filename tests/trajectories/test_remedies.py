"""The evidence for episodes is ranked, and each remedy that a message offers gives what the message says."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from returnscan.trajectories import add_returns, read, read_tape, to_tape
from returnscan.trajectories.report import spelled_for
from trajectories.random_logs import save

nan = np.nan
pytestmark = pytest.mark.filterwarnings("error")
OFFER = r"\((\w+=[^()]*) in Python\): (\d+) episode"


def returns(table, **options):
    return add_returns(pd.DataFrame(table), gamma=0.5, **options)["return_to_go"].tolist()


def offers(path, **options):
    """Each option that the error or the warnings offer, with the rewards of each episode that it gives."""
    try:
        said = " ".join(read_tape(path, **options).doubts)
    except ValueError as error:
        said = str(error)
    found = {}
    for keywords, episodes in re.findall(OFFER, said):
        offered = eval(f"dict({keywords})")
        tape = read_tape(path, **options | offered)
        assert len(tape.episodes) == int(episodes)
        rewards = [part.tolist() for part in np.split(tape.rewards, tape.episodes["start"][1:])]
        found[sum(offered.items(), ())] = rewards
    return found


EACH_ROW, ALL_ROWS = (
    {("episode_per_row", True): [[1], [2], [4], [8]]},
    {("single_episode", True): [[1, 2, 4, 8]]},
)


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"affinity": [0, 1, 0, 1], "is_weekend": [0, 1, 0, 1]}, EACH_ROW | ALL_ROWS),
        ({"step": [1, 1, 2, 2]}, EACH_ROW),
        ({"step": [0, 0, 0, 0]}, EACH_ROW),
        ({"global_step": [0, 1, 0, 1]}, EACH_ROW),
        ({"episode": [0, 0, 1, 1], "step": 7}, EACH_ROW | {("step", ""): [[1, 2], [4, 8]]}),
        ({"length": [3, 4, 5, 6]}, EACH_ROW),
        ({"gameOver": [0, 1, 0, 1]}, {("done", "gameOver"): [[1, 2], [4, 8]]}),
        ({"new_episode": [1, 0, 1, 0]}, {("start", "new_episode"): [[1, 2], [4, 8]]}),
        (
            {"reset": [0, 1, 0, 0]},
            {("start", "reset"): [[1], [2, 4, 8]], ("done", "reset"): [[1, 2], [4, 8]]},
        ),
        ({"step": [0, 0, 1, 1], "truncated": [0, 0, 1, 0]}, EACH_ROW),
        ({"step": [0, 1, 0, 1], "episode_start": [1, 0, 0, 1]}, {("step", ""): [[1, 2, 4], [8]]}),
        ({"step": [0, 1, 0, 1], "done": [0, 0, 0, 1]}, {("step", ""): [[1, 2, 4, 8]]}),
        (
            {"session": [1, 2, 2, 1], "turn": [1, 1, 0, 0]},
            EACH_ROW | {("episode", "session", "step", "turn"): [[8, 1], [4, 2]]},
        ),
        ({"game_id": [7, 7, 7, 9]}, EACH_ROW | {("episode", "game_id"): [[1, 2, 4], [8]]}),
        ({"game_id": [7, 9, 7, 9]}, EACH_ROW | ALL_ROWS),
        ({"done": 0, "game_over": [0, 1, 0, 1]}, {("done", "game_over"): [[1, 2], [4, 8]]}),
        ({"episode": 0, "dead": [0, 1, 0, 1]}, {}),
        ({"episode": [0, 1, 0, 1]}, EACH_ROW | {("step", ""): [[1, 4], [2, 8]]}),
        ({"episode": [0, 1, 0, 0], "done": [1, 1, 0, 1]}, {("episode", ""): [[1], [2], [4, 8]]}),
        (
            {"episode": [0, 1, 0, 1], "done": [1, 1, 0, 0], "move": [1, 1, 0, 0]},
            {("step", "move"): [[4, 1], [8, 2]]},
        ),
        (
            {"episode": 0, "step": [0, 0, 1, 1], "done": [0, 0, 1, 1], "seed": [1, 2, 1, 2]},
            {("env", "seed"): [[1, 4], [2, 8]]},
        ),
        (
            {"episode": 0, "step": [0, 1, 2, 3], "agent": ["(0, 0)", "(0, 0)", "(1, 0)", "(0, 0)"]},
            {("agent", ""): [[1, 2, 4, 8]]},
        ),
    ],
)
def test_only_readings_that_fit_are_offered(tmp_path, columns, expected):
    assert offers(save(pd.DataFrame({"reward": [1, 2, 4, 8], **columns}), tmp_path / "a.csv")) == expected


def test_options_of_the_reader_are_tried_too(tmp_path):
    for name, rewards in {"a": [1, 2, 4], "b": [8]}.items():
        save(pd.DataFrame({"reward": rewards}), tmp_path / "set" / f"{name}.csv")
    assert offers(tmp_path / "set") == EACH_ROW | ALL_ROWS | {("episode_per_file", True): [[1, 2, 4], [8]]}
    np.savez(tmp_path / "a.npz", rewards=np.ones(5), cuts=[3], seeds=[77], totals=[3.0])
    with pytest.raises(
        ValueError, match=r"apart; if 'cuts' holds [^;]*: 2 episodes of 2 to 3 steps; otherwise"
    ):
        to_tape(read(tmp_path / "a.npz"))


@pytest.mark.parametrize(
    ("rewards", "expected"),
    [
        ([0, 1, 2] * 3, {("rewards_on_arrival", True): [[1, 2]] * 3}),
        ([4, 1, 2] + [0, 1, 2] * 2, {("autoreset", "next-step"): [[4, 1, 2], [1, 2], [1, 2]]}),
        ([0, 0, 2] * 3, {}),
    ],
)
def test_zeros_on_first_rows(tmp_path, rewards, expected):
    table = pd.DataFrame({"reward": rewards, "terminated": [0, 0, 1] * 3})
    assert offers(save(table, tmp_path / "a.csv")) == expected


def test_a_remedy_for_a_void_reward_must_not_leave_out_another(tmp_path):
    table = pd.DataFrame({"reward": [1, 2, 4, 8], "is_last": [0, 1, 0, 1]})
    assert offers(save(table, tmp_path / "a.csv")) == {("truncated", "is_last"): [[1, 2], [4, 8]]}


def test_options_are_spelled_for_the_place():
    for place, spelled in {
        "command": "--done 'game over':",
        "notebook": "options = {'done': 'game over'}:",
    }.items():
        with spelled_for(place), pytest.raises(ValueError, match=re.escape(spelled)):
            returns({"reward": 1, "game over": [0, 1]})


def test_a_remedy_can_be_pasted_into_a_shell():
    with pytest.raises(ValueError, match=re.escape("--done 'info(done)'")):
        returns({"reward": 1, "info(done)": [0, 1]})


def test_odd_steps_and_names():
    for steps in (pd.Categorical([0, 1, 0]), [0, 1, "0"]):
        assert returns({"reward": [1, 2, 4], "step": steps, "done": [0, 1, 1]}) == [2, 2, 4]
    assert returns({pd.NA: 0, "reward": [1, 2], "done": 0}) == [2, 2]
    with pytest.raises(ValueError, match="no column tells the episodes apart"):
        returns({None: 0, "reward": [1, 2]})


def test_each_row_as_an_episode():
    table = {"reward": [1, 2, nan], "episode": 0, "step": 5, "value": 1, "next_value": 8}
    frame = add_returns(pd.DataFrame(table), gamma=0.5, episode_per_row=True)
    assert_array_equal(frame[["return_to_go", "advantage"]], [[1, 0], [2, 1], [nan, nan]])
    assert returns({"reward": 1, "next_value": 8, "truncated": [0, 1]}, episode_per_row=True) == [1, 5]
    with pytest.raises(ValueError, match="drop either it or the other"):
        returns(table, episode_per_row=True, single_episode=True)


@pytest.mark.parametrize("steps", [[0, 1, 0, 0, 1], [1, 2, 1, 1, 2], [4, 8, 4, 4, 8], [1, 2, 0, 0, 1]])
def test_a_count_that_starts_again(steps):
    assert returns({"reward": [1, 2, 4, 8, 16], "step": steps}) == [2, 2, 4, 16, 16]


@pytest.mark.parametrize("steps", [[0, 0, 1, 1], [2, 3, 0, 1], [0, 2, 0, 1], [0, 1, 2, 1], [5, 6, 5, 6]])
def test_a_count_that_proves_nothing(steps):
    with pytest.raises(ValueError, match="no column tells the episodes apart"):
        returns({"reward": 1, "step": steps})


def test_a_count_ends_an_episode_that_the_flag_misses():
    table = {"reward": [1, 2, 4, 8], "step": [0, 1, 0, 1], "done": [0, 0, 0, 1], "next_value": 8}
    with pytest.warns(UserWarning, match="'step' starts again after 1 row with no end flag"):
        assert returns(table) == [4, 6, 8, 8]


@pytest.mark.parametrize(
    "types", [[0, 1, 2], ["FIRST", "MID", "LAST"], ["StepType.FIRST", "StepType.MID", "StepType.LAST"]]
)
@pytest.mark.parametrize("void", [nan, 0])
def test_dm_env(types, void):
    table = {
        "step_type": types * 2,
        "reward": [void, 1, 2] * 2,
        "discount": [void, 1, 0, void, 1, 1],
        "value": 8,
    }
    if void == 0:  # It may be a real reward.
        assert "pass --rewards-on-arrival" in to_tape(pd.DataFrame(table)).doubts[-1]
    else:
        assert_array_equal(returns(table), [2, 2, nan, 4, 6, nan])
    assert_array_equal(returns(table, rewards_on_arrival=True), [2, 2, nan, 4, 6, nan])


def test_a_step_type_that_is_not_dm_envs():
    assert returns({"step_type": ["thought", "tool"], "reward": [0, 2], "done": [0, 1]}) == [1, 2]
    assert returns({"step_type": [0, 1, 2], "reward": [1, 2, 4], "episode": 0}) == [3, 4, 4]
    with pytest.warns(UserWarning, match="--rewards-on-arrival"):
        assert returns({"step_type": [0, 1, 2], "reward": [0, 0, 4], "episode": 0}) == [1, 2, 4]
    with pytest.raises(ValueError, match="--rewards-on-arrival"):  # TF-Agents leaves the last reward void.
        returns({"step_type": [0, 1, 2], "reward": [0, 4, 0]})
    with pytest.raises(ValueError, match="'kind', row 1: 3 is not a step type"):
        returns({"kind": [0, 3], "reward": 1}, step_type="kind")


@pytest.mark.parametrize("reward", ["[-1.]", "-1", "[[-1.]]"])
def test_cells_printed_as_arrays(tmp_path, reward):
    (path := tmp_path / "a.csv").write_text(
        f"reward,value,done\n{reward},[ 0.5],[False]\n{reward},[1.],[ True]\n"
    )
    frame = add_returns(read(path), gamma=0.5, lam=1)
    assert frame[["return_to_go", "advantage"]].to_numpy().tolist() == [[-1.5, -2], [-1, -2]]
    with pytest.raises(ValueError, match="is not a flag"):
        returns({"reward": 1, "done": ["[False  True]"]})


def test_zeros_of_a_discount_cannot_show_a_time_limit():
    table = {"reward": [1, 2, 4, 8, 16], "discount": [1, 0, 1, 1, 1]}
    with pytest.warns(UserWarning, match="cannot show a time limit"):
        assert returns(table) == [2, 2, 12, 16, 16]
    assert returns(table | {"limit": [0, 0, 0, 1, 0]}, truncated="limit") == [2, 2, 8, 8, 16]


def test_a_named_episode_column_whose_ids_come_back():
    table = {"reward": [1, 2, 4], "task": ["a", "b", "a"]}
    with pytest.warns(UserWarning, match="episode 'a' comes back"):
        assert returns(table, episode="task", step="") == [3, 2, 4]
    assert returns(table | {"step": [0, 0, 1]}, episode="task") == [3, 2, 4]


def shards(folder, name, *tables):
    for number, table in enumerate(tables):
        save(pd.DataFrame(table), folder / name.format(number))
    return folder


def lengths(path, **options):
    tape = read_tape(path, **options)
    return tape.episodes["steps"].tolist(), " ".join(tape.doubts)


def test_the_order_comes_from_one_column_in_shards_too(tmp_path):
    table = {"mdp_id": [1, 2], "sequence_number": 0, "step": 1, "reward": 1}
    assert lengths(shards(tmp_path, "{}.parquet", table, table | {"sequence_number": 1})) == ([2, 2], "")


def test_steps_outrank_the_names_of_files(tmp_path):
    first, second = {"step": [0, 1], "done": 0, "reward": 1}, {"step": [2, 3], "done": [0, 1], "reward": 1}
    found, doubts = lengths(shards(tmp_path, "traj_{}.csv", first, second))
    assert found == [4] and "pass --episode-per-file" in doubts
    assert lengths(tmp_path, episode_per_file=True) == ([2, 2], "")
    # A count that goes on after an end as well proves nothing.
    found, doubts = lengths(shards(tmp_path, "traj_{}.csv", first, second, second | {"step": [4, 5]}))
    assert found == [2, 2, 2] and "pass --episode ''" in doubts
    assert lengths(tmp_path, episode="") == ([4, 2], "")


def test_the_users_word_outranks_the_names_of_files(tmp_path):
    shards(tmp_path, "episode_{}.csv", {"reward": [1, 2]}, {"reward": [4]})
    assert lengths(tmp_path) == ([2, 1], "") and lengths(tmp_path, single_episode=True) == ([3], "")
    assert returns(read(tmp_path), episode_per_row=True) == [1, 2, 4]


def test_shards_that_overlap_are_no_sure_recordings(tmp_path):
    shards(tmp_path, "{}.csv", *({"episode": 0, "step": steps, "reward": 1} for steps in ([0, 1], [1, 2])))
    assert "taken as separate recordings" in lengths(tmp_path)[1]
    with pytest.raises(ValueError, match="step 1 is repeated"):
        read_tape(tmp_path, recording="")


@pytest.mark.parametrize("ends", [[2, 4], [3, 5], [2], [3], [4], [5]])
def test_the_flags_show_whether_ends_name_last_rows(tmp_path, ends):
    dones = [0, 0, ends[0] < 4, 0, ends[-1] > 3]
    np.savez(tmp_path / "a.npz", rewards=np.ones(5), dones=dones, episode_ends=ends)
    assert lengths(tmp_path / "a.npz") == ([3, 2] if dones[2] else [5], "")


def test_ends_with_no_flags_that_may_name_last_rows(tmp_path):
    np.savez(tmp_path / "a.npz", rewards=np.ones(5), episode_ends=[2, 4])
    assert "save it with 1 added" in lengths(tmp_path / "a.npz")[1]


@pytest.mark.parametrize("text", ['{"total_steps":2}', '{\n  "id": 0,\n  "total_steps": 2\n}'])
def test_minaris_json_however_it_is_written(tmp_path, text):
    shards(tmp_path, "{}/part-0.parquet", {"rewards": [1, 2, 0], "terminations": False})
    (tmp_path / "0" / "metadata.json").write_text(text)
    assert lengths(tmp_path) == ([2], "")
    (tmp_path / "0" / "metadata.json").write_text('{"run": {"total_steps": 2, "seed": 0}}')
    assert lengths(tmp_path) == ([3], "")


def test_files_of_arrays_with_a_count_that_runs_through_them(tmp_path):
    tables = [{"t": [2 * n, 2 * n + 1], "reward": 1, "terminated": [0, n % 2]} for n in range(3)]
    found, doubts = lengths(shards(tmp_path, "run{}.npz", *tables[:2]))
    assert found == [4] and "pass --episode-per-file" in doubts
    found, doubts = lengths(shards(tmp_path, "run{}.npz", *tables))
    assert found == [2, 2, 2] and "pass --recording ''" in doubts


def test_files_in_which_the_evidence_conflicts(tmp_path):
    success = {"step": [0, 1, 2], "reward": 1, "done": [0, 1, 0]}
    assert "pass --episode-per-file" in lengths(shards(tmp_path / "a", "episode_{}.csv", success, success))[1]
    one_id = {"episode": 0, "reward": [1, 2]}
    assert "pass --episode-per-file" in lengths(shards(tmp_path / "b", "w{}.csv", one_id, one_id))[1]
    (path := tmp_path / "a.jsonl").write_text(
        "\n".join(f'{{"t": {steps}, "reward": {steps}}}' for steps in ([1], [2, 3], [1, 2]))
    )
    assert lengths(path)[0] == [3, 2] and "pass --time-axis 1" in lengths(path)[1]
    assert lengths(path, time_axis=1) == ([1, 2, 2], "")


def test_responses_of_which_some_were_truncated():
    with pytest.warns(UserWarning, match="lengths differ.*--episode-per-row"):
        returns({"reward": 1, "truncated": [0, 1, 0, 1, 0, 0, 1]})
    assert returns({"reward": 1, "truncated": [1, 0, 1, 0, 1]}) == [1, 1.5, 1, 1.5, 1]


def test_which_episodes_the_log_stops_in():
    table = pd.DataFrame({"episode": [0, 1, 0, 2, 1], "t": [0, 0, 1, 0, 1], "reward": 1, "done": 0})
    assert to_tape(table).episodes["unfinished"].tolist() == [False, True, True]
    assert not to_tape(table[::-1]).episodes["unfinished"].any()  # Shuffled rows cannot show it.
    assert to_tape(table[::-1].assign(truncated=0)).episodes["unfinished"].all()


def test_rewards_printed_as_arrays_leave_other_columns_alone(tmp_path):
    (path := tmp_path / "a.csv").write_text('reward,done,tokens\n[-1.],0,[1]\n[2.5],1,"[25, 3]"\n')
    assert read(path).to_dict("list") == {"reward": [-1, 2.5], "done": [0, 1], "tokens": ["[1]", "[25, 3]"]}


def lists_that_split_an_episode(path, steps):
    flags = [0, 1, 0, 0, 0, 1]
    rows = [{"t": step, "reward": 1, "terminated": flag} for step, flag in zip(steps, flags, strict=True)]
    path.write_text(json.dumps([rows[:3], rows[3:]]))
    return path


def test_lists_are_joined_where_a_restarting_count_proves_that_an_episode_goes_on(tmp_path):
    frame = read(lists_that_split_an_episode(tmp_path / "log.json", [0, 1, 0, 1, 2, 3]))
    assert add_returns(frame, gamma=0.5)["return_to_go"].tolist() == [1.5, 1, 1.875, 1.75, 1.5, 1]


def test_lists_stay_apart_with_a_warning_where_the_count_runs_through_every_episode(tmp_path):
    frame = read(lists_that_split_an_episode(tmp_path / "log.json", range(6)))
    with pytest.warns(UserWarning, match="the lists were kept apart.*recording=''"):
        assert add_returns(frame, gamma=0.5)["return_to_go"].tolist() == [1.5, 1, 1, 1.75, 1.5, 1]
    joined = add_returns(frame, gamma=0.5, recording="")
    assert joined["return_to_go"].tolist() == [1.5, 1, 1.875, 1.75, 1.5, 1]
