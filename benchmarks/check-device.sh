#!/usr/bin/env bash
# The first run on a new device. It installs nothing, and writes only under the checkout and to `--into`.
# Arguments: PYTHON DEVICE BUDGET, then options for `returnscan measure`. `make check-device` runs this.
set -euo pipefail
if (($# < 3)); then
  echo "usage: bash benchmarks/check-device.sh PYTHON DEVICE SECONDS [--into FOLDER] [other options]" >&2
  exit 2
fi
python=$("$1" -c 'import sys; print(sys.executable)') device=$2 budget=$3
cd "$(dirname "$0")/.."
shift 3
# A CMake that pip installed lies beside the interpreter.
export PATH="$(dirname "$python"):$PATH" PYTHONPATH="$PWD/lib${PYTHONPATH:+:$PYTHONPATH}" PYTHONUNBUFFERED=1
# A mistake in an option shows now, and not after the build and the tests.
results=$("$python" -c 'import argparse, sys
from returnscan.commands.measure import add_arguments
from returnscan.machine.device import choose
add_arguments(parser := argparse.ArgumentParser("check-device.sh PYTHON DEVICE SECONDS"))
print(parser.parse_args(sys.argv[2:]).into or "data/timings")
try: choose(sys.argv[1])
except ValueError as error: sys.exit(f"error: {error}")' "$device" "$@")

kernel=$PWD/build/kernel/$("$python" -c 'import jaxlib; print(jaxlib.__version__)')
mkdir -p "$kernel" "$results"
# Each log is added to as it grows, so it is there even if this is killed. build/kernel has the latest run's.
logged() { tee -a "$results/$1.log" | tee "build/kernel/$1.log"; }

echo "== Building the kernels"
export RETURNSCAN_KERNEL=$kernel/libreturnscan_kernel.so
export RETURNSCAN_CUDA_KERNEL=$kernel/libreturnscan_cuda.so
[ "$device" = gpu ] || export RETURNSCAN_BUILD_CUDA=${RETURNSCAN_BUILD_CUDA:-0}
if command -v ninja >/dev/null; then export CMAKE_GENERATOR=${CMAKE_GENERATOR:-Ninja}; fi
build_fault=
if ! { cmake -S lib/native -B "$kernel" -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$python" &&
  cmake --build "$kernel" --parallel 4; } 2>&1 | logged build >/dev/null; then
  tail -n 20 build/kernel/build.log
  rm -rf "$kernel"
  if command -v cmake >/dev/null; then build_fault="CMake's build failed"; fi
  echo "The kernel did not build, so only the JAX methods can be tested and timed."
fi
"$python" -m returnscan info | logged info

cuda_fault=$(sed -n 's/^CUDA kernel: *not available: //p' build/kernel/info.log)
if [ "${RETURNSCAN_BUILD_CUDA:-}" != 0 ] && [ -n "$cuda_fault" ]; then
  # A machine with no nvcc or no CMake can still time the JAX methods. A build that failed can be mended.
  if [[ -n $build_fault || $cuda_fault == *" failed: "* || ($device == gpu && -f $RETURNSCAN_CUDA_KERNEL) ]]; then
    echo "error: the CUDA kernel cannot be used: ${build_fault:-$cuda_fault}" >&2
    echo "Nothing was tested or timed. See $results/build.log, or set RETURNSCAN_BUILD_CUDA=0 to go on without it." >&2
    exit 1
  fi
  echo "warning: going on WITHOUT the CUDA kernel: $cuda_fault" >&2
fi

echo "== Testing"
telling=(-m pytest -m telling --skip-absent --device "$device" -q -rfEs -p no:cacheprovider)
"$python" "${telling[@]}" tests --ignore tests/tensors 2>&1 | logged tests
# A fault in PyTorch's path says nothing of JAX's, so it does not end the run.
status=0
if "$python" -c 'import importlib.util as u; exit(not u.find_spec("torch"))'; then
  "$python" "${telling[@]}" tests/tensors 2>&1 | logged tensor-tests || status=1
fi

if ((budget <= SECONDS)); then
  echo "error: building and testing took $SECONDS s, which leaves nothing of BUDGET=$budget for timing" >&2
  exit 1
fi
echo "== Timing, for up to $((budget - SECONDS)) s"
# By default an accelerator also gets arrays that are too large for its cache.
shapes=()
if [[ $device != cpu && " $* " != *" --profile "* ]]; then
  shapes=(-p 'shapes=[[4096], [65536], [1000000], [16777216], [128, 8], [16384, 16], [256, 8192], [2048, 8192]]')
fi
"$python" -m returnscan measure --grid-only --time-last --device "$device" --budget $((budget - SECONDS)) \
  ${shapes[@]+"${shapes[@]}"} "$@" 2>&1 | logged timing

if [ "$device" = gpu ] && [ -n "$cuda_fault" ]; then
  echo "The CUDA kernel was NOT tested or timed: $cuda_fault"
elif [ "$device" = gpu ]; then
  echo "The CUDA kernel passed on this GPU, under JAX."
fi
if ((status)); then echo "error: the tests on tensors failed; see $results/tensor-tests.log" >&2; fi
exit "$status"
