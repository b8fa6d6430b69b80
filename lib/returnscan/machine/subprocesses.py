"""Other processes.

A process fixes its threads and instruction set when it starts JAX, and keeps an accelerator's memory until
it exits. So a command that starts notebooks leaves its own use of the device to another process.
"""

import pickle
import subprocess
import sys
from collections.abc import Callable
from typing import Any

_SERVE = """
import os, pickle, sys
reply = os.fdopen(os.dup(1), "wb")
os.dup2(2, 1)
try:
    function, arguments = pickle.load(sys.stdin.buffer)
    reply.write(pickle.dumps(function(*arguments)))
except (ValueError, OSError) as error:
    reply.write(pickle.dumps(ValueError(str(error))))
reply.close()
"""


def call(function: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
    """`function(*arguments)` in a new process, with the `options` of `subprocess.run`."""
    command, request = [sys.executable, "-P", "-c", _SERVE], pickle.dumps((function, arguments))
    done = subprocess.run(command, input=request, stdout=subprocess.PIPE, **options)
    if done.returncode:
        raise ChildProcessError(f"the process that runs JAX ended with status {done.returncode}")
    if isinstance(result := pickle.loads(done.stdout), ValueError):
        raise result
    return result


def ask(*command: str) -> str | None:
    """What a program prints, or None if it is absent or fails."""
    try:
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError):
        return None
