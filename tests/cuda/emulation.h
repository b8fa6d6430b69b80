// CUDA's blocks, warps and barriers on a CPU, with a fiber for each thread. Include it before the kernel.
//
// One warp runs as far as it can before the next one starts, and one block before the next, either first to
// last or last to first. Code that lacks a barrier therefore reads what is stale in one of the two orders.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstring>
#include <functional>
#include <memory>
#include <vector>

namespace emulation {

constexpr unsigned kWarp = 32, kMostSharedBytes = 48 << 10, kStackBytes = 64 << 10;

struct Index {
  unsigned x;
};

// A thread is at a shuffle, at a barrier, or at its end.
struct Stop {
  enum { kShuffle, kBarrier, kEnd } kind;
  int line;

  bool operator!=(Stop other) const { return kind != other.kind || line != other.line; }
};

struct Fiber {
  void* registers[5];
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  bool has_started = false, vote = true;
  Stop stop;
  unsigned shuffles;
  uint64_t offered[2];  // to this shuffle and the last, which a slower lane may still have to read
};

struct Device {
  bool backwards = false, votes = true;
  unsigned char poison = 0;
  int launches = 0;
  void* stream = nullptr;
  Index thread, block;
  std::vector<Fiber> fibers;
  void* scheduler[5];
  char* shared;
  std::function<void()> kernel;
};

inline thread_local Device device;

// The line of a __syncthreads() to leave out, which shows that the tests would miss it.
inline std::atomic<int> dropped_barrier;

// Switching with these builtins is a hundred times faster than with swapcontext, which asks the system.
[[gnu::noipa, gnu::no_sanitize_address]] inline void jump(void** to) { __builtin_longjmp(to, 1); }

[[gnu::noipa, gnu::no_sanitize_address]] inline void pass(void** from, void** to,
                                                          ucontext_t* start = nullptr) {
  if (!__builtin_setjmp(from)) start ? void(setcontext(start)) : jump(to);
}

inline Fiber& self() { return device.fibers[device.thread.x]; }

inline void wait_at(Stop stop) {
  self().stop = stop;
  pass(self().registers, device.scheduler);
}

inline void life_of_fiber() {
  for (;;) device.kernel(), wait_at({Stop::kEnd, 0});
}

inline Stop resume(unsigned thread) {
  device.thread.x = thread;
  Fiber& fiber = self();
  if (fiber.has_started) return pass(device.scheduler, fiber.registers), fiber.stop;
  ucontext_t start;
  getcontext(&start);
  start.uc_stack = {.ss_sp = fiber.stack.get(), .ss_flags = 0, .ss_size = kStackBytes};
  makecontext(&start, life_of_fiber, 0);
  fiber.has_started = true;
  return pass(device.scheduler, nullptr, &start), fiber.stop;
}

inline unsigned nth(unsigned n, unsigned count) { return device.backwards ? count - 1 - n : n; }

// Runs each of `count` parts to its next stop. False if they do not all come to the same one.
template <class Run>
bool together(unsigned count, Stop& stop, Run run) {
  for (unsigned n = 0; n < count; ++n) {
    Stop own;
    if (!run(nth(n, count), own) || (n && own != stop)) return false;
    stop = own;
  }
  return true;
}

inline bool run_warp(unsigned warp, Stop& stop) {
  const auto run_lane = [=](unsigned lane, Stop& own) { return own = resume(warp * kWarp + lane), true; };
  while (together(kWarp, stop, run_lane)) {
    if (stop.kind != Stop::kShuffle) return true;
  }
  return false;
}

inline bool run_block(size_t shared_bytes) {
  std::vector<char> shared(shared_bytes, device.poison);
  device.shared = shared.data();
  for (Fiber& fiber : device.fibers) fiber.shuffles = 0;
  for (Stop stop{}; together(device.fibers.size() / kWarp, stop, run_warp);) {
    if (stop.kind == Stop::kEnd) return true;
    device.votes = std::all_of(device.fibers.begin(), device.fibers.end(), [](auto& f) { return f.vote; });
  }
  device.fibers.clear();  // They are stuck in mid-kernel.
  return false;
}

inline bool barrier(int line, bool vote) {
  if (line == dropped_barrier) return vote;
  self().vote = vote;
  wait_at({Stop::kBarrier, line});
  return device.votes;
}

template <class T>
T shuffle_up(int line, unsigned lanes, T value, unsigned distance) {
  if (lanes != ~0u || distance >= kWarp) std::abort();  // Nothing else is emulated.
  const unsigned thread = device.thread.x, turn = self().shuffles++ % 2;
  std::memcpy(&self().offered[turn], &value, sizeof value);
  wait_at({Stop::kShuffle, line});
  if (thread % kWarp >= distance)
    std::memcpy(&value, &device.fibers[thread - distance].offered[turn], sizeof value);
  return value;
}

}  // namespace emulation

#define __device__
#define __global__
#define __grid_constant__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define threadIdx emulation::device.thread
#define blockIdx emulation::device.block
#define __syncthreads() emulation::barrier(__LINE__, true)
#define __syncthreads_and(vote) emulation::barrier(__LINE__, vote)
#define __shfl_up_sync(...) emulation::shuffle_up(__LINE__, __VA_ARGS__)
#define __ldg(address) (*(address))

inline uint32_t min(uint32_t x, uint32_t y) { return std::min(x, y); }
inline uint32_t max(uint32_t x, uint32_t y) { return std::max(x, y); }
inline uint32_t __umulhi(uint32_t x, uint32_t y) { return uint64_t(x) * y >> 32; }

// An error is its own text.
using cudaError_t = const char*;
constexpr cudaError_t cudaSuccess = nullptr;
inline const char* cudaGetErrorString(cudaError_t error) { return error; }

struct cudaFuncAttributes {};

template <class Argument>
cudaError_t cudaFuncGetAttributes(cudaFuncAttributes*, void (*)(Argument)) {
  return cudaSuccess;
}

template <class Contents>
Contents& shared_memory() {
  return *reinterpret_cast<Contents*>(emulation::device.shared);
}

template <class Argument>
cudaError_t launch(void (*kernel)(Argument), unsigned blocks, unsigned threads, size_t shared_bytes,
                   void* stream, Argument argument) {
  using namespace emulation;
  static_assert(sizeof argument <= 4096, "the limit on a kernel's arguments");
  if (!blocks || threads > 1024 || threads % kWarp || shared_bytes > kMostSharedBytes)
    return "invalid launch";
  if (stream != device.stream) return "a launch on another stream than the caller's";
  if (++device.launches > 2) return "a third launch";
  device.fibers.resize(threads);
  device.kernel = [&] { kernel(argument); };
  for (unsigned n = 0; n < blocks; ++n) {
    device.block.x = nth(n, blocks);
    if (!run_block(shared_bytes)) return "threads wait at different places";
  }
  return cudaSuccess;
}
