// Shapes on both sides of every size at which the CPU kernel takes another path.
#pragma once

#include "cpu/sizes.h"
#include "tally.h"

namespace returnscan {

// How many elements of this size a vector holds, in each instruction set.
inline std::set<int64_t> lanes_of(int bytes) { return {16 / bytes, 32 / bytes, 64 / bytes}; }

// These multiples of the lanes of every vector of numbers.
inline std::set<int64_t> vectors(std::initializer_list<int> multiples) {
  std::set<int64_t> sizes;
  for (int bytes : {sizeof(float), sizeof(double)}) {
    for (int64_t lanes : lanes_of(bytes)) {
      for (int multiple : multiples) sizes.insert(multiple * lanes);
    }
  }
  return sizes;
}

// The sizes at which a loop over a chunk changes: a vector of numbers or of flags, and a conversion.
inline std::set<int64_t> loop_borders() {
  std::set<int64_t> sizes = vectors({1});
  sizes.merge(lanes_of(1));
  sizes.insert(kConverted);
  return sizes;
}

class Borders {
 public:
  std::vector<Shape> shapes;

  Borders() { empty(), tapes(), rows(), slabs(), strips(), windows(), threads(); }

 private:
  void add(const std::set<int64_t>& outers, const std::set<int64_t>& lengths, const std::set<int64_t>& inners) {
    for (int64_t outer : outers) {
      for (int64_t length : lengths) {
        for (int64_t inner : inners) shapes.push_back({outer, length, inner});
      }
    }
  }

  void empty() { add({0, 2}, {0, 2}, {0, 2}); }

  // The loops' borders, in a chunk that is alone and in one that follows a whole chunk.
  void tapes() {
    for (int64_t length : around(loop_borders())) add({1, 2}, {length}, {1}), add({1}, {kChunk + length}, {1});
    add({1, 2}, around({kChunk, 2 * kChunk}), {1});
  }

  // Every row that the rounds compose, and rows of a few vectors. The last chunk has one row, or ends at one
  // of the loops' borders.
  void rows() {
    std::set<int64_t> widths = around(vectors({1, 2, 3}));
    for (int64_t inner = 2; inner < *vectors({1}).rbegin(); ++inner) widths.insert(inner);
    widths.erase(1);
    for (int64_t inner : widths) {
      const int64_t whole_chunk = kChunk / inner;
      std::set<int64_t> last_rows;
      for (int64_t border : loop_borders()) last_rows.insert((border + inner - 1) / inner);
      for (int64_t rows : around(last_rows)) add({1}, {rows}, {inner});
      add({1}, {whole_chunk + 1, whole_chunk + *last_rows.rbegin() + 1}, {inner});
      add({2}, {whole_chunk}, {inner});
    }
  }

  // Several slabs in a chunk, and slabs just too large for that.
  void slabs() {
    for (int64_t length : {1, 3, 17}) {
      for (int64_t inner : {1, 3, 8, 32}) add(around({kChunk / (length * inner)}), {length}, {inner});
    }
    add({3}, around({kSmallSlab}), {1});
    add({3}, {2}, around({kSmallSlab / 2}));
  }

  // Rows that are cut into strips, for windows and for scans.
  void strips() {
    const int64_t of_floats = kBytesOfWindowRow / sizeof(float), of_doubles = kBytesOfWindowRow / sizeof(double);
    add({1, 2}, {1, 3}, around({of_floats, of_doubles, kChunk}));
    add({1}, {3}, around({2 * kChunk}));
    // The last strip ends with the first column of a unit, or with the last.
    add({1}, {2}, around({kChunk + kStripUnit}));
  }

  // The blocks of windows that reach one chunk, and the chunks that they read beyond their end.
  void windows() {
    add({1}, around({kReachesOfBlock * kChunk, (kReachesOfBlock + 1) * kChunk}), {1});
    add({1, 3}, around({kReachesOfBlock}), {kBytesOfWindowRow / sizeof(float) + 1});
  }

  void threads() {
    // Where a second thread begins, for windows, for tapes and for wide rows: by time, by slabs and by strips.
    for (int64_t size : {kLeastShare / 2, kLeastShare}) add({1}, {size - 1, size}, {1});
    add({kLeastShare / 64 - 1, kLeastShare / 64}, {64}, {1});
    add({1}, {2 * kLeastShare / kChunk - 1, 2 * kLeastShare / kChunk}, {kChunk});
    // Slabs of many chunks, which two threads cannot share evenly, and blocks that begin in mid-slab.
    add({3}, {kLeastShare / 3 + 1}, {1});
    add({2}, {kLeastShare / 3 + 1}, {3});
    // Where there is a second block of time, and where there are more blocks than two threads.
    add({1}, {2 * kShortBlock - 1, 2 * kShortBlock}, {kLeastShare / kShortBlock + 1});
    add({1}, {4 * kLongBlock - 1, 4 * kLongBlock}, {kLeastShare / kLongBlock + 1});
    // Where rows are wide enough to be cut for two threads, and where they are too many to be.
    add({1}, {kLeastShare / kNarrowestStrip + 1}, around({2 * kNarrowestStrip}));
    add({1}, {2 * kShortBlock - 1, 2 * kShortBlock}, {2 * kNarrowestStrip + 1});
  }
};

constexpr int64_t kMostWindowWork = 3 << 19;

// The lengths of windows to try on a shape: every pattern of two doublings, and those that end at the end of
// a chunk or of the slab. A long window is left out where its loops would take too long.
inline std::set<int64_t> windows_for(Shape shape) {
  std::set<int64_t> windows{3};
  const int64_t rows_of_chunk = kChunk / std::max<int64_t>(shape.inner, 1);
  for (int64_t window : around({2, 5, rows_of_chunk + 1, shape.length})) {
    if (shape.outer * shape.length * shape.inner * window <= kMostWindowWork) windows.insert(window);
  }
  windows.erase(windows.upper_bound(shape.length), windows.end());
  windows.erase(0);
  return windows;
}

}  // namespace returnscan
