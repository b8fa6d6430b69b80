"""Ctrl-C and SIGTERM stop a running notebook cleanly. Only child processes are signalled."""

import os
import signal
import subprocess
import sys
import threading
import time

import psutil
import pytest

from returnscan.cli import main

# The command, which signals itself just as its event loop finishes the coroutine with the given name.
SIGNALLED = """
import asyncio, signal, sys
from pathlib import Path
import psutil
from returnscan.cli import main

number, moment, sigint_handler = int(sys.argv[1]), sys.argv[2], getattr(signal, sys.argv[3])
signal.signal(signal.SIGINT, sigint_handler)
run_until_complete = asyncio.BaseEventLoop.run_until_complete

def send(_):
    Path("children").write_text(" ".join(str(child.pid) for child in psutil.Process().children()))
    signal.raise_signal(number)

def run_and_signal(loop, coroutine):
    task = loop.create_task(coroutine)
    if coroutine.__name__ == moment and not Path("children").exists():
        task.add_done_callback(send)
    return run_until_complete(loop, task)

asyncio.BaseEventLoop.run_until_complete = run_and_signal
sys.exit(main(["figures"]))
"""


def run_signalled(number, moment, sigint_handler="default_int_handler"):
    command = [sys.executable, "-c", SIGNALLED, str(int(number)), moment, sigint_handler]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def has_ended(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize(
    ("number", "moment"),
    [
        (signal.SIGTERM, "async_execute_cell"),
        (signal.SIGINT, "async_execute_cell"),
        (signal.SIGTERM, "async_start_new_kernel"),
        (signal.SIGINT, "async_start_new_kernel_client"),
        (signal.SIGTERM, "_async_cleanup_kernel"),
    ],
)
def test_a_signal_between_two_steps_of_a_run(home, write_notebook, number, moment):
    write_notebook("01_a", "", "open('first', 'w').close()")
    write_notebook("02_b", "", "open('second', 'w').close()")
    done = run_signalled(number, moment)
    assert (done.returncode, done.stderr) == (128 + number, "")
    assert list((home / "build").iterdir()) == []
    assert (home / "first").exists() == (moment == "_async_cleanup_kernel")
    assert not (home / "second").exists()
    children = (home / "children").read_text().split()
    assert children or moment == "_async_cleanup_kernel"  # By then the kernel has been shut down.
    assert all(has_ended(int(pid)) for pid in children)


def test_an_ignored_signal_stays_ignored(home, write_notebook):
    write_notebook("01_a", "", "x = 1")
    done = run_signalled(signal.SIGINT, "async_execute_cell", "SIG_IGN")
    assert (done.returncode, done.stderr) == (0, "")
    assert (home / "children").exists() and (home / "build/html/01_a.html").exists()


def test_sigterm_in_a_long_cell_lets_it_clean_up_and_leaves_nothing_behind(home, write_notebook):
    cell = """
import os, pathlib, time
try:
    pathlib.Path("pid").write_text(f"{os.getpid()}\\n")
    time.sleep(600)
finally:
    pathlib.Path("cleaned").touch()
"""
    write_notebook("01_a", "", cell)
    killed, running = home / "build/.staging-999999999-x", home / f"build/.staging-{os.getpid()}-x"
    killed.mkdir(parents=True), running.mkdir()
    with subprocess.Popen([sys.executable, "-m", "returnscan", "figures"]) as command:
        while not ((home / "pid").exists() and (home / "pid").read_text().endswith("\n")):
            assert command.poll() is None
            time.sleep(0.1)
        command.send_signal(signal.SIGTERM)
        assert command.wait(120) == 143
    assert list((home / "build").iterdir()) == [running]
    assert (home / "cleaned").exists() and has_ended(int((home / "pid").read_text()))


def test_a_run_in_another_thread_needs_no_signal_handlers(home, write_notebook):
    write_notebook("01_a", "", "x = 1")
    statuses = []
    thread = threading.Thread(target=lambda: statuses.append(main(["figures"])))
    thread.start()
    thread.join()
    assert statuses == [0] and (home / "build/html/01_a.html").exists()
