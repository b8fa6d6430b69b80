#!/usr/bin/env bash
# `make test-cuda`: the CUDA kernel, emulated under the sanitizers, in place of the CPU's. Needs GCC on Linux.
# Arguments: PYTHON, then options for pytest.
set -euo pipefail
cd "$(dirname "$0")/../.."
python=$1
shift
export RETURNSCAN_CUDA_KERNEL=$PWD/build/cuda/emulated.so
mkdir -p build/cuda

g++ -std=c++17 -O1 -g1 -shared -fPIC -fvisibility=hidden -Wall -Wextra -Werror -Wno-unknown-pragmas \
  -fsanitize=address,undefined -fno-sanitize=bool -fno-sanitize-recover=all \
  -isystem "$("$python" -c 'import jax; print(jax.ffi.include_dir())')" \
  tests/cuda/emulated.cc -o "$RETURNSCAN_CUDA_KERNEL"

# An estimator with no fused form only uses the plain scan, so one test of each is enough.
selected='not (serial or associative or chunked or export or categorical)'
selected+=' and (everything_at_once or not (n_step or trace or off_policy))'

# The sanitizer must be loaded first, and with it the C++ library whose exceptions it follows. A report ends
# the process, so pytest must leave the real standard error alone.
LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
  ASAN_OPTIONS=detect_leaks=0:detect_stack_use_after_return=0:malloc_context_size=0:quarantine_size_mb=16 \
  "$python" -m pytest --emulate-cuda --capture=sys tests/cuda tests/estimators tests/tensors/test_on_device.py \
  --ignore tests/estimators/test_distributional.py --ignore tests/cuda/test_build.py \
  -k "$selected" "$@"
