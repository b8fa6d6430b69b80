// Where the episodes of a chunk end and start, as in returnscan/estimators/episodes.py.
#pragma once

#include "pass.h"

namespace {

// The flags f(x, y), where f is bitwise. It may also give a flag's negation as ~flag, if that is and-ed.
template <class T, class F>
OUT_OF_LINE const Flag* combine(Pass<T>& pass, const Flag* x, const Flag* y, F f) {
  using V = Vector<Flag>;
  Flag* const out = pass.template take<Flag>();
  const int size = pass.size, last = size - kWidth<Flag>;
  const bool reverse = pass.reverse;
  for (int i = 0; last < 0 && i < size; ++i) out[i] = f(x[i], y[i]);
  for (int done = 0; last >= 0 && done < size; done += kWidth<Flag>) {
    const int i = reverse ? last - lesser(done, last) : lesser(done, last);
    store(out + i, f(load<V>(x + i), load<V>(y + i)));
  }
  return out;
}

template <class T>
INLINE const Flag* either(Pass<T>& pass, const Flag* x, const Flag* y) {
  if (x == no_flags() || y == no_flags()) return x == no_flags() ? y : x;
  return combine(pass, x, y, [](auto p, auto q) { return p | q; });
}

template <class T>
INLINE const Flag* unless(Pass<T>& pass, const Flag* x, const Flag* y) {
  if (x == no_flags() || y == no_flags()) return x;
  return combine(pass, x, y, [](auto p, auto q) { return p & ~q; });
}

template <class T>
INLINE const Flag* only_unmasked(Pass<T>& pass, const Flag* x) {
  if (x == no_flags() || !pass.mask) return x;
  return combine(pass, x, pass.mask, [](auto p, auto q) { return p & q; });
}

template <class E>
OUT_OF_LINE const Flag* differ(Flag* __restrict out, const E* x, const E* y, int size) {
  for (int i = 0; i < size; ++i) out[i] = load<E>(x + i) != load<E>(y + i);
  return out;
}

// True on this row of every slab.
template <class T>
OUT_OF_LINE const Flag* on_row(Pass<T>& pass, int64_t row) {
  const Chunk chunk = pass.chunk;
  if (!chunk.has_row(row)) return no_flags();
  Flag* const flags = static_cast<Flag*>(memset(pass.template take<Flag>(), 0, pass.size));
  memset(flags + (row - chunk.row) * chunk.width, 1, chunk.width);
  repeat_pattern(flags, chunk.rows * chunk.width, pass.size);
  return flags;
}

// True on the first unmasked row that the scan meets in each column of a slab.
template <class T>
OUT_OF_LINE const Flag* opening_rows(Pass<T>& pass) {
  const Chunk chunk = pass.chunk;
  const int64_t edge = pass.reverse ? pass.job.length - 1 : 0;
  if (!pass.mask) return on_row(pass, edge);

  Flag* __restrict const unseen = pass.template carry<Flag>(kUnseen);
  const bool has_edge = chunk.has_row(edge);
  if (!has_edge && !memchr(unseen, 1, chunk.width)) return no_flags();
  Flag* __restrict const opening = static_cast<Flag*>(memset(pass.template take<Flag>(), 0, pass.size));
  const int size = chunk.rows * chunk.width;
  for (int n = 0; n < chunk.slabs; ++n) {
    const int start = (pass.reverse ? chunk.slabs - 1 - n : n) * size;
    const Flag* const mask = pass.mask + start;
    if (has_edge) memset(unseen, 1, chunk.width);
    Flag any_unseen = 1;
    for (int done = 0; any_unseen && done < size; done += chunk.width) {
      // The padding of a lone column is passed over eight rows at a time.
      while (chunk.width == 1 && done + 8 < size &&
             !load<int64_t>(mask + (pass.reverse ? size - 8 - done : done))) {
        done += 8;
      }
      const int row = pass.reverse ? size - chunk.width - done : done;
      any_unseen = 0;
      for (int j = 0; j < chunk.width; ++j) {
        opening[start + row + j] = unseen[j] & mask[row + j];
        any_unseen |= unseen[j] &= ~mask[row + j];
      }
    }
  }
  return opening;
}

// Where the id differs from that of the unmasked row that the scan visited before, if there is one.
template <class Id, class T>
OUT_OF_LINE const Flag* ids_differ(Pass<T>& pass) {
  const Id* const ids = pass.template read<Id>(Operand::segment_ids);
  const Id* const before = pass.mask ? pass.nearest(ids, pass.mask, kNeighbourId)
                                     : pass.template read<Id>(Operand::segment_ids, pass.reverse ? 1 : -1);
  return differ(pass.template take<Flag>(), ids, before, pass.size);
}

template <class T>
INLINE const Flag* new_segments(Pass<T>& pass) {
  if (!pass.has(Operand::segment_ids)) return no_flags();
  return pass.job[Operand::segment_ids].type == Type::int32_ ? ids_differ<int32_t>(pass)
                                                             : ids_differ<int64_t>(pass);
}

// For a scan back through time.
struct Ends {
  const Flag *terminated, *truncated;  // these two mean nothing on masked rows
  const Flag *last_row, *ends;
};

template <class T>
INLINE Ends find_ends(Pass<T>& pass) {
  const Flag* const truncated = pass.template read<Flag>(Operand::truncated);
  const Flag* const last_row = opening_rows(pass);
  const Flag* const segment_ends = unless(pass, unless(pass, new_segments(pass), last_row), truncated);
  const Flag* const terminated = either(pass, pass.template read<Flag>(Operand::terminated), segment_ends);
  const Flag* const flagged = only_unmasked(pass, either(pass, terminated, truncated));
  return {terminated, truncated, last_row, either(pass, flagged, last_row)};
}

// For a scan forward in time.
struct Starts {
  const Flag *first_row, *starts;
};

template <class T>
OUT_OF_LINE Starts find_starts(Pass<T>& pass) {
  const int shift = pass.mask ? 0 : -1;
  const Flag* ended = either(pass, pass.template read<Flag>(Operand::terminated, shift),
                             pass.template read<Flag>(Operand::truncated, shift));
  if (pass.mask && (pass.has(Operand::terminated) || pass.has(Operand::truncated))) {
    const T* const numbers = pass.compute([=](auto at) INLINE_LAMBDA {
      using V = typename decltype(at)::Lane;
      return only_where(at(ended), splat<V>(1));
    });
    ended = differ(pass.template take<Flag>(), pass.nearest(numbers, pass.mask, kNeighbour),
                   reinterpret_cast<const T*>(kZeros), pass.size);
  }
  const Flag* const first_row = opening_rows(pass);
  return {first_row, either(pass, only_unmasked(pass, either(pass, ended, new_segments(pass))), first_row)};
}

// On every row of a slab, the value after its last: `last_value`, or row T of the values.
template <class T>
const T* last_values(Pass<T>& pass) {
  if (pass.has(Operand::last_value)) return pass.read(Operand::last_value);
  const Job& job = pass.job;
  const Chunk chunk = pass.chunk;
  T* const staged = pass.take();
  for (int n = 0, size = chunk.rows * chunk.width; n < chunk.slabs; ++n) {
    const int64_t row = first_row_of(job, job[Operand::values], chunk.slab + n) + job.length;
    gather_rows(staged + n * size, job, job[Operand::values], chunk, row, 1);
    repeat_pattern(staged + n * size, chunk.width, size);
  }
  return staged;
}

// Each step's next value: as given, or else the value of the next unmasked row.
template <class T>
INLINE const T* find_next_values(Pass<T>& pass, const Ends& ends) {
  if (pass.has(Operand::next_values) || !pass.has(Operand::values)) return pass.read(Operand::next_values);
  const auto next_row = [&] { return pass.read(Operand::values, 1); };
  if (!pass.mask) return next_row();

  T* const found = pass.nearest(pass.read(Operand::values), pass.mask, kNeighbour);
  const auto replace = [&](const Flag* where, const T* others) {
    pass.compute([=](auto at) INLINE_LAMBDA { return select(at(where), at(others), at(found)); }, found);
  };
  if (ends.last_row != no_flags()) replace(ends.last_row, last_values(pass));
  if (ends.truncated != no_flags()) replace(ends.truncated, next_row());
  return found;
}

}  // namespace
