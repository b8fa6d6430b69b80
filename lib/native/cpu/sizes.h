// Every size at which the kernel takes another path, but for the width of a vector.
// tests/kernel/borders.h derives its shapes from these, so a new one belongs in both files.
#pragma once

#include <cstdint>

namespace {

// The most elements of a chunk.
constexpr int kChunk = 1024;
// A row that is cut into pieces is cut at multiples of this many columns.
constexpr int kPieceUnit = 16;
// How many elements are converted from another type at a time.
constexpr int kConverted = 32;

// On a tape each lane takes a run of this many steps, whose flags then fill 16 bytes.
constexpr int kRun = 16;
// How many whole vectors a row needs before its steps are built, scanned and written in one loop. A lane
// then waits for the row before through memory, and a form with little arithmetic needs more vectors to
// hide that wait.
constexpr int kVectorsOfLightRow = 4, kVectorsOfHeavyRow = 2;

// The fewest elements that are worth a task.
constexpr int64_t kLeastShare = 1 << 15;
// The most columns of a strip, whose carries must stay in cache, and the fewest, which are read in one go.
constexpr int64_t kWidestStrip = 4096, kNarrowestStrip = 256;
// A block of time repeats its first few hundred rows. It has at least the first number of rows, and there
// are more blocks than threads only if each keeps the second.
constexpr int64_t kShortBlock = 256, kLongBlock = 4096;

// Windows are worked out in tiles. A tile's rows have at most this many bytes.
constexpr int kBytesOfTileRow = 1024;
// It reads again the bands that its windows reach beyond it, so it is this many times as long as that reach.
constexpr int kReachesOfTile = 4;
// Even with no reach, it has this many bytes.
constexpr int kLeastBytesOfTile = 8192;

}  // namespace
