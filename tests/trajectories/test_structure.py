"""One set of random episodes, saved in every structure, gives the returns of a plain loop."""

import json

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from returnscan.cli import main
from returnscan.trajectories import add_returns, read, read_tape

LAYOUTS = {}
pytestmark = pytest.mark.filterwarnings("error")


def layout(name, **options):
    """Register a function that saves episodes at a path of this name, with the options that it needs."""
    return lambda save: LAYOUTS.setdefault(save.__name__, (name, save, options)) and save


def episodes(seed):
    """Twelve, so that their numbers do not sort as text. `values` has one more entry than `rewards`."""
    rng = np.random.default_rng(seed)
    return [
        {"rewards": rng.normal(size=steps), "values": rng.normal(size=steps + 1), "terminated": bool(ended)}
        for steps, ended in zip(rng.integers(2, 9, 12), rng.permutation(12) % 2, strict=True)
    ]


def loop(logged):
    """Each step's return and advantage at gamma 0.9 and lam 0.5."""
    rows = []
    for episode in reversed(logged):
        total = after = 0 if episode["terminated"] else episode["values"][-1]
        advantage = 0
        for reward, value in zip(episode["rewards"][::-1], episode["values"][-2::-1], strict=True):
            total, advantage = reward + 0.9 * total, reward + 0.9 * after - value + 0.45 * advantage
            after = value
            rows.append((total, advantage))
    return rows[::-1]


def steps(episode):
    """A row for each step. Only a termination is flagged, so nothing but structure parts the others."""
    last = np.arange(len(episode["rewards"]))[::-1] == 0
    values = {"value": episode["values"][:-1], "next_value": episode["values"][1:]}
    return pd.DataFrame({"reward": episode["rewards"], **values, "terminated": last & episode["terminated"]})


def flagged(episode):
    table = steps(episode)
    return table.assign(truncated=(table.index == len(table) - 1) & ~table["terminated"])


def observed(episode, **filling):
    """With a further row for the final observation."""
    table = flagged(episode).drop(columns="next_value")
    final = {"reward": 0.0, "value": episode["values"][-1], "terminated": False, "truncated": False}
    return pd.concat([table, pd.DataFrame([final | filling])], ignore_index=True)


def plain(episode):
    return {name: np.asarray(field).tolist() for name, field in episode.items()}


def joined(logged, table=flagged):
    return pd.concat(map(table, logged), ignore_index=True)


def made(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def lines(path, records):
    made(path).write_text("".join(json.dumps(record) + "\n" for record in records))


def hdf5(path, arrays):
    with h5py.File(made(path), "w") as file:
        file.update(arrays)


def padded(logged, name, filling):
    longest = max(len(episode[name]) for episode in logged)
    return np.array([np.pad(e[name], (0, longest - len(e[name])), constant_values=filling) for e in logged])


def concatenated(logged):
    flat = {name: np.concatenate([episode[name] for episode in logged]) for name in ("rewards", "values")}
    return flat | {"terminal": [e["terminated"] for e in logged]}, [len(e["rewards"]) for e in logged]


@layout("set")
def minari_hdf5(path, logged):
    groups = {f"episode_{n}/{name}": field for n, e in enumerate(logged) for name, field in e.items()}
    hdf5(path / "data" / "main_data.hdf5", groups)
    (path / "data" / "metadata.json").write_text('{"total_episodes": 12}')


@layout("set")
def minari_parquet(path, logged):
    for number, episode in enumerate(logged):
        observed(episode).to_parquet(made(path / "data" / str(number) / "part-0.parquet"))


@layout("set")
def minari_arrow_with_unflagged_episodes(path, logged):
    for number, episode in enumerate(logged):
        folder = path / "data" / str(number)
        feather.write_feather(observed(episode).drop(columns="truncated"), made(folder / "part-0.arrow"))
        facts = {"id": number, "total_steps": len(episode["rewards"]), "seed": 0}
        (folder / "metadata.json").write_text(json.dumps(facts))


@layout("a.h5")
def d3rlpy_suffixes(path, logged):
    arrays = {f"{name}_{n}": field for n, e in enumerate(logged) for name, field in e.items()}
    hdf5(path, arrays | {"observations_0_1": np.ones((3, 4)), "num_episodes": 12, "version": "2.1"})


@layout("a.npz")
def npz_suffixes(path, logged):
    np.savez(path, **{f"{name}_{n}": c for n, e in enumerate(logged) for name, c in steps(e).items()})


@layout("a.h5")
def d3rlpy_episode_terminals(path, logged):
    table = joined(logged)
    ends = table["terminated"] | table.pop("truncated")
    hdf5(path, dict(table.rename(columns={"terminated": "terminals"}), episode_terminals=ends * 1.0))


@layout("a.npz")
def imitation_offsets(path, logged):
    arrays, lengths = concatenated(logged)
    np.savez(path, indices=np.cumsum(lengths)[:-1], **arrays)


@layout("a.npz")
def cumulative_lengths(path, logged):
    arrays, lengths = concatenated(logged)
    np.savez(path, cu_seqlens=np.cumsum([0, *lengths]), **arrays)


@layout("a.npz")
def episode_lengths(path, logged):
    np.savez(path, episode_lengths=concatenated(logged)[1], **joined(logged, steps))


@layout("a.npz", start="cuts")
def offsets_under_any_name(path, logged):
    arrays, lengths = concatenated(logged)
    np.savez(path, cuts=np.cumsum([0, *lengths[:-1]]), **arrays)


@layout("a.h5")
def episode_ends_beside_the_data(path, logged):
    arrays, lengths = concatenated(logged)
    hdf5(path, {f"data/{name}": arrays[name] for name in arrays} | {"meta/episode_ends": np.cumsum(lengths)})


@layout("a.parquet")
def parquet_lists(path, logged):
    rows = [plain(episode) | {"prompt": "why?", "obs": [[1, 2]], "words": ["a"]} for episode in logged]
    pq.write_table(pa.Table.from_pylist(rows), path, row_group_size=5)


@layout("a.parquet")
def parquet_lists_of_steps(path, logged):
    pq.write_table(pa.table({"steps": [steps(episode).to_dict("records") for episode in logged]}), path)


@layout("a.parquet")
def parquet_lists_of_one(path, logged):
    joined(logged).map(lambda cell: [cell]).to_parquet(path)


@layout("set")
def hugging_face_streams(path, logged):
    for shard in (0, 1):
        table = pa.Table.from_pylist(list(map(plain, logged[6 * shard : 6 * shard + 6])))
        with pa.ipc.new_stream(made(path / f"data-0000{shard}-of-00002.arrow"), table.schema) as stream:
            stream.write(table)
    (path / "state.json").write_text("{}")


@layout("a.csv")
def csv_lists(path, logged):
    pd.DataFrame(steps(episode).to_dict("list") for episode in logged).to_csv(path, index=False)


@layout("a.jsonl")
def json_line_per_episode(path, logged):
    lines(path, map(plain, logged))


@layout("a.jsonl")
def json_steps_in_each_line(path, logged):
    lines(path, [{"seed": 1}, *({"task": "t", "steps": steps(e).to_dict("records")} for e in logged)])


@layout("a.json")
def json_array_of_arrays(path, logged):
    path.write_text(json.dumps([steps(episode).to_dict("records") for episode in logged], indent=1))


@layout("a.json")
def json_nested_lists(path, logged):
    lines(path, [{name: [plain(episode)[name] for episode in logged] for name in logged[0]}])


@layout("a.json")
def json_list_of_episodes(path, logged):
    lines(path, [{"about": {"name": "x"}, "episodes": [steps(e).to_dict("list") for e in logged]}])


@layout("a.json")
def json_named_episodes(path, logged):
    lines(path, [{f"episode_{number}": plain(episode) for number, episode in enumerate(logged)}])


@layout("a.jsonl")
def rllib_policies_that_reuse_ids(path, logged):
    policies = {
        name: joined([steps(e).assign(eps_id=n, t=steps(e).index) for n, e in enumerate(part)], pd.DataFrame)
        for name, part in (("blue", logged[:6]), ("red", logged[6:]))
    }
    halves = (slice(None, 7), slice(7, None))
    batches = ({name: table[half].to_dict("list") for name, table in policies.items()} for half in halves)
    lines(path, ({"type": "MultiAgentBatch", "policy_batches": batch} for batch in batches))


@layout("set")
def file_per_episode(path, logged):
    for number, episode in enumerate(logged):
        steps(episode).to_csv(made(path / f"run_episode_{number}.csv.gz"), index_label="step")
    (path / "README.txt").write_text("Logs")


@layout("set", episode_per_file=True)
def any_file_per_episode(path, logged):
    for number, episode in enumerate(logged):
        lines(path / f"game {number}.jsonl", steps(episode).to_dict("records"))


@layout("set")
def array_files_never_continue(path, logged):
    for number, episode in enumerate(logged):
        np.savez(made(path / f"worker{number}.npz"), **episode)


@layout("set")
def npy_per_field(path, logged):
    for name, column in joined(logged).items():
        np.save(made(path / f"{name}.npy"), column.to_numpy()[:, None])


@layout("set")
def npy_folder_per_episode(path, logged):
    for number, episode in enumerate(logged):
        for name, field in episode.items():
            np.save(made(path / f"traj{number}" / f"{name}.npy"), field)


def sharded(folder, table):
    for number, start in enumerate(range(0, len(table), 5)):
        table[start : start + 5].to_parquet(made(folder / f"file-{number}.parquet"), index=False)


@layout("set")
def lerobot_recordings_in_shards(path, logged):
    for run in range(3):
        tables = [steps(e).assign(episode_index=n) for n, e in enumerate(logged[4 * run : 4 * run + 4])]
        sharded(path / f"run{run}" / "data", pd.concat(tables).rename_axis("frame_index").reset_index())
        pd.DataFrame({"task": ["a"]}).to_parquet(made(path / f"run{run}" / "meta" / "tasks.parquet"))


@layout("set")
def recordings_with_flags_and_no_step(path, logged):
    for run in range(2):
        tables = [flagged(e).assign(episode=n) for n, e in enumerate(logged[6 * run : 6 * run + 6])]
        sharded(path / f"seed{run}", pd.concat(tables))


@layout("set")
def numbered_folders_of_many_episodes(path, logged):
    for month in (0, 1):
        joined(logged[6 * month : 6 * month + 6]).to_parquet(made(path / f"0{month}" / "log.parquet"))


@layout("a.npz", time_axis=1)
def padded_rows_with_a_mask(path, logged):
    tables = [steps(episode).assign(mask=True) for episode in logged]
    np.savez(path, **{name: padded(tables, name, 0 if name == "mask" else 1) for name in tables[0]})


@layout("a.npz", time_axis=0)
def padded_columns_with_lengths_and_final_values(path, logged):
    tables = list(map(steps, logged))
    arrays = {name: padded(tables, name, np.nan).T for name in ("reward", "value")}
    ends = {"terminated": [e["terminated"] for e in logged], "last_value": [e["values"][-1] for e in logged]}
    np.savez(path, lengths=list(map(len, tables)), **arrays, **ends)


@layout("a.csv")
def a_mask_that_means_not_done(path, logged):
    table = joined([flagged(e).assign(episode=n) for n, e in enumerate(logged)], pd.DataFrame)
    table.assign(mask=1 - table["terminated"]).to_csv(path, index=False)


@layout("a.h5")
def a_mask_that_means_not_done_a_row_late(path, logged):
    table = joined(logged)
    hdf5(path, dict(table, masks=np.roll(~(table["terminated"] | table["truncated"]), 1)))


@layout("a.h5")
def torchrl(path, logged):
    table = joined(logged)
    onward = {"reward": table["reward"], "state_value": table["next_value"], "truncated": table["truncated"]}
    onward["done"] = table["terminated"] | table["truncated"]
    before = dict.fromkeys(("done", "terminated", "truncated"), np.zeros(len(table), bool))
    hdf5(path, {f"next/{name}": onward[name] for name in onward} | before | {"state_value": table["value"]})


@layout("a.parquet")
def rlds_discounts(path, logged):
    table = joined(
        [observed(e).assign(is_last=lambda t: t.index == len(t) - 1) for e in logged], pd.DataFrame
    )
    table["discount"] = np.where(table.pop("terminated") | table["is_last"], 0, 0.99)
    table.drop(columns="truncated").to_parquet(path)


@layout("a.csv")
def discounts_as_the_only_terminations(path, logged):
    table = joined(logged)
    table.assign(discount=1 - table.pop("terminated")).to_csv(path, index=False)


@layout("a.parquet")
def empty_label_columns(path, logged):
    joined(logged).assign(agent_id=None, episode_id="", env_id=np.nan).to_parquet(path)


@layout("a.csv", autoreset="next-step")
def dummy_rows_of_interleaved_environments(path, logged):
    tables = [joined(logged[4 * env : 4 * env + 4], observed).assign(env_id=env) for env in range(3)]
    pd.concat(tables).sort_index(kind="stable").to_csv(path, index=False)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", LAYOUTS)
def test_every_structure_gives_the_loops_answer(tmp_path, kind, seed):
    (name, save, options), logged = LAYOUTS[kind], episodes(seed)
    save(tmp_path / name, logged)
    tape = read_tape(tmp_path / name, **options)
    assert tape.episodes["steps"].tolist() == [len(episode["rewards"]) for episode in logged]
    assert tape.episodes["terminated"].tolist() == [episode["terminated"] for episode in logged]
    frame = read(tmp_path / name, **{key: options[key] for key in options.keys() - {"autoreset"}})
    frame = add_returns(frame, gamma=0.9, lam=0.5, autoreset=options.get("autoreset"))
    np.testing.assert_allclose(frame[["return_to_go", "advantage"]].iloc[tape.rows], loop(logged), atol=1e-12)
    assert frame["return_to_go"].count() == len(tape.rows)


@pytest.mark.parametrize("kind", ["minari_parquet", "parquet_lists", "lerobot_recordings_in_shards"])
def test_a_written_table_keeps_the_structure(tmp_path, kind):
    (name, save, _), out = LAYOUTS[kind], tmp_path / "out.csv"
    save(tmp_path / name, episodes(0))
    assert main(["compute", str(tmp_path / name), "--gamma", "0.9", "-o", str(out)]) == 0
    again = add_returns(read(out), gamma=0.9, prefix="again_")
    np.testing.assert_allclose(again["again_return_to_go"].dropna(), np.array(loop(episodes(0)))[:, 0])


def test_names_and_single_entries_become_columns(tmp_path):
    logged = episodes(0)
    lengths = [len(episode["rewards"]) for episode in logged]
    file_per_episode(tmp_path / "set", logged)
    assert read(tmp_path / "set")["episode"].tolist() == np.repeat(range(12), lengths).tolist()
    pd.DataFrame(map(plain, logged)).assign(task=list("abcdefghijkl")).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet")["task"].tolist() == np.repeat(list("abcdefghijkl"), lengths).tolist()


def returns(path, read_options=None, **options):
    return add_returns(read(path, **read_options or {}, **options), gamma=0.5, **options)["return_to_go"]


def test_with_no_flags_each_sequence_is_an_episode(tmp_path):
    np.savez(tmp_path / "a.npz", rewards=[[1, 2], [4, 8]])
    assert returns(tmp_path / "a.npz", {"time_axis": 1}).tolist() == [2, 2, 8, 8]
    lines(tmp_path / "a.jsonl", [{"rewards": [1, 2]}, {"rewards": [4]}])
    assert returns(tmp_path / "a.jsonl").tolist() == [2, 2, 4]
    assert read_tape(tmp_path / "a.jsonl", single_episode=True).episodes["steps"].tolist() == [3]


def test_nested_lists_of_one_length_need_their_time_axis(tmp_path):
    lines(path := tmp_path / "a.json", [{"rewards": [[1, 2], [4, 8]], "dones": [[0, 0], [0, 1]]}])
    with pytest.raises(ValueError, match="--time-axis"):
        read(path)
    assert returns(path, {"time_axis": 1}).tolist() == [2, 2, 8, 8]
    assert returns(path, {"time_axis": 0}).tolist() == [3, 6, 4, 8]


def test_cleanrl_keeps_the_row_after_the_last_apart(tmp_path):
    path, dones = tmp_path / "a.npz", [[0, 0], [0, 0], [1, 0], [0, 0]]
    buffer = {"rewards": np.ones((4, 2)), "values": np.ones((4, 2)), "next_value": [[8, 8]]}
    expected = [1.5, 1, 3.5, 5, 1.875, 1.75, 1.5, 1]
    np.savez(path, dones=dones, next_done=[0, 1], **buffer)
    assert returns(path, {"time_axis": 0}, start="dones").tolist() == expected
    with pytest.raises(ValueError, match=r"'next_done'.*first rows.*--start"):
        read(path, time_axis=0)
    tape = read_tape(path, time_axis=0, start="dones", autoreset="next-step", reward="values", value="")
    assert tape.rows.tolist() == [0, 1, 3, 4, 5, 6, 7] and tape.episodes["terminated"].tolist() == [1, 0, 1]
    np.savez(path, dones=[*dones, [0, 1]], **buffer)
    assert returns(path, {"time_axis": 0}, start="dones").tolist() == expected


def test_what_only_looks_like_structure_is_not_used(tmp_path):
    table = {"rewards": [1, 2, 4], "dones": [0, 0, 1]}
    extras = {"indices": [1], "episode_lengths": [2], "mask": np.ones((3, 2)), "discount": 0.9, "episodes": 7}
    hdf5(tmp_path / "a.h5", table | extras | {"timeout": 1000})
    assert read_tape(tmp_path / "a.h5").episodes["steps"].tolist() == [3]
    shop = pd.DataFrame(table | {"discount": [0, 0.1, 0], "mask": ["a", "b", "c"]})
    assert add_returns(shop, gamma=0.5)["return_to_go"].tolist() == [3, 4, 4]
    np.savez(tmp_path / "agents.npz", reward_0=[1, 2], reward_1=[3, 4], done=[0, 1])
    with pytest.raises(ValueError, match="no reward column among 'reward_0'"):
        read_tape(tmp_path / "agents.npz")


def test_files_named_as_episodes_may_hold_many(tmp_path):
    for number in (100, 200):
        pd.DataFrame({"reward": [1, 2, 4], "done": [0, 1, 0]}).to_parquet(tmp_path / f"ep_{number}.parquet")
    with pytest.warns(UserWarning, match="no column ends 1 episode; .* pass --recording ''"):
        assert returns(tmp_path).tolist() == [2, 2, 4] * 2
    assert returns(tmp_path, recording="").tolist() == [2, 2, 5, 2, 2, 4]


def test_an_error_in_a_folder_names_the_file(tmp_path):
    (tmp_path / "a.csv").write_text("reward,done\n1,1\n")
    (tmp_path / "b.csv").write_text("reward,done\n1,0\nx,1\n")
    with pytest.raises(ValueError, match=r"b\.csv', 3\): 'x' is not a number"):
        read_tape(tmp_path)
    (tmp_path / "b.csv").write_text("reward,done\n1\n")
    with pytest.raises(ValueError, match=r"b\.csv: row 2 has 1 cells"):
        read_tape(tmp_path)
