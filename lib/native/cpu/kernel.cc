// Shares a job among threads. Compiled once for each instruction set.
#include "blocks.h"
#include "run.h"
#include "window.h"

namespace {

// About how many times as long a job's elements take as those of plain GAE on wide rows.
int64_t cost_of(const Job& job) {
  const bool is_narrow = job.inner < kWidth<float>, has_ratios = job[Operand::log_ratios].data;
  return job.window ? 4 : 1 + is_narrow + has_ratios + (job[Operand::mask].data != nullptr);
}

// How many parts the work is worth: a few for each thread, so that a late one delays nobody. Threads are
// woken one after another, so a large pool is used only up to the square root of the work.
int64_t shares(const Job& job, const Workers& workers) {
  const int64_t most = job.outer * job.length * job.inner * cost_of(job) / kLeastShare;
  const int64_t threads = workers.size(), worth_waking = __builtin_sqrt(2.0 * most);
  if (threads == 1 || most < 2) return 1;
  return worth_waking < threads ? worth_waking : lesser(most / threads, 4) * threads;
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
  const int64_t parts = shares(job, workers), threads = lesser(workers.size(), parts);

  // Slabs and strips are independent, so there should be as many for each thread. But whole rows are read
  // faster than strips of them, so a long batch is left to be shared by time.
  const int64_t per_slab = divide_up(threads, job.outer);
  const int64_t even_strips = divide_up(job.inner, kChunk * per_slab) * per_slab;
  const bool is_long = job.inner <= kChunk && job.length >= per_slab * kShortBlock;
  const Grid grid(job, kChunk, is_long ? 1 : lesser(even_strips, job.inner / kNarrowestStrip));
  const int64_t strips = grid.strips(), slabs = grid.chunks() / grid.chunks_per_slab();
  if (slabs * strips >= threads) {
    const int64_t blocks = lesser(divide_up(parts, strips), slabs);
    const auto first_chunk = [&](int64_t block) { return slabs * block / blocks * grid.chunks_per_slab(); };
    return share(workers, blocks * strips, [&](int64_t i) {
      const Sweep<T> sweep(job, grid, i % strips);
      if (sweep.exists()) sweep.run(first_chunk(i / strips), first_chunk(i / strips + 1));
      return sweep.exists();
    });
  }

  // With too few of them, blocks begin in the middle of a slab.
  const int64_t rows = job.outer * job.length, even_blocks = divide_up(threads, strips);
  const int64_t wanted = greater(lesser(parts / strips, rows / kLongBlock) / even_blocks, 1) * even_blocks;
  const Blocks<T> blocks(job, grid, lesser(wanted, greater(lesser(rows / kShortBlock, grid.chunks()), 1)));
  return blocks.exists() && share(workers, blocks.tasks(), [&](int64_t i) { return blocks.run(i); });
}

template <class T>
bool windows(const Job& job, Workers& workers) {
  const Grid grid(job, kBytesOfWindowRow / sizeof(T), 1);
  const int64_t reached = chunks_reached(job, grid);
  const int64_t chunks = greater(kReachesOfBlock * reached, 1);
  const int64_t down = divide_up(grid.chunks(), chunks), blocks = down * grid.strips();
  const int64_t parts = lesser(shares(job, workers), blocks);
  return share(workers, parts, [&](int64_t part) {
    const Staged<T> staged(lesser(chunks + reached, grid.chunks()) * grid.rows_per_chunk() * grid.widest());
    const Scratch<char> arena(Arena<T>::kBytes);
    if (!staged.exists() || !arena.data) return false;
    for (int64_t i = blocks * part / parts; i < blocks * (part + 1) / parts; ++i) {
      const int64_t begin = i % down * chunks, end = lesser(begin + chunks, grid.chunks());
      slide(job, grid, grid.strip(i / down), begin, end, staged, arena.data);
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
