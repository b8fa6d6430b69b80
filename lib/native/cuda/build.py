"""Build the CUDA kernel if there is an nvcc. A failure never fails the install: its reason is kept instead.

Arguments: the folder for the results, XLA's include folder, the C++ compiler, and any more flags for nvcc.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
# Code for a card also runs on the later ones of its generation. Newer generations compile the PTX at load.
CARDS = ("sm_75", "sm_80", "sm_90", "sm_100", "sm_120")
PTX = "compute_75"
FROM_PIP = "lib/python3*/*-packages/nvidia/cu[0-9]*/bin"


def find_nvcc() -> str | None:
    """The one that CUDACXX names, or that `jax[cuda13]` brought, or the system's."""
    # An isolated build hides the packages of the environment that it is for. Under pip that is still the
    # interpreter's prefix, and under uv it is on the PATH if it has been activated.
    environments = [Path(sys.prefix), *(Path(folder).parent for folder in os.get_exec_path())]
    from_pip = [str(found) for root in environments for found in root.glob(FROM_PIP)]
    toolkit = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    folders = os.pathsep.join([*from_pip, *os.get_exec_path(), toolkit])
    return os.environ.get("CUDACXX") or shutil.which("nvcc", path=folders)


def ask(*command: str | Path) -> str:
    """What a command prints."""
    return subprocess.check_output(
        command, stderr=subprocess.STDOUT, text=True, errors="replace", timeout=900
    )


def build(library: Path, headers: str, compiler: str, *flags: str) -> str:
    """Build `library`, and say what came of it."""
    if os.environ.get("RETURNSCAN_BUILD_CUDA") == "0":
        return "RETURNSCAN_BUILD_CUDA was 0"
    if not (nvcc := find_nvcc()):
        return 'there was no nvcc; install "jax[cuda13]" or the CUDA toolkit, and then returnscan again'
    try:
        known = ask(nvcc, "--list-gpu-code").split()
        cards = [card for card in CARDS if card in known]
        options = ["-std=c++17", "-O2", "-shared", "-ccbin", compiler, "-isystem", headers]
        options += ["-diag-suppress=1675"]  # The headers shared with the CPU kernel hold pragmas for GCC.
        options += ["-Xcompiler=-fPIC,-fvisibility=hidden", f"-L{Path(nvcc).parents[1] / 'lib'}", *flags]
        # A symbol holds nvcc's process id. Without it two builds are alike, so timings are reused.
        options += ["-Xlinker=--strip-all"]
        options += [f"-gencode=arch={PTX},code=[{','.join([*cards, PTX])}]"]
        print(ask(nvcc, *options, HERE / "kernel.cu", HERE / "handler.cc", "-o", library), end="")
    except (OSError, subprocess.SubprocessError) as error:
        output = (getattr(error, "output", None) or "").strip() or str(error)
        print(output)
        library.unlink(missing_ok=True)
        lines = output.splitlines()
        return f"{nvcc} failed: {next((line for line in lines if 'error' in line), lines[-1]).strip()}"
    return f"built for {', '.join(cards)}"


if __name__ == "__main__":
    folder, *arguments = sys.argv[1:]
    result = Path(folder) / "libreturnscan_cuda.so"
    result.unlink(missing_ok=True)
    result.with_suffix(".txt").write_text(build(result, *arguments), encoding="utf-8")
