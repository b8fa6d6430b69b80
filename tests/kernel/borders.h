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

  Borders() { empty(), tapes(), rows(), slabs(), pieces(), tiles(), threads(); }

 private:
  void add(const std::set<int64_t>& outers, const std::set<int64_t>& lengths, const std::set<int64_t>& inners) {
    for (int64_t outer : outers) {
      for (int64_t length : lengths) {
        for (int64_t inner : inners) shapes.push_back({outer, length, inner});
      }
    }
  }

  void empty() { add({0, 2}, {0, 2}, {0, 2}); }

  // Vectors and groups, in a chunk that is alone and in one that follows a whole chunk.
  void tapes() {
    std::set<int64_t> borders = loop_borders();
    borders.merge(vectors({kRun, 2 * kRun}));
    borders.insert(kChunk);
    for (int64_t length : around(borders)) add({1, 2}, {length, kChunk + length}, {1});
  }

  // Rows of a few vectors, with a last chunk of one row or at one of the loops' borders.
  void rows() {
    for (int64_t inner : around(vectors({1, 2, 3, kVectorsOfLightRow, kVectorsOfHeavyRow}))) {
      if (inner == 1) continue;
      const int64_t band = kChunk / inner;
      std::set<int64_t> last_rows;
      for (int64_t border : loop_borders()) last_rows.insert((border + inner - 1) / inner);
      for (int64_t rows : around(last_rows)) add({1}, {rows, band + rows}, {inner});
      add({2}, around({band}), {inner});
    }
    // Long rows that end in half a vector, and so in a whole one of a narrower instruction set.
    for (int64_t lanes : vectors({1})) add({1}, {3}, {kVectorsOfLightRow * lanes + lanes / 2});
  }

  // Several slabs in a chunk, and slabs just too large for that.
  void slabs() {
    for (int64_t length : {1, 3, kRun + 1}) {
      for (int64_t inner : {1, 3, 8, 32}) add(around({kChunk / (length * inner)}), {length}, {inner});
    }
    add({3}, around({kChunk / 2}), {1});
    add({3}, {2}, around({kChunk / 4}));
  }

  // Rows that are cut into pieces and strips.
  void pieces() {
    const int64_t of_floats = kBytesOfTileRow / sizeof(float), of_doubles = kBytesOfTileRow / sizeof(double);
    add({1, 2}, {1, 3}, around({of_floats, of_doubles, 2 * kNarrowestStrip, kChunk, 2 * kChunk}));
    add({1, 2}, {3}, around({kWidestStrip}));
    // With this many pieces, each is as wide as it may be, and the last gets the one column that is left.
    for (int64_t widest : {of_doubles, of_floats, int64_t(kChunk)}) {
      add({1}, {2}, {widest * (widest / kPieceUnit) + 1});
    }
  }

  // The tiles of windows that reach one band, and the bands that they read beyond their end.
  void tiles() {
    add({1}, around({kReachesOfTile * kChunk, (kReachesOfTile + 1) * kChunk}), {1});
    add({1, 3}, around({kReachesOfTile}), {kBytesOfTileRow / sizeof(float) + 1});
    add(around({kLeastBytesOfTile / sizeof(float) / 2}), {2}, {1});
  }

  void threads() {
    // Where a second thread begins, for windows and for scans: by time, by slabs and by strips.
    for (int64_t size : {kLeastShare, 2 * kLeastShare}) {
      add({1}, around({size}), {1});
      add({size / 64 - 1, size / 64}, {64}, {1});
      add({1}, {size / kChunk - 1, size / kChunk}, {kChunk});
    }
    // Slabs of many bands, which two threads cannot share evenly.
    add({3}, {2 * kLeastShare / 3 + 1}, {1});
    // Where there is a second block of time, and where there are more blocks than two threads.
    add({1}, around({2 * kShortBlock}), {kLeastShare / kShortBlock + 1});
    add({1}, {4 * kLongBlock - 1, 4 * kLongBlock}, {kLeastShare / kLongBlock + 1});
    // Blocks that begin in mid-slab, and blocks in each of two pieces.
    add({2}, {2 * kLeastShare / 3 + 1}, {3});
    add({1}, {2 * kShortBlock + 1}, {2 * kNarrowestStrip + 1});
    // Where rows are no longer halved.
    add({1}, {kLongBlock - 1, kLongBlock}, {2 * kNarrowestStrip});
  }
};

// The lengths of windows to try on a shape: every pattern of two doublings, and those that end at the end of
// a band or of the slab. A long window is left out where its loops would take too long.
inline std::set<int64_t> windows_for(Shape shape) {
  std::set<int64_t> windows{3};
  const int64_t band = kChunk / std::max<int64_t>(shape.inner, 1);
  for (int64_t window : around({2, 5, band + 1, shape.length})) {
    if (shape.outer * shape.length * shape.inner * window <= 3 * kChunk * kChunk / 2) windows.insert(window);
  }
  windows.erase(windows.upper_bound(shape.length), windows.end());
  windows.erase(0);
  return windows;
}

}  // namespace returnscan
