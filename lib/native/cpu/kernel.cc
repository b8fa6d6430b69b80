// Shares a job among threads. Compiled once for each instruction set.
#include "blocks.h"
#include "run.h"
#include "window.h"

namespace {

// How many parts the work is worth: a few for each thread, so that a late one delays nobody. Threads are
// woken one after another, so a large pool is used only up to the square root of the work.
int64_t shares(const Job& job, const Workers& workers, int64_t cost) {
  const int64_t most = job.outer * job.length * job.inner * cost / kLeastShare;
  const int64_t threads = workers.size(), worth_waking = __builtin_sqrt(2.0 * most);
  if (threads == 1 || most < 2) return 1;
  return worth_waking < threads ? worth_waking : lesser(most / threads, 4) * threads;
}

// A short batch is better shared by columns than by time, so its rows are halved even if they fit a chunk.
int widest_piece(const Job& job) {
  const bool is_halved = job.outer == 1 && job.length < kLongBlock && job.inner >= 2 * kNarrowestStrip;
  return is_halved ? lesser(divide_up(job.inner, 2 * kPieceUnit) * kPieceUnit, kChunk) : kChunk;
}

// Runs task(0) ... task(count - 1), each of which says whether it had enough memory.
template <class Task>
bool share(Workers& workers, int64_t count, Task task) {
  bool all_had = true;
  auto checked = [&](int64_t i) {
    if (!task(i)) __atomic_store_n(&all_had, false, __ATOMIC_RELAXED);
  };
  workers.run(count, [](void* f, int64_t i) { (*static_cast<decltype(checked)*>(f))(i); }, &checked);
  return all_had;
}

template <class T>
bool scan(const Job& job, Workers& workers) {
  const Grid grid(job, widest_piece(job));
  const int64_t parts = shares(job, workers, 1), threads = lesser(workers.size(), parts);

  // Slabs and strips are independent. Time is split only if there are too few of them.
  const int64_t groups = grid.bands() / grid.bands_per_slab(), even = divide_up(threads, groups);
  const int64_t strips = lesser(divide_up(job.inner, kWidestStrip * even) * even, grid.pieces());
  const auto first_piece = [&](int64_t strip) { return grid.pieces() * strip / strips; };
  if (groups * strips >= threads) {
    const int64_t ranges = lesser(divide_up(parts, strips), groups);
    return share(workers, ranges * strips, [&](int64_t i) {
      const Sweep<T> sweep(job, grid, first_piece(i % strips), first_piece(i % strips + 1));
      const auto first_band = [&](int64_t range) { return groups * range / ranges * grid.bands_per_slab(); };
      if (sweep.exists()) sweep.run(first_band(i / strips), first_band(i / strips + 1));
      return sweep.exists();
    });
  }

  // Each strip is now one piece.
  const int64_t rows = job.outer * job.length, even_blocks = divide_up(threads, strips);
  const int64_t wanted = greater(lesser(parts / strips, rows / kLongBlock) / even_blocks, 1) * even_blocks;
  const Blocks<T> blocks(job, grid, lesser(wanted, greater(lesser(rows / kShortBlock, grid.bands()), 1)));
  return blocks.exists() && share(workers, blocks.tasks(), [&](int64_t i) { return blocks.run(i); });
}

template <class T>
bool windows(const Job& job, Workers& workers) {
  const Grid grid(job, kBytesOfTileRow / sizeof(T));
  const int64_t reached = bands_reached(job, grid);
  const int64_t bands = greater(kReachesOfTile * reached, kLeastBytesOfTile / sizeof(T) / kChunk);
  const int64_t down = divide_up(grid.bands(), bands), tiles = down * grid.pieces();
  const int64_t parts = lesser(shares(job, workers, 2), tiles);
  return share(workers, parts, [&](int64_t part) {
    const Staged<T> staged(lesser(bands + reached, grid.bands()) * grid.rows_per_band() * grid.widest());
    const Scratch<char> arena(Arena<T>::kBytes);
    if (!staged.exists() || !arena.data) return false;
    for (int64_t i = tiles * part / parts; i < tiles * (part + 1) / parts; ++i) {
      const int64_t begin = i % down * bands;
      slide(job, grid, begin, lesser(begin + bands, grid.bands()), i / down, staged, arena.data);
    }
    return true;
  });
}

}  // namespace

bool returnscan::RETURNSCAN_ENTRY(const Job& job, Workers& workers) {
  if (job.outer == 0 || job.length == 0 || job.inner == 0) return true;
  if (job.window) return job.float64 ? windows<double>(job, workers) : windows<float>(job, workers);
  return job.float64 ? scan<double>(job, workers) : scan<float>(job, workers);
}
