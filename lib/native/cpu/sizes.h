// Every size at which the kernel takes another path, but for the width of a vector.
// tests/kernel/borders.h derives its shapes from these, so a new one belongs in both files.
#pragma once

#include <cstdint>

namespace {

// The most elements of a chunk, and so the most columns of a strip.
constexpr int kChunk = 4096;
// Slabs of up to this many elements share a chunk. That saves setting one up for each, but T+1 values must
// then be copied.
constexpr int kSmallSlab = 512;
// Strips begin at multiples of this many columns.
constexpr int kStripUnit = 16;
// How many elements are converted from another type at a time.
constexpr int kConverted = 32;

// The fewest elements of the cheapest kind that are worth a task: they take about as long as waking a thread.
constexpr int64_t kLeastShare = 1 << 16;
// The fewest columns of a strip that is cut only to give a thread work.
constexpr int64_t kNarrowestStrip = 256;
// A block of time repeats its first few hundred rows. It has at least the first number of rows, and there
// are more blocks than threads only if each keeps the second.
constexpr int64_t kShortBlock = 1024, kLongBlock = 4096;

// For windows, a strip's rows have at most this many bytes.
constexpr int kBytesOfWindowRow = 1024;
// A block reads again the chunks that its windows reach beyond it, so it is this many times as long as that.
constexpr int kReachesOfBlock = 4;

}  // namespace
