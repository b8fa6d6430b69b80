// A job is worked through in chunks, so small that all arrays of one stay in the first-level cache.
#pragma once

#include "../job.h"
#include "scratch.h"

namespace {

using namespace returnscan;

// Whole slabs, whole rows of one slab, or a piece of one row: always contiguous in an array of the job's
// shape.
struct Chunk {
  int64_t slab, row, column;
  int slabs, rows, width;

  int size() const { return slabs * rows * width; }
  bool has_row(int64_t number) const { return row <= number && number < row + rows; }
};

// The chunks of a job: bands of slabs or rows, in the order of memory, each cut into pieces across.
// The shape alone decides them, so no result depends on which thread takes which.
class Grid {
 public:
  Grid(const Job& job, int widest)
      : job_(job),
        pieces_(divide_up(job.inner, widest)),
        width_(divide_up(job.inner, pieces_ * kPieceUnit) * kPieceUnit),
        rows_(pieces_ > 1 ? 1 : lesser(kChunk / job.inner, job.length)),
        slabs_(pieces_ > 1 ? 1 : greater(kChunk / (job.length * job.inner), 1)),
        bands_per_slab_(divide_up(job.length, rows_)) {}

  int64_t pieces() const { return pieces_; }
  int64_t bands() const { return divide_up(job_.outer, slabs_) * bands_per_slab_; }
  int64_t bands_per_slab() const { return bands_per_slab_; }
  int64_t rows_per_band() const { return slabs_ * rows_; }
  int widest() const { return lesser(width_, job_.inner); }

  Chunk operator()(int64_t band, int64_t piece) const {
    const int64_t slab = band / bands_per_slab_ * slabs_, row = band % bands_per_slab_ * rows_;
    return {slab,
            row,
            piece * width_,
            int(lesser(slabs_, job_.outer - slab)),
            int(lesser(rows_, job_.length - row)),
            int(lesser(width_, job_.inner - piece * width_))};
  }

 private:
  const Job& job_;
  int64_t pieces_, width_, rows_, slabs_, bands_per_slab_;
};

// A loop that goes straight through an input is served by the CPU's own prefetching. Any other calls this
// for the kCount elements that it is at, of a chunk of `size`.
template <int kCount, class E>
INLINE void fetch_next_chunk(const E* at, int size, bool reverse) {
  const uintptr_t next = uintptr_t(at) + (reverse ? -size : size) * sizeof(E);
  UNROLLED for (unsigned k = 0; k < kCount * sizeof(E); k += 64)
    __builtin_prefetch((void*)(next + k), 0, 2);
}

}  // namespace
