// The kernel's working memory. A test build, with RETURNSCAN_CHECKS, fills it with NaN before each use, so
// that reading what was never written spoils a result.
#pragma once

#include <cassert>
#include <cstdlib>

#include "simd.h"
#include "sizes.h"

namespace {

#ifdef RETURNSCAN_CHECKS
constexpr bool kChecks = true;
#else
constexpr bool kChecks = false;
#endif

// Marks memory as holding nothing. With all bits set, a float or a double is a NaN.
template <class E>
INLINE E* unwritten(E* data, [[maybe_unused]] int64_t count) {
  if constexpr (kChecks) memset(static_cast<void*>(data), 0xff, count * sizeof(E));
  return data;
}

// Uninitialised memory; `data` is null if there was none.
template <class E>
struct Scratch {
  E* const data;

  explicit Scratch(int64_t count)
      : data(static_cast<E*>(aligned_alloc(64, divide_up(count * sizeof(E) + 1, 64) * 64))) {
    if (data) unwritten(data, count);
  }
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(data); }
};

// Hands out the arrays of one chunk of a job in type T. The next chunk gets the same ones.
template <class T>
class Arena {
  // An array has a vector to spare.
  template <class E>
  static constexpr int kBytesOf = kChunk * sizeof(E) + 64;

 public:
  // The most that a job takes is 24 arrays, if it must convert every input. A test build checks the bound.
  static constexpr int kBytes = 28 * kBytesOf<T>;

  explicit Arena(char* memory) : first_(memory), next_(memory) {}

  template <class E>
  E* take() {
    char* const taken = next_;
    next_ += kBytesOf<E>;
    if constexpr (kChecks) assert(next_ - first_ <= kBytes && "the arena is too small");
    return reinterpret_cast<E*>(unwritten(taken, kBytesOf<E>));
  }

 private:
  char *first_, *next_;
};

}  // namespace
