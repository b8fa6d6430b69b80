#!/usr/bin/env bash
# `make check-device`: the first run on a new device. It installs nothing, and writes only under the checkout.
# Arguments: PYTHON DEVICE BUDGET, then options for `returnscan measure`.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$("$1" -c 'import sys; print(sys.executable)') device=$2 budget=$3
shift 3
# A CMake that pip installed lies beside the interpreter.
export PATH="$(dirname "$python"):$PATH" PYTHONPATH="$PWD/lib${PYTHONPATH:+:$PYTHONPATH}"
"$python" -c 'import sys
from returnscan.machine.device import choose
try: choose(sys.argv[1])
except ValueError as error: sys.exit(f"error: {error}")' "$device"

echo "== Building the kernels"
kernel=$PWD/build/kernel/$("$python" -c 'import jaxlib; print(jaxlib.__version__)')
export RETURNSCAN_KERNEL=$kernel/libreturnscan_kernel.so
export RETURNSCAN_CUDA_KERNEL=$kernel/libreturnscan_cuda.so
[ "$device" = gpu ] || export RETURNSCAN_BUILD_CUDA=0
mkdir -p "$kernel"
if ! { cmake -S lib/native -B "$kernel" -DCMAKE_BUILD_TYPE=Release -DPython_EXECUTABLE="$python" &&
  cmake --build "$kernel" --parallel 4; } >"$kernel.log" 2>&1; then
  tail -n 20 "$kernel.log"
  rm -rf "$kernel"
  echo "The kernel did not build, so only the JAX methods are tested and timed."
fi
"$python" -m returnscan info | tee "$kernel.info"

echo "== Testing"
"$python" -m pytest tests -m telling --skip-absent --device "$device" -q -rs -p no:cacheprovider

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
"$python" -m returnscan measure --grid-only --budget $((budget - SECONDS)) ${shapes[@]+"${shapes[@]}"} "$@"

if [ "$device" = gpu ]; then
  if reason=$(grep -oP 'CUDA kernel: +not available: \K.*' "$kernel.info"); then
    echo "The CUDA kernel was NOT tested or timed: $reason"
  else
    echo "The CUDA kernel passed on this GPU."
  fi
fi
