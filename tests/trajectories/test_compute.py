"""`returnscan compute`."""

import csv
import io
import os
import signal
import subprocess
import sys
import tracemalloc

import h5py
import jax
import numpy as np
import pytest

from returnscan.cli import main
from returnscan.trajectories import add_returns, read, returns, writing

LOG = "episode,reward,value,done,note\n0,1,1,0,é\n0,2,1,1,b\n1,0.1234567890123456,0,0,c\n"
pytestmark = pytest.mark.filterwarnings("error")


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text(LOG, "utf-8")
    return path


def compute(*arguments):
    return main(["compute", "--gamma", "0.5", *map(str, arguments)])


def test_the_table_goes_to_stdout_and_the_account_to_stderr(log, capsys):
    assert compute(log, "--lam", "1") == 0
    out, err = capsys.readouterr()
    rows = list(csv.reader(io.StringIO(out)))
    assert rows[0] == [*LOG.split()[0].split(","), "return_to_go", "advantage", "lambda_return"]
    assert rows[1][-4:] == ["é", "2", "1", "2"] and len(rows) == 4
    for fact in ("reward = 'reward'", "2 episodes", "1 cut short with no value to bootstrap from", "lam 1"):
        assert fact in err


@pytest.mark.parametrize("suffix", ["csv", "TSV", "jsonl", "csv.gz", "jsonl.zst", "parquet", "npz", "h5"])
def test_output_reads_back_exactly(log, suffix):
    out = log.with_name(f"out.{suffix}")
    assert compute(log, "-o", out) == 0
    frame = read(out)
    assert frame["return_to_go"].tolist() == [2, 2, 0.1234567890123456]
    assert frame["note"].tolist() == ["é", "b", "c"]
    assert set(log.parent.iterdir()) == {log, out}


def test_column_options(log, capsys):
    log.write_text("pay,value,x\n0,a,1\n1,b,1\n2,c,1\n")
    options = ["--reward", "pay", "--value", "", "--single-episode", "--rewards-on-arrival"]
    assert compute(log, *options, "--prefix", "my_", "--max-bytes", "1K", "--keep") == 0
    assert capsys.readouterr().out == "pay,my_return_to_go\n0,2\n1,2\n2,\n"


def test_formulas_stay_text(log, capsys):
    log.write_text("reward,done,=A1\n-1,0,=1+1\n-1,0,@x\n-1,0,-a\n-1,1,-3\n")
    assert compute(log) == 0
    rows = list(csv.reader(io.StringIO(capsys.readouterr().out)))
    assert [row[2] for row in rows] == ["'=A1", "'=1+1", "'@x", "'-a", "-3"]
    assert rows[1][0] == "-1"


def test_the_input_is_never_overwritten(log, capsys):
    link = log.with_name("link.csv")
    link.symlink_to(log)
    for out in (log, link):
        assert compute(log, "-o", out) == 1
        assert "is the input" in capsys.readouterr().err
    assert log.read_text("utf-8") == LOG
    assert compute(log.parent, "-o", log.with_name("out.parquet")) == 1
    assert "shard of the input" in capsys.readouterr().err


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_file_that_a_shard_links_to_is_never_overwritten(log, capsys, link):
    (folder := log.parent / "shards").mkdir()
    link(log, folder / "part-0.csv")
    assert compute(folder, "--keep", "-o", log) == 1
    assert "is the input" in capsys.readouterr().err and log.read_text("utf-8") == LOG


@pytest.mark.parametrize("suffix", ["h5", "npz", "parquet"])
def test_a_full_disk_gives_one_line(log, suffix):
    log.write_text("reward,done,note\n" + "".join(f"{n},1,x{n}\n" for n in range(5000)))
    program = (
        "import resource, sys; from returnscan.cli import main; "
        "resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000)); sys.exit(main(sys.argv[1:]))"
    )
    command = [sys.executable, "-B", "-c", program, "compute", log, "--gamma", "1", "-o", f"out.{suffix}"]
    done = subprocess.run(command, cwd=log.parent, capture_output=True, text=True, check=False)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and done.stderr.count("\n") == 1
    assert list(log.parent.iterdir()) == [log]


def test_text_in_a_semicolon_file_is_not_rewritten(log, capsys):
    log.write_text('reward;done;items;code;x\n0,5;1;1,2;"007";-1,5\n')
    assert compute(log) == 0
    assert capsys.readouterr().out.split()[1] == '0.5,true,"1,2","007","-1,5",0.5'


def test_a_failed_write_leaves_what_was_there(log, monkeypatch):
    def full_disk(frame, file, delimiter):
        file.write(b"episode,")
        raise OSError("No space left on device")

    monkeypatch.setattr(writing, "write_csv", full_disk)
    out = log.with_name("out.csv")
    out.write_text("earlier")
    assert compute(log, "-o", out) == 1
    assert out.read_text() == "earlier" and set(log.parent.iterdir()) == {log, out}


def test_a_bad_file_gives_one_line_and_no_table(log, capsys):
    log.write_text(LOG.replace("0,2,1", "0,two,1"), "utf-8")
    assert compute(log) == 1
    assert capsys.readouterr() == ("", f"error: {log}: column 'reward', row 3: 'two' is not a number\n")


def test_a_column_with_no_role_keeps_its_text(log, capsys):
    cells = ["1700000000.123456789", "+4915112345678", "3.10", "1E5", "007", "True", "NA", "1.0", 'a "b", c']
    with log.open("w", newline="") as file:
        csv.writer(file).writerows([["reward", "done", *"abcdefghi"], [1, 1, *cells]])
    assert compute(log) == 0
    assert list(csv.reader(io.StringIO(capsys.readouterr().out)))[1][2:-1] == cells


def test_writing_over_a_file_keeps_its_mode_and_follows_a_link(log):
    target, link = log.parent / "kept" / "real.csv", log.with_name("link.csv")
    target.parent.mkdir()
    target.write_text("earlier")
    target.chmod(0o640)
    link.symlink_to(target)
    assert compute(log, "-o", link) == 0
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert read(target)["return_to_go"][0] == 2


@pytest.mark.parametrize("name", ["out.csv.gz", "out.npz", "out.h5"])
def test_sigterm_leaves_nothing_behind(log, monkeypatch, name):
    def terminated(*_):
        assert any(log.parent.glob(".returnscan-*"))
        signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None)  # pytest itself is sent no signal

    monkeypatch.setattr(writing, "_batches" if "csv" in name else "_slices", terminated)
    with pytest.raises(SystemExit, match="143"):
        compute(log, "-o", log.with_name(name))
    assert list(log.parent.iterdir()) == [log]


def test_a_wide_table_raises_no_pandas_warning(log, capsys):
    header = ",".join(f"x{number}" for number in range(150))
    (log.parent / "run").mkdir()
    (log.parent / "run" / "episode_1.csv").write_text(f"reward,{header}\n" + "1," * 150 + "1\n")
    assert compute(log.parent / "run") == 0
    assert capsys.readouterr().out.split()[0].endswith("x149,return_to_go")


def test_one_long_text_does_not_widen_every_row(log, capsys):
    log.write_text("reward,done,info\n1,0," + "x" * 50_000 + "\n" + "1,1,ok\n" * 20_000)
    assert compute(log, "-o", log.with_name("warm.csv")) == 0
    tracemalloc.start()
    try:
        assert compute(log, "-o", log.with_name("out.h5")) == 0
        assert compute(log, "-o", log.with_name("out.npz")) == 1
        assert tracemalloc.get_traced_memory()[1] < 50e6  # of 4e9 at that width
    finally:
        tracemalloc.stop()
    assert "column 'info' would take 4,000,200,000 bytes" in capsys.readouterr().err
    with h5py.File(log.with_name("out.h5")) as file:
        assert [len(file["info"][row]) for row in (0, 20_000)] == [50_000, 2]


def test_names_that_hdf5_cannot_hold_are_named(log, capsys):
    log.write_text("reward,done,loss,loss/actor\n1,1,2,3\n")
    assert compute(log, "-o", log.with_name("out.h5")) == 1
    assert "'loss/actor'" in capsys.readouterr().err and list(log.parent.iterdir()) == [log]


def test_tables_are_computed_on_the_first_cpu_whatever_the_default_device(log, monkeypatch):
    if jax.device_count() < 2 and jax.default_backend() == "cpu":
        pytest.skip("needs a second device")
    estimate, used = returns._estimate, []
    monkeypatch.setattr(returns, "_estimate", lambda *given: used.append(estimate(*given)) or used[-1])
    with jax.default_device(jax.devices()[-1]):
        add_returns(read(log), gamma=0.5)
    assert used[0][0].devices() == {jax.devices("cpu")[0]} and used[0][0].dtype == np.float64
