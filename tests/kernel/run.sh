#!/usr/bin/env bash
# Builds a kernel and its sweep in each of the ways named, and runs the sweep in two processes.
#   cpu            the whole sweep, on every instruction set
#   portable       the whole sweep, on the portable instruction set alone
#   address        under AddressSanitizer and UBSan
#   thread         under ThreadSanitizer
#   clang          with Clang
#   aarch64        for Arm, under qemu-user
#   coverage       with Clang's counters; fails unless every branch is taken both ways
#   cuda, cuda-address, cuda-coverage    the same for the CUDA kernel, emulated
# The slower ways run a fixed random share of the trials. NATIVE may name another copy of lib/native.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
native=${NATIVE:-$(cd "$here/../../lib/native" && pwd)}
mkdir -p "$here/../../build"
work=$(mktemp -d "$here/../../build/sweep.XXXXXX")
trap 'rm -rf "$work"' EXIT

cpu_has() { [ "$(uname -m)" = x86_64 ] && grep -qw "$1" /proc/cpuinfo 2>/dev/null; }
need() { command -v "$1" >/dev/null || { echo "error: $way needs $1; on Debian, install $2" >&2 && exit 1; }; }
start() { "$@" & jobs+=($!); }
finish() {
  local status=0
  for job in "${jobs[@]}"; do wait "$job" || status=$?; done
  jobs=()
  return "$status"
}
compile() { start "${compiler[@]}" -c "$1" -o "$out/$2.o" "${@:3}"; }
sweep() {
  "${runner[@]}" "$out/sweep" "$1" "$parts" || { echo "FAILED $way: exit status $?" && return 1; }
}

for way in "$@"; do
  out=$work/$way jobs=()
  mkdir "$out"
  compiler=("${CXX:-c++}") runner=(env) checks=() wider=false parts=2
  case $way in
    cpu) wider=true ;;
    portable | cuda) ;;
    address | cuda-address)
      checks=(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all) wider=true parts=40
      if [ "$way" = cuda-address ]; then
        # The emulation switches stacks, and reads flags from memory that it has filled with garbage.
        checks+=(-fno-sanitize=bool) runner=(env ASAN_OPTIONS=detect_stack_use_after_return=0) parts=24
      fi
      ;;
    thread)
      checks=(-O1 -g1 -fsanitize=thread) parts=80
      # ThreadSanitizer cannot lay out its memory under the address randomisation of a recent Linux.
      if setarch -R true 2>/dev/null; then runner=(setarch -R); fi
      ;;
    clang) need clang++ clang && compiler=(clang++ -Werror) wider=true parts=24 ;;
    aarch64)
      need aarch64-linux-gnu-g++ g++-aarch64-linux-gnu && need qemu-aarch64 qemu-user
      compiler=(aarch64-linux-gnu-g++ -Werror -static) runner=(qemu-aarch64) parts=80
      ;;
    coverage | cuda-coverage)
      need clang++ "clang and libclang-rt-dev" && need llvm-cov llvm
      compiler=(clang++ -Wno-unknown-attributes -fprofile-instr-generate -fcoverage-mapping)
      checks=(-O1 -DRETURNSCAN_VECTOR_BYTES=32) # vectors of 16 bytes never reach the rounds between halves
      runner=(env LLVM_PROFILE_FILE="$out/%p.profraw") parts=24
      ;;
    *) echo "error: no way is called $way" >&2 && exit 1 ;;
  esac
  compiler+=(-std=c++17 -O2 -ftree-vectorize -ffp-contract=fast -pthread -I"$native")
  compiler+=(-Wall -Wextra -Wno-psabi)
  checked=(${checks[@]+"${checks[@]}"} -DRETURNSCAN_CHECKS)
  echo "== $way"

  if [[ $way = cuda* ]]; then
    compile "$here/cuda.cc" main "${checked[@]}" -Wno-unknown-pragmas
  else
    kernel=$native/cpu/kernel.cc
    compile "$kernel" portable "${checked[@]}" -DRETURNSCAN_ENTRY=run_portable
    if $wider && cpu_has avx2; then
      compile "$kernel" avx2 "${checked[@]}" -DRETURNSCAN_ENTRY=run_avx2 -mavx2 -mfma
      # A CPU without AVX-512 can still run all but its few intrinsics, at its width.
      widest=(-mavx2 -DRETURNSCAN_VECTOR_BYTES=64)
      if cpu_has avx512bw; then widest=(-mavx512f -mavx512vl -mavx512bw -mavx512dq); fi
      compile "$kernel" avx512 "${checked[@]}" -DRETURNSCAN_ENTRY=run_avx512 -mfma "${widest[@]}"
      compiler+=(-DWITH_WIDER_VECTORS)
    fi
    compile "$native/cpu/pool.cc" pool "${checked[@]}"
    compile "$here/cpu.cc" main
  fi
  finish
  "${compiler[@]}" "${checked[@]}" "$out"/*.o -Wl,--wrap=aligned_alloc -o "$out/sweep"

  start sweep 0
  start sweep 1
  finish
  if [[ $way = *coverage ]]; then
    llvm-profdata merge "$out"/*.profraw -o "$out/profile"
    # The files that both kernels share are counted with the CPU's.
    if [ "$way" = coverage ]; then counted=$native; else counted=$native/cuda; fi
    llvm-cov export "$out/sweep" -instr-profile "$out/profile" |
      "${PYTHON:-python3}" "$here/branches.py" "$counted"
  fi
done
