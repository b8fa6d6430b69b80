// A job's columns are cut into strips, and each strip's rows into chunks, whose arrays stay in cache.
#pragma once

#include "../job.h"
#include "scratch.h"

namespace {

using namespace returnscan;

// Whole slabs, whole rows of one slab, or one row of one strip: always contiguous in an array of the job's
// shape.
struct Chunk {
  int64_t slab, row, column;
  int slabs, rows, width;

  int size() const { return slabs * rows * width; }
  bool has_row(int64_t number) const { return row <= number && number < row + rows; }
};

// The chunks of a job. Where a row is narrow, the shape alone decides them. Where it is wide, each lane is a
// column in any strip. So no result depends on the number of threads.
class Grid {
 public:
  // There are at least this many strips, and more if they would be wider than `widest`.
  Grid(const Job& job, int widest, int64_t strips)
      : job_(job),
        units_(divide_up(job.inner, kStripUnit)),
        strips_(greater(divide_up(job.inner, widest), strips)),
        rows_(strips_ > 1 ? 1 : lesser(kChunk / job.inner, job.length)),
        slabs_(strips_ == 1 && job.length * job.inner <= kSmallSlab ? kChunk / (job.length * job.inner) : 1),
        chunks_per_slab_(divide_up(job.length, rows_)) {}

  int64_t strips() const { return strips_; }
  int64_t chunks() const { return divide_up(job_.outer, slabs_) * chunks_per_slab_; }  // in each strip
  int64_t chunks_per_slab() const { return chunks_per_slab_; }
  int64_t rows_per_chunk() const { return slabs_ * rows_; }
  int widest() const { return lesser(divide_up(units_, strips_) * kStripUnit, job_.inner); }

  struct Strip {
    int64_t column;
    int width;
  };
  Strip strip(int64_t number) const {
    const auto border = [&](int64_t n) { return lesser(units_ * n / strips_ * kStripUnit, job_.inner); };
    return {border(number), int(border(number + 1) - border(number))};
  }

  // Chunks are numbered in the order of memory.
  Chunk chunk(Strip strip, int64_t number) const {
    const int64_t slab = number / chunks_per_slab_ * slabs_, row = number % chunks_per_slab_ * rows_;
    const int slabs = lesser(slabs_, job_.outer - slab), rows = lesser(rows_, job_.length - row);
    return {slab, row, strip.column, slabs, rows, strip.width};
  }

 private:
  const Job& job_;
  int64_t units_, strips_, rows_, slabs_, chunks_per_slab_;
};

}  // namespace
