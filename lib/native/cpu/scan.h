// The scan of one chunk. It builds the steps of a vector, applies them and writes the results in one loop.
#pragma once

#include "rounds.h"

namespace {

// Reads the lanes that start at element `index` of a chunk's arrays.
template <class V>
struct At {
  using Lane = V;
  int64_t index;

  INLINE V operator()(const typename Lanes<V>::Number* numbers) const { return load<V>(numbers + index); }
  INLINE Mask<V> operator()(const Flag* flags) const { return load_mask<V>(flags + index); }
};

// `count` rows of `width` elements. They continue from `carry`, which the scan then replaces, and which has
// room for a row in whole vectors.
template <class T>
struct Rows {
  T* carry;
  int64_t count, width;
};

// Rows that are wider than a vector: each lane is a column. The last vector of a row overlaps the one before
// it, and has a carry of its own, so that both compute the same.
template <bool kReverse, class T, class Step, class Write>
INLINE void scan_wide(const Rows<T> rows, const Step step, const Write write) {
  using V = Vector<T>;
  constexpr int W = kWidth<T>;
  const int64_t whole = rows.width / W * W;
  const auto visit = [=](int64_t index, T* carry) INLINE_LAMBDA {
    const V previous = load<V>(carry), y = step(At<V>{index}).apply(previous);
    write(At<V>{index}, previous, y);
    store(carry, y);
  };
  // Memory is gone through in one direction, so that the CPU sees a stream in each array and fetches ahead.
  constexpr int kSign = kReverse ? -1 : 1;
  int64_t first = kReverse ? rows.count * rows.width - W : 0;
  for (int64_t row = 0; row < rows.count; ++row, first += kSign * rows.width) {
    for (int64_t done = 0; done < whole; done += W) visit(first + kSign * done, rows.carry + done);
    if (whole < rows.width) visit(first + kSign * (rows.width - W), rows.carry + whole);
  }
}

// Narrower rows: a vector holds several, which the rounds compose. This gives the number of elements left.
template <bool kReverse, bool kIsTape, class T, class Step, class Write>
INLINE int scan_narrow(const Rows<T> rows, const Step step, const Write write) {
  using V = Vector<T>;
  constexpr int W = kWidth<T>;
  const Rounds<T, kReverse, kIsTape> rounds(rows.width);
  const int64_t size = rows.count * rows.width;
  V carry = rounds.spread(load<V>(rows.carry));
  for (int64_t done = W; done <= size; done += W) {
    const At<V> at{kReverse ? size - done : done - W};
    const V y = rounds.compose(step(at)).apply(carry);
    write(at, rounds.previous(y, carry), y);
    carry = rounds.next_carry(y);
  }
  store(rows.carry, rounds.collect(carry));
  return size % W;
}

// step(at) gives the operator at a place. write(at, the y that it continues from, its own y) may be called
// twice for an element, so it must not change what either of them reads.
template <bool kReverse, class T, class Step, class Write>
INLINE void scan_rows(const Rows<T> rows, const Step step, const Write write) {
  constexpr int W = kWidth<T>;
  if (rows.width > W) return scan_wide<kReverse>(rows, step, write);
  const int left = rows.width == 1 ? scan_narrow<kReverse, true>(rows, step, write)
                                   : scan_narrow<kReverse, false>(rows, step, write);
  if (left == 0) return;

  // What does not fill a vector goes one by one. The j-th of those continues from recent[j].
  T recent[2 * W];
  memcpy(recent, rows.carry, W * sizeof(T));
  ROLLED for (int j = 0; j < left; ++j) {
    const At<T> at{kReverse ? left - 1 - j : rows.count * rows.width - left + j};
    recent[j + rows.width] = step(at).apply(recent[j]);
    write(at, recent[j], recent[j + rows.width]);
  }
  memcpy(rows.carry, recent + left, rows.width * sizeof(T));
}

}  // namespace
