"""Every format, and every way of saving text, gives one answer; a damaged file gives one line."""

import bz2
import gzip
import json
import lzma
import pickle
import zipfile

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from returnscan.trajectories import add_returns, read, read_tape

CLEAN = "episode,step,reward,done,note\n0,0,1.5,0,é\n0,1,-2,1,b\n1,0,0.25,0,c\n1,1,4,1,d\n"
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
ARRAYS = {"rewards": np.array([1.5, -2, 0.25, 4]), "dones": np.array([0, 1, 0, 1])}
TABLE = pd.DataFrame({"episode": [0, 0, 1, 1], **ARRAYS})
ANSWER = [0.5, -2, 2.25, 4]
pytestmark = pytest.mark.filterwarnings("error", "ignore:4 episodes end at the longest length")


def returns(path, **options):
    return add_returns(read(path, **options), gamma=0.5)["return_to_go"].tolist()


def left_out(path):
    return read(path).attrs["returnscan"]["left_out"]


def lines(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


@pytest.fixture
def save(tmp_path):
    def save(content, name="log.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


SAVED = {
    "headers": CLEAN.replace("episode,step,reward", " Episode ID ,STEP,Reward"),
    "semicolons": EUROPEAN,
    "quoted commas": CLEAN.replace("1.5", '"1,5"').replace("0.25", '"0,25"'),
    "semicolons and points": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": CLEAN.replace(",0,", " , 0 ,").replace("-2", " -2 "),
    "spaces before quotes": '"' + CLEAN.replace(",", '", "').replace("\n", '"\n"')[:-1],
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no final newline": CLEAN.rstrip(),
    "empty rows": "\n" + CLEAN.replace("b\n", "b\n\n,,,,\n  \n# second episode\n") + "\n",
    "title": "Reward\nseed,3,,,\n\n" + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "flags": CLEAN.replace(",0,é", ",no,é").replace(",1,b", ",TRUE,b").replace(",1,d", ",1.0,d"),
    "true flags only": CLEAN.replace(",0,é", ",,é").replace(",0,c", ",,c"),
    "numbers": CLEAN.replace("-2", "\N{MINUS SIGN}2.").replace(",4,", ",+4E0,").replace("0.25", ".25"),
    **{name: CLEAN.encode(name) for name in ("utf-8-sig", "utf-16", "utf-16-be", "cp1252")},
    **{name: CLEAN.encode(name) for name in ("utf-32", "utf-32-le", "utf-32-be")},
}


@pytest.mark.parametrize("how", SAVED)
def test_text_as_people_save_it(save, how):
    frame = read(save(SAVED[how]))
    assert add_returns(frame, gamma=0.5)["return_to_go"].tolist() == ANSWER
    assert frame.shape == (4, 5) and frame["note"].tolist() == ["é", "b", "c", "d"]


def test_compressed_text(save, tmp_path):
    packers = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lzma.compress}
    packers["zst"] = lambda data: pa.compress(data, "zstd", asbytes=True)
    for suffix, pack in packers.items():
        packed = pack(CLEAN.encode())
        assert returns(save(packed, f"log.CSV.{suffix}")) == ANSWER
        with pytest.raises(ValueError, match="cut off"):
            read(save(packed[:-9], f"log.csv.{suffix}"))
        assert returns(save(packed)) == returns(save(CLEAN, f"log.csv.{suffix}")) == ANSWER
    with zipfile.ZipFile(tmp_path / "log.zip", "w") as archive:
        archive.writestr("log.csv", CLEAN)
    assert returns(tmp_path / "log.zip") == ANSWER


def test_names_and_long_ids_are_not_taken_for_numbers(save):
    text = f"episode,reward,agent_code,country,id\n1.1,1,007,NA,{2**60 + 1}\n1.10,1,7,DE,\n"
    frame = add_returns(read(save(text)), gamma=1)
    assert frame.iloc[0].tolist() == ["1.1", 1, "007", "NA", 2**60 + 1, 1]


@pytest.mark.parametrize("text", ["12e4567", "1e45678", "mean", 'a, "b"', 'a\n "b'])
def test_text_beside_the_rewards_comes_through(save, text):
    cell = text.replace('"', '""')
    assert read(save(f'reward,done,note\n1,0,1\n2,1, "{cell}"\n'))["note"].tolist() == ["1", text]


def test_skipped_comments_are_listed(save):
    assert any("#: rows 4" in note for note in read_tape(save(CLEAN.replace("b\n", "b\n#0,2\n"))).notes)


@pytest.mark.parametrize("cell", ['"1,234.5"', '"1.234,5"', '"1 234,5"', "1'234.5"])
def test_thousands_separators(save, cell):
    assert returns(save(f"done,reward\n1,{cell}\n")) == [1234.5]


def test_a_number_that_reads_two_ways_needs_the_option(save):
    for text, as_points, as_commas in [
        ("done;reward\n1;1.234\n", 1.234, 1234),
        ('done,reward\n1,"1,234"\n', 1234, 1.234),
    ]:
        with pytest.raises(ValueError, match=r"'reward', row 2: '1.234' does not fit.*--decimal"):
            read(save(text))
        assert returns(save(text), decimal=".") == [as_points]
        assert returns(save(text), decimal=",") == [as_commas]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "", "the file is empty"),
        ("a.csv", "reward,done\n", "no rows"),
        ("a.csv", "1,0\n2,1\n", "no header row"),
        ("a.csv", "pay,over\n1,1\n", "no reward column among 'pay', 'over'"),
        ("a.csv", "reward,reward,done\n1,2,1\n", "more than one column is named 'reward'"),
        ("a.csv", "Title\n" + CLEAN.replace("b\n", "b\n\n \n").replace("0.25", "x"), "'reward', row 7: 'x'"),
        ("a.csv", EUROPEAN.replace("0,25", "#REF!"), "'reward', row 4: '#REF!' is not a number"),
        ("a.csv", CLEAN.replace("0.25", ""), "'reward', row 4: the reward is missing"),
        ("a.csv", CLEAN[:-6], "row 5 has 3 cells where the header has 5: column 'done' is missing"),
        ("a.csv", CLEAN.replace("1.5", "1,5"), "row 2 has 6 cells"),
        ("a.csv", CLEAN.replace(",b", ',"b'), "'note', row 3: a quote is never closed"),
        ("a.csv", CLEAN.encode("utf-16")[:-1], "cut off"),
        ("a.csv", "episode,reward\n0,1\n0,", "'reward', row 3: the file stops before the reward"),
        ("a.csv", "who,reward,done\na,1,1\nTotal,1,1\n", "'who', row 3: 'Total' marks a summary row"),
        ("a.jsonl", "", "the file is empty"),
        ("a.jsonl", '{"reward": 1, "done": 0}\n\n{"reward": 1, "do', "line 3, .*cut off"),
        ("a.jsonl", lines({"reward": 1, "done": 0}, {"reward": "x", "done": 1}), "'reward', line 2: 'x'"),
        ("a.jsonl", lines({"rewards": [1, 2], "dones": [1]}), "'dones', line 1: holds 1 where"),
        ("a.jsonl", lines({"reward": [1, 2], "done": False}) * 2, "'done', line 1: holds one where.*axis"),
        ("a.jsonl", lines({"ep": 0, "reward": [1, 2], "done": False}) * 2, "'done', line 1: holds one"),
        ("a.jsonl", lines({"rewards": [1, 2], "dones": [0, 0], "step": 0}), "'step', line 1"),
        ("a.jsonl", lines({"reward": 1, "done": 1}, 3), "line 2: expected a JSON object"),
        ("a.pkl", pickle.dumps(ARRAYS), "pickles are never loaded"),
        ("a.xlsx", "x", "unknown file type"),
        *[(f"a.{suffix}", CLEAN, "cut off") for suffix in ("parquet", "npz", "h5")],
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_refusal_is_one_line_that_names_the_file(save, name, content, message):
    with pytest.raises(ValueError, match=f"^[^\n]*{name}: .*{message}.*$"):
        read_tape(save(content, name))


def test_json_steps_batches_and_episodes(save):
    steps = [{**row, "obs": [1, 2], "info": {"lives": 3}} for row in TABLE.to_dict("records")]
    assert returns(save(lines(*steps), "a.jsonl")) == ANSWER
    assert list(read(save(json.dumps(steps, indent=1), "a.json"))) == [*TABLE, "info.lives"]
    batches = [{"type": "SampleBatch", **part.to_dict("list")} for part in (TABLE[:3], TABLE[3:])]
    assert returns(save(lines(*batches), "a.jsonl")) == ANSWER
    episodes = [{"rewards": rewards, "terminated": True} for rewards in ([1.5, -2], [0.25, 4])]
    assert returns(save(lines(*episodes), "a.jsonl")) == ANSWER


def test_json_episodes_may_be_unfinished_and_have_a_final_value(save):
    first = {"rewards": [1, 2], "values": [0, 0, 8], "terminated": False}
    second = {"rewards": [4], "values": [0, 8], "terminated": True}
    assert returns(save(lines(second, first), "a.jsonl")) == [4, 4, 6]
    assert returns(save(lines(first | {"episode": 0}, second | {"episode": 1}), "a.jsonl")) == [4, 6, 4]


def test_json_lines_of_a_vector_environment(save):
    by_step = lines(
        {"step": 0, "reward": [1, 10], "done": [False, True]}, {"step": 1, "reward": [2, 20], "done": False}
    )
    assert returns(save(by_step, "a.jsonl"), time_axis=0) == [2, 10, 2, 20]
    by_environment = lines({"reward": [1, 2], "done": [0, 0]}, {"reward": [10, 20], "done": [1, 0]})
    assert returns(save(by_environment, "a.jsonl"), time_axis=1) == [2, 2, 10, 20]


@pytest.mark.parametrize("keys", [50, 51])
def test_json_episodes_under_keys(save, keys):
    steps = [{"reward": 1, "terminated": 0}, {"reward": 2, "terminated": 1}]
    document = {"run": "a", **{f"game{n}": {"seed": n, "reward": 3, "steps": steps} for n in range(keys)}}
    frame = read(save(json.dumps(document), "a.json"))
    assert add_returns(frame, gamma=0.5)["return_to_go"].tolist() == [2, 2] * keys
    if keys == 50:
        assert set(frame["game7.seed"]) == {7}
    else:
        assert list(frame) == ["episode", "run", "seed", "reward", "terminated"]
        assert frame["seed"].tolist() == np.repeat(range(keys), 2).tolist()


def test_an_unrelated_list_leaves_the_fields_beside_it(save):
    record = {"steps": [{"reward": 1, "value": 0}] * 2, "next": {"value": 8, "obs": [[1, 2]]}}
    with pytest.warns(UserWarning, match="no column marks terminations"):
        assert returns(save(lines(record, record), "a.jsonl")) == [3.5, 5] * 2


def test_a_header_of_numbers(save):
    assert read_tape(save("0,1,2\n0,1,0\n0,2,1\n"), reward="1", done="2").rewards.tolist() == [1, 2]


def test_json_keys_may_differ_between_lines(save):
    steps = [{"reward": 1.5}, {"reward": "-2", "done": True}, {"reward": 0.25, "x": 1}, {"reward": 4}]
    assert returns(save(lines(*steps), "a.jsonl")) == ANSWER


def test_parquet_shards_are_read_in_numeric_order(tmp_path):
    TABLE[:1].to_parquet(tmp_path / "part-2.parquet")
    TABLE[1:].astype({"dones": float}).to_parquet(tmp_path / "part-10.parquet")
    assert returns(tmp_path) == ANSWER
    TABLE.drop(columns="dones").to_parquet(tmp_path / "part-11.parquet")
    with pytest.raises(ValueError, match=r"only one of .* 'part-11\.parquet' has 'dones'"):
        read(tmp_path)


def test_parquet_partitions_and_indexes(tmp_path):
    TABLE.drop(columns="dones").to_parquet(tmp_path / "set", partition_cols=["episode"])
    assert returns(tmp_path / "set") == ANSWER
    TABLE.drop(columns="dones").set_index("episode").to_parquet(tmp_path / "a.parquet")
    assert returns(tmp_path / "a.parquet") == ANSWER


def test_a_parquet_index_that_is_stored_as_a_range(tmp_path):
    frame = pd.DataFrame({"episode": 0, "reward": np.arange(70_000.0)}, pd.RangeIndex(70_000, name="step"))
    frame[::-1].to_parquet(tmp_path / "a.parquet")
    assert (read(tmp_path / "a.parquet")["step"] == frame.index[::-1]).all()
    assert returns(tmp_path / "a.parquet")[:2] == [69_999, 69_998 + 69_999 / 2]
    (tmp_path / "a.parquet").unlink()
    frame[3:4].to_parquet(tmp_path / "a.parquet")
    frame.iloc[[0, 2, 1]].to_parquet(tmp_path / "b.parquet")
    assert returns(tmp_path) == [3, 1.375, 3.5, 2.75]


def test_an_unnamed_parquet_index_is_kept_unless_it_is_row_numbers(tmp_path):
    TABLE.set_axis([7, 1, 3, 2]).to_parquet(tmp_path / "a.parquet")
    assert list(read(tmp_path / "a.parquet")) == list(TABLE)
    TABLE.set_axis(list("abcd")).to_parquet(tmp_path / "a.parquet")
    assert read(tmp_path / "a.parquet").iloc[:, -1].tolist() == list("abcd")


def test_a_table_with_no_rows(tmp_path):
    TABLE.assign(image=b"x")[:0].to_parquet(tmp_path / "a.parquet")
    with pytest.raises(ValueError, match="there are no rows"):
        read_tape(tmp_path / "a.parquet")


def test_shards_that_disagree_on_a_type(tmp_path):
    TABLE.to_parquet(tmp_path / "a.parquet")
    TABLE.astype({"episode": str}).to_parquet(tmp_path / "b.parquet")
    assert returns(tmp_path) == ANSWER * 2
    assert read(tmp_path)["episode"].tolist() == list("0011") * 2


def test_images_are_left_out_and_not_counted(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(4, 50_000), dtype=np.uint8)
    TABLE.assign(image=[image.tobytes() for image in images]).to_parquet(tmp_path / "a.parquet")
    np.savez(tmp_path / "a.npz", image=images, **ARRAYS)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.update(image=images, **ARRAYS)
    for path in list(tmp_path.iterdir()):
        assert list(left_out(path)) == ["image"]
        with pytest.raises(ValueError, match="over the size limit of 10;"):
            read(path, max_bytes=10)
        assert returns(path, max_bytes=2000) == ANSWER


def test_the_limit_is_on_the_unpacked_size(save):
    path = save(gzip.compress(CLEAN.encode() + b"\n" * 100_000), "a.csv.gz")
    with pytest.raises(ValueError, match="--max-bytes"):
        read(path, max_bytes=10_000)
    assert returns(path, max_bytes=200_000) == ANSWER


@pytest.mark.parametrize("groups", [[""], ["episode_0/", "episode_1/"]])
def test_arrays_that_pass_the_limit_together_are_refused_unread(tmp_path, monkeypatch, groups):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in (group + name for group in groups for name in ("rewards", "values", "dones")):
            file.create_dataset(name, 120_000_000 // len(groups), np.float64)
    monkeypatch.setattr(h5py.Dataset, "__getitem__", lambda *_: pytest.fail("an array was read"))
    with pytest.raises(ValueError, match="2,880,000,000 bytes, over the size limit"):
        read(tmp_path / "a.h5")


def test_keep(save):
    assert list(read(save(CLEAN), keep=[])) == ["episode", "step", "reward", "done"]
    with pytest.raises(ValueError, match="no per-step column 'nite'"):
        read(save(CLEAN), keep=["nite"])


def test_npz_leaves_pickles_alone(tmp_path):
    class Marker:
        def __reduce__(self):
            return open, (str(tmp_path / "unpickled"), "w")

    path, pickled = tmp_path / "a.npz", np.array([Marker()] * 4)
    np.savez(
        path,
        infos=pickled,
        totals=np.ones(2),
        rewards=ARRAYS["rewards"][:, None].astype(">f4"),
        **TABLE[["dones"]],
    )
    assert returns(path) == ANSWER
    assert left_out(path).keys() == {"infos", "totals"} and "pickled" in left_out(path)["infos"]
    np.savez(path, timeouts=pickled, **ARRAYS)
    with pytest.warns(UserWarning, match="'timeouts' is named like the truncated but was left out"):
        returns(path)
    np.savez(path, rewards=pickled, dones=ARRAYS["dones"])
    with pytest.raises(ValueError, match=r"'rewards' was left out \(pickled"):
        returns(path)
    assert not (tmp_path / "unpickled").exists()


def test_a_rollout_buffer_needs_its_time_axis(tmp_path):
    path = tmp_path / "a.npz"
    buffer = {"rewards": [[1, 2], [4, 8]], "dones": [[0, 1], [0, 0]], "values": [[0, 0], [0, 0], [16, 32]]}
    np.savez(path, **buffer)
    with pytest.raises(ValueError, match="--time-axis"):
        read(path)
    assert returns(path, time_axis=0) == [7, 12, 2, 24]
    np.savez(path, **{name: np.transpose(array) for name, array in buffer.items()})
    assert returns(path, time_axis=1) == [7, 12, 2, 24]


def test_one_step_of_several_environments(tmp_path):
    np.savez(tmp_path / "a.npz", rewards=np.ones((3, 1), np.longdouble), dones=np.zeros((3, 1)))
    assert returns(tmp_path / "a.npz", time_axis=1) == [1, 1, 1]
    assert read(tmp_path / "a.npz")["rewards"].dtype == np.float64


def test_flags_of_another_length_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", timeouts=np.zeros(5), **ARRAYS)
    with pytest.raises(
        ValueError, match=r"'timeouts' has shape \(5,\) where 'rewards' has \(4,\).*--truncated"
    ):
        read(tmp_path / "a.npz")
    assert read_tape(tmp_path / "a.npz", truncated="").terminated.tolist() == [False, True, False, True]


def test_hdf5_groups(tmp_path):
    path = tmp_path / "a.hdf5"
    with h5py.File(path, "w") as file:
        for number, rewards in ((10, [0.25, 4]), (2, [1.5, -2])):
            fields = {"rewards": rewards, "terminations": [False, True], "observations": np.zeros(3)}
            file.create_group(f"episode_{number}").update(fields, link=h5py.ExternalLink("b.h5", "x"))
    assert returns(path) == ANSWER
    assert read(path)["episode"].tolist() == [2, 2, 10, 10]
    assert left_out(path).keys() == {"observations", "link"}
    with h5py.File(path, "a") as file:
        del file["episode_2/rewards"]
    with pytest.raises(ValueError, match="group 'episode_2' has no rewards"):
        read(path)


def test_hdf5_groups_that_are_not_episodes(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        for name in ("test", "train"):
            file.create_group(name).update(ARRAYS)
    assert returns(tmp_path / "a.h5") == ANSWER * 2


def test_another_encoding_is_named(save):
    path = save(CLEAN.replace("é", "шаг").encode("cp1251"))
    assert read(path, encoding="cp1251")["note"][0] == "шаг"
    assert any("Windows-1252" in note for note in read_tape(path).notes)
    for encoding in ("utf-8", "no such"):
        with pytest.raises(ValueError, match=f"not {encoding} text"):
            read(path, encoding=encoding)


@pytest.mark.parametrize("text", ["1700000000.123456789", "+4915112345678", "9007199254740993.0", "1e999"])
def test_a_number_that_a_float_would_change_stays_text(save, text):
    assert read(save(f"reward,done,x\n1,0,0.5\n1,1,{text}\n"))["x"].tolist() == ["0.5", text]


def test_numbers_that_fit_a_float_become_one(save):
    cells = ["0.30000000000000004", f"{0.1:.18e}", "3.10", "0.0", "NA"]
    column = read(save("reward,done,x\n" + "".join(f"1,1,{cell}\n" for cell in cells)))["x"]
    np.testing.assert_array_equal(column, [0.1 + 0.2, 0.1, 3.1, 0, np.nan])


def test_json_keeps_digits_keys_and_broken_text(save):
    line = '{"reward": 1, "done": 1, "time": 1700000000.123456789, "g": {"h": 1}, "g.h": 2, "x": "a \\ud83d"}'
    path = save(line, "a.jsonl")
    row = {"time": "1700000000.123456789", "g.h (earlier)": 1, "g.h": 2, "x": "a \\ud83d"}
    assert read(path).iloc[0, 2:].to_dict() == row
    assert "two keys give the name 'g.h'" in read_tape(path).doubts[0]
    assert "'done'" in read_tape(save('{"reward": 1, "done": 1, "done": 0}', "a.jsonl")).doubts[0]


@pytest.mark.parametrize("delimiter", [",", "\t"])
def test_a_stray_quote_is_reported_and_a_text_of_many_lines_is_not(save, delimiter):
    stray = 'reward,said,done\n1,"Hello,0\n2,there,1\n3,friend",0\n4,bye,1\n'.replace(",", delimiter)
    assert "'said', row 2: a stray quote" in read_tape(save(stray)).doubts[0]
    meant = 'reward,said,done\n1,"1, 2\nand 3",1\n'.replace(",", delimiter)
    assert read_tape(save(meant)).doubts == ()


@pytest.mark.parametrize("stored", ["dictionary", "differences", "lists", "arrow"])
def test_repeated_text_counts_at_its_full_size(tmp_path, stored):
    rows, prompt, path = 4000, "word " * 6000, tmp_path / "a.parquet"
    prompts = pa.DictionaryArray.from_arrays(np.zeros(rows, np.int32), [prompt])
    table = pa.table({"reward": np.ones(rows), "done": np.ones(rows), "prompt": prompts})
    if stored == "arrow":
        feather.write_feather(table, path := tmp_path / "a.arrow")
    elif stored == "lists":
        pq.write_table(pa.table({"reward": [[1] * rows], "prompt": [prompt]}), path)
    else:
        encoding = {"use_dictionary": False, "column_encoding": {"prompt": "DELTA_BYTE_ARRAY"}}
        table = table.set_column(2, "prompt", prompts.cast(pa.string()))
        pq.write_table(table, path, **encoding if stored == "differences" else {})
    del table
    allocated = getattr(pa.default_memory_pool(), "total_bytes_allocated", None)  # pyarrow 18 does not count
    before = allocated and allocated()
    with pytest.raises(ValueError, match="--max-bytes"):
        read(path, max_bytes=10e6)
    assert not allocated or allocated() - before < 60e6  # of 120e6 for the text
    assert len(read_tape(path, max_bytes=10e6).rewards) == rows
    frame = read(path)
    assert frame["prompt"].iloc[-1] == prompt
    assert stored == "differences" or frame.memory_usage(deep=True).sum() < 1e6


@pytest.mark.parametrize("name", ["a.parquet", "a.feather", "a.npz"])
def test_a_table_can_be_changed_and_keeps_its_types(tmp_path, name):
    table = TABLE.assign(note=list("abab"))
    if name == "a.npz":
        np.savez(tmp_path / name, **TABLE, note=np.array(list("abab")))
    else:
        table = table.assign(kind=table["note"].astype("category"))
        getattr(table, f"to_{name[2:]}")(tmp_path / name)
    frame = read(tmp_path / name)
    pd.testing.assert_frame_equal(frame, table.astype({"dones": bool}))
    frame.loc[0, "rewards"] = 7
    assert frame["rewards"][0] == 7
