// Reading a chunk of an input: in place if it lies there as needed, or else converted and broadcast in cache.
#pragma once

#include "chunk.h"
#include "convert.h"

namespace {

// Fills to[period, count) with copies of to[0, period).
template <class E>
void repeat_pattern(E* to, int period, int count) {
  for (; period < count; period *= 2) memcpy(to + period, to, lesser(period, count - period) * sizeof(E));
}

// Each element `repeat` times over, less the first `skipped`. Up to a vector beyond `count` is overwritten.
template <class E>
void stretch(E* to, const E* from, int64_t repeat, int64_t skipped, int count) {
  for (int64_t at = 0, end = repeat - skipped; at < count; at = end, end += repeat, ++from) {
    Vector<E> copies;
    UNROLLED for (int j = 0; j < kWidth<E>; ++j)
      copies[j] = *from;
    for (; at < lesser(end, count); at += kWidth<E>) store(to + at, copies);
  }
}

// `gather_rows`, for an array that has fewer columns than the job.
template <class E>
OUT_OF_LINE void broadcast_rows(E* to, const Array& array, const Chunk& chunk, int64_t first, int rows) {
  const auto [repeat, count] = array.columns;
  // The columns that differ from their neighbours, of which the array holds one period.
  const int64_t begin = chunk.column / repeat, start = begin % count;
  const int width = (chunk.column + chunk.width - 1) / repeat + 1 - begin;
  const int period = lesser(count, width), head = lesser(period, count - start);
  E distinct[kChunk];
  unwritten(distinct, kChunk);
  if (start == 0 && width == count) {
    convert(distinct, array, first * count, rows * width);
  } else {
    for (int row = 0; row < rows; ++row) {
      convert(distinct + row * width, array, (first + row) * count + start, head);
      convert(distinct + row * width + head, array, (first + row) * count, period - head);
      repeat_pattern(distinct + row * width, period, width);
    }
  }
  if (repeat == 1) memcpy(to, distinct, rows * width * sizeof(E));
  else stretch(to, distinct, repeat, chunk.column % repeat, rows * chunk.width);
}

// `rows` rows of the chunk's columns, from the array's row `first`, which counts through all its slabs.
template <class E>
INLINE void gather_rows(E* to, const Job& job, const Array& array, const Chunk& chunk, int64_t first,
                        int rows) {
  if (array.columns.count != job.inner) return broadcast_rows(to, array, chunk, first, rows);
  convert(to, array, first * job.inner + chunk.column, rows * chunk.width, job.reverse);
}

INLINE int64_t first_row_of(const Job& job, const Array& array, int64_t slab) {
  return (array.slabs.count == job.outer ? slab : slab / array.slabs.repeat % array.slabs.count) * array.rows;
}

// Row t gets the array's row t + shift. Where there is none it gets `beyond`, which is one row, or else 0.
template <class E>
OUT_OF_LINE void gather(E* to, const Job& job, const Array& array, Chunk chunk, int shift,
                        const Array& beyond) {
  const bool timeless = array.rows == 1 && shift == 0;
  if (array.rows == job.length && shift == 0 && array.slabs.count == job.outer) {
    return gather_rows(to, job, array, chunk, chunk.slab * job.length + chunk.row, chunk.slabs * chunk.rows);
  }
  if (timeless && array.slabs.count == 1) chunk.rows *= chunk.slabs, chunk.slabs = 1;

  const int size = chunk.rows * chunk.width;
  const int64_t from = chunk.row + shift;
  const int before = from < 0;
  const int after = from + chunk.rows > array.rows;
  for (int64_t slab = chunk.slab; slab < chunk.slab + chunk.slabs; ++slab, to += size) {
    const int64_t first = first_row_of(job, array, slab);
    if (timeless) {
      gather_rows(to, job, array, chunk, first, 1);
      repeat_pattern(to, chunk.width, size);
      continue;
    }
    if (before) memset(to, 0, chunk.width * sizeof(E));
    if (const int rows = chunk.rows - before - after) {
      gather_rows(to + before * chunk.width, job, array, chunk, first + from + before, rows);
    }
    E* const last = to + size - chunk.width;
    if (after && beyond.data) gather_rows(last, job, beyond, chunk, first_row_of(job, beyond, slab), 1);
    else if (after) memset(last, 0, chunk.width * sizeof(E));
  }
}

// Where that chunk lies in the array itself, or null if it is not there as it stands.
template <class E>
INLINE E* in_place(const Job& job, const Array& array, const Chunk& chunk, int shift) {
  const int64_t row = array.rows == 1 && shift == 0 ? 0 : chunk.row + shift;
  const bool is_whole = array.type == kTypeOf<E> && array.columns.count == job.inner;
  const bool has_rows = row >= 0 && row + chunk.rows <= array.rows;
  const bool has_slabs = chunk.slabs == 1 || (array.slabs.count == job.outer && array.rows == job.length);
  if (!is_whole || !has_rows || !has_slabs) return nullptr;
  return static_cast<E*>(array.data) + (first_row_of(job, array, chunk.slab) + row) * job.inner +
         chunk.column;
}

}  // namespace
