"""Plants each fault of faults.toml in a copy of the kernels, and fails unless a sweep catches it.

With arguments, it plants only the faults whose file or text holds one of them.
"""

import os
import shutil
import signal
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

HERE = Path(__file__).parent
NATIVE = HERE.parents[1] / "lib" / "native"
FAULTS = [
    (file, right, wrong)
    for file, changes in tomllib.loads((HERE / "faults.toml").read_text()).items()
    for right, wrong in changes
]


def ways_for(file):
    """The ways of run.sh that could see a fault in this file, with the likeliest first."""
    if file.startswith("cuda/"):
        return ["cuda", "cuda-address"]
    if file == "cpu/simd.h":
        return ["cpu"]
    return ["portable", "thread", "address"] + (["cuda"] if "/" not in file else [])


def first_failure(native, way):
    """The first failure that a sweep reports, or None. Code that does not compile is no catch."""
    with subprocess.Popen(
        ["bash", HERE / "run.sh", way],
        env=os.environ | {"NATIVE": str(native)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    ) as sweep:
        output = ""
        for line in sweep.stdout:
            if line.startswith("FAILED "):
                os.killpg(sweep.pid, signal.SIGTERM)
                return line.removeprefix("FAILED ").strip()
            output += line
    if sweep.returncode:
        sys.exit(f"The sweep could not run:\n{output}")
    return None


def catch(file, right, wrong):
    """How the fault was caught, or None."""
    with tempfile.TemporaryDirectory() as folder:
        native = shutil.copytree(NATIVE, Path(folder) / "native")
        (native / file).write_text((native / file).read_text().replace(right, wrong))
        return next(filter(None, (first_failure(native, way) for way in ways_for(file))), None)


if __name__ == "__main__":
    chosen = [fault for fault in FAULTS if any(word in " ".join(fault) for word in sys.argv[1:] or [""])]
    caught = 0
    for file, right, wrong in chosen:
        failure = catch(file, right, wrong)
        caught += failure is not None
        print(f"{file}: {right!r} -> {wrong!r}\n    {failure or 'NOT CAUGHT'}", flush=True)
    print(f"{caught} of {len(chosen)} faults were caught.")
    sys.exit(not 0 < caught == len(chosen))
