// Vectors as lane types, as wide as the instruction set that this file is compiled for.
// Arithmetic is the compiler's own; all that differs between instruction sets is here.
#pragma once

#include "../lanes.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif

#define INLINE_LAMBDA __attribute__((always_inline))
#define OUT_OF_LINE __attribute__((noinline))
#define ROLLED _Pragma("GCC unroll 1")
#define UNROLLED _Pragma("GCC unroll 16")

namespace {

#if defined(RETURNSCAN_VECTOR_BYTES)  // for testing a width that the CPU lacks
constexpr int kVectorBytes = RETURNSCAN_VECTOR_BYTES;
#elif defined(__AVX512F__)
constexpr int kVectorBytes = 64;
#elif defined(__AVX2__)
constexpr int kVectorBytes = 32;
#else
constexpr int kVectorBytes = 16;
#endif

using Flag = uint8_t;  // 0 or 1

template <class E, int kBytes>
struct VectorOf {
  typedef E Type __attribute__((vector_size(kBytes)));
};
template <class E, int kBytes = kVectorBytes>
using Vector = typename VectorOf<E, kBytes>::Type;

// How many elements a vector holds.
template <class E>
constexpr int kWidth = kVectorBytes / sizeof(E);

template <class T>
struct VectorLanes {
  using V = Vector<T>;
  using Number = T;
  using Bits = Vector<typename Lanes<T>::Bits>;

  static INLINE V select(Mask<V> mask, V yes, V no) {
#if defined(__AVX2__) && !defined(__AVX512F__) && !defined(RETURNSCAN_VECTOR_BYTES)
    // Not the intrinsic, before which GCC compares the mask with zero once more.
    V chosen;
    if constexpr (sizeof(T) == 4)
      asm("vblendvps %3, %2, %1, %0" : "=x"(chosen) : "x"(no), "xm"(yes), "x"(mask));
    else asm("vblendvpd %3, %2, %1, %0" : "=x"(chosen) : "x"(no), "xm"(yes), "x"(mask));
    return chosen;
#else
    return (V)((mask & (Mask<V>)yes) | (~mask & (Mask<V>)no));
#endif
  }
  static INLINE V zero_where(Mask<V> mask, V x) { return (V)(~mask & (Mask<V>)x); }
  static INLINE V only_where(Mask<V> mask, V x) { return (V)(mask & (Mask<V>)x); }
  static INLINE V add_product_unless(Mask<V> mask, V b, V a, V y) {
#if defined(__FMA__) || defined(__aarch64__)
    return select(mask, b, b + a * y);
#else
    return b + zero_where(mask, a * y);
#endif
  }
};
template <>
struct Lanes<Vector<float>> : VectorLanes<float> {};
template <>
struct Lanes<Vector<double>> : VectorLanes<double> {};

// Memory is read and written at any alignment, and whatever type it was last written as.
template <class V>
INLINE V load(const void* from) {
  V x;
  memcpy(&x, from, sizeof x);
  return x;
}

template <class V>
INLINE void store(void* to, V x) {
  memcpy(to, &x, sizeof x);
}

// On an Ice Lake, a wide batch takes up to twice as long unless its outputs are prefetched. On a Zen 3,
// prefetching made the scan slower.
INLINE bool gains_from_prefetching() {
#ifdef __x86_64__
  return __builtin_cpu_is("intel");
#else
  return false;
#endif
}

// Asks for the cache line of an element, which may lie outside the array. Narrow vectors would ask too often.
template <class V, class E>
INLINE void prepare_to_write([[maybe_unused]] E* array, [[maybe_unused]] int64_t index) {
  if constexpr (sizeof(V) >= 32)
    __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(array) + index * sizeof(E)), 1);
}

// 0, 1, 2... in the lanes.
template <class V>
INLINE Mask<V> lane_numbers() {
  Mask<V> numbers{};
  UNROLLED for (unsigned j = 0; j < sizeof(V) / sizeof(numbers[0]); ++j)
    numbers[j] = j;
  return numbers;
}

// One flag for each lane.
template <class V>
INLINE Mask<V> load_mask(const Flag* flags) {
  using M = Mask<V>;
  if constexpr (std::is_arithmetic_v<V>) {
    return *flags;
  } else {
    constexpr int W = kWidth<typename Lanes<V>::Number>;
#if defined(__AVX512F__)
    if constexpr (W == 16) return -(M)_mm512_maskz_cvtepu8_epi32(0xffff, load<__m128i>(flags));
    else return -(M)_mm512_maskz_cvtepu8_epi64(0xff, _mm_cvtsi64_si128(load<int64_t>(flags)));
#elif defined(__AVX2__) && !defined(RETURNSCAN_VECTOR_BYTES)
    if constexpr (W == 8) return -(M)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128(load<int64_t>(flags)));
    else return -(M)_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(load<int32_t>(flags)));
#else
    if constexpr (W <= 4) {
      // Every lane gets all the flags, and keeps its own. SSE2 can only compare 32 bits at a time.
      using Words = Vector<int32_t>;
      const Words own = (Words{} + 1) << 8 * (lane_numbers<Words>() * W / kWidth<int32_t>);
      return (M)((own & load<std::conditional_t<W == 4, int32_t, int16_t>>(flags)) == own);
    } else {
      return -__builtin_convertvector(load<Vector<Flag, W>>(flags), M);
    }
#endif
  }
}

// Lane j of the result is lane from[j] of x.
template <class V, class Index>
INLINE V permute(V x, Index from) {
#ifdef __clang__
  V moved{};
  UNROLLED for (unsigned j = 0; j < sizeof x / sizeof x[0]; ++j)
    moved[j] = x[from[j]];
  return moved;
#else
  return __builtin_shuffle(x, from);
#endif
}

// The same for constant positions in x and then y.
template <class V, class Index>
INLINE V permute(V x, V y, Index from) {
#ifdef __clang__
  constexpr int W = sizeof x / sizeof x[0];
  V moved{};
  UNROLLED for (int j = 0; j < W; ++j)
    moved[j] = from[j] < W ? x[from[j] % W] : y[from[j] % W];
  return moved;
#else
  return __builtin_shuffle(x, y, from);
#endif
}

INLINE int64_t lesser(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t greater(int64_t a, int64_t b) { return a > b ? a : b; }
INLINE int64_t divide_up(int64_t a, int64_t b) { return (a + b - 1) / b; }

}  // namespace
