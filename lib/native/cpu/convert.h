// From the types in which inputs are held to those that the kernel works in. The compiler vectorises these.
#pragma once

#include "chunk.h"

namespace {

struct BFloat16 {
  uint16_t bits;

  INLINE operator float() const { return bit_cast<float>(uint32_t(bits) << 16); }
};

struct Float16 {
  uint16_t bits;

  // The exponent gets float's bias, or all ones if it had them. A subnormal number is read as if it had a
  // leading one, which is then taken off: the arithmetic would flush a subnormal float.
  INLINE operator float() const {
    const int32_t magnitude = bits & 0x7fff, subnormal = -(magnitude < 0x400),
                  special = -(magnitude >= 0x7c00);
    const int32_t widened = (magnitude << 13) + (112 << 23) + (special & 112 << 23) + (subnormal & 1 << 23);
    const float value = bit_cast<float>(widened) - bit_cast<float>(subnormal & 113 << 23);
    return bit_cast<float>(bit_cast<uint32_t>(value) | uint32_t(bits & 0x8000) << 16);
  }
};

template <class To, class From>
void convert_run(To* __restrict to, const void* data, int64_t at, int count, bool reverse) {
  const From* __restrict from = static_cast<const From*>(data) + at;
  const auto one = [=](int64_t i) INLINE_LAMBDA {
    if constexpr (!std::is_same_v<To, Flag>) to[i] = from[i];
    else if constexpr (std::is_class_v<From>) to[i] = (from[i].bits & 0x7fff) != 0;
    else to[i] = from[i] != 0;
  };
  if (count < kConverted) {
    // The empty instruction keeps the compiler from vectorising this loop too, which would slow the build.
    for (int i = 0; i < count; ++i) {
      one(i);
      asm("");
    }
    return;
  }
  for (int64_t done = 0; done < count; done += kConverted) {
    const int64_t last = count - kConverted, step = lesser(done, last), first = reverse ? last - step : step;
    for (int j = 0; j < kConverted; ++j) one(first + j);
  }
}

template <class E>
constexpr Type kTypeOf = std::is_same_v<E, Flag>       ? Type::bool_
                         : std::is_floating_point_v<E> ? (sizeof(E) == 4 ? Type::float32_ : Type::float64_)
                                                       : (sizeof(E) == 4 ? Type::int32_ : Type::int64_);

// Copies `count` elements of the array, starting at its element `at`. `To` is a number, a flag or an id, and
// ids are read in their own type.
template <class To>
INLINE void convert(To* to, const Array& array, int64_t at, int count, bool reverse = false) {
  if (array.type == kTypeOf<To>) {
    memcpy(to, static_cast<const To*>(array.data) + at, count * sizeof(To));
  } else if constexpr (std::is_floating_point_v<To> || std::is_same_v<To, Flag>) {
#define RETURNSCAN_FUNCTION(name, From) convert_run<To, From>,
    static constexpr void (*functions[])(To*, const void*, int64_t, int,
                                         bool) = {RETURNSCAN_TYPES(RETURNSCAN_FUNCTION)};
#undef RETURNSCAN_FUNCTION
    functions[int(array.type)](to, array.data, at, count, reverse);
  }
}

}  // namespace
