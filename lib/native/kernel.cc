// Cuts a job into tiles and shares them among threads. Compiled once for each instruction set.
//
// The cut depends on the shape and the number of threads alone, never on timing, so results repeat.
#include <cstdlib>

#include "sweep.h"
#include "window.h"

namespace {

// Below this many elements, waking a thread costs more than it saves.
constexpr int64_t kLeastShare = 1 << 17;
// A strip narrower than this, in bytes, reads memory in pieces too short for the prefetcher.
constexpr int64_t kLeastStrip = 2048;

template <class E>
struct Scratch {
  E* data;

  explicit Scratch(int64_t count)
      : data(static_cast<E*>(aligned_alloc(64, divide_up(count * sizeof(E), 64) * 64))) {}
  Scratch(const Scratch&) = delete;
  ~Scratch() { free(data); }
};

// Slabs x strips of columns x blocks of rows; consecutive numbers are consecutive blocks.
struct Tiling {
  const Job& job;
  int64_t strips, rows;
  int lanes;

  int64_t blocks() const { return divide_up(job.length, rows); }
  int64_t count() const { return job.outer * strips * blocks(); }
  int64_t widest() const { return strips == 1 ? job.inner : job.inner / strips + 2 * lanes; }
  int64_t edge(int64_t strip) const {
    return strip == strips ? job.inner : job.inner / lanes * strip / strips * lanes;
  }
  Tile operator[](int64_t i) const {
    if (strips == 1 && rows >= job.length) return {i, 0, job.length, 0, job.inner};
    const int64_t block = i % blocks(), strip = i / blocks() % strips;
    return {i / blocks() / strips, block * rows, lesser((block + 1) * rows, job.length), edge(strip),
            edge(strip + 1) - edge(strip)};
  }
};

// How many pieces the work is worth: a few for each thread, so that a late one delays nobody.
int64_t shares(const Job& job, int64_t cost) {
  const int64_t threads = job.workers->size();
  const int64_t most = job.outer * job.length * job.inner * cost / kLeastShare;
  return threads > 1 ? greater(lesser(most, 4 * threads), 1) : 1;
}

// Calls work(first, end) on `parts` consecutive ranges of [0, count).
template <class Work>
void share(const Job& job, int64_t count, int64_t parts, Work work) {
  parts = lesser(parts, count);
  auto part = [&](int64_t i) { work(count * i / parts, count * (i + 1) / parts); };
  job.workers->run(parts, [](void* f, int64_t i) { (*static_cast<decltype(part)*>(f))(i); }, &part);
}

template <class T, class Layout, bool kPlain>
bool scan(const Job& job, const Layout& layout) {
  using V = typename Simd<T>::V;
  constexpr int W = Simd<T>::W;
  const Sweep<T, Layout, kPlain> sweep(job, layout);

  // Slabs and strips are independent. Time is split only if there are too few of them.
  const int64_t parts = shares(job, 1), threads = lesser(job.workers->size(), parts);
  const int64_t even = greater(lesser(divide_up(threads, job.outer), job.inner * sizeof(T) / kLeastStrip), 1);
  const int64_t strips = divide_up(slots<T>(job.inner), (kMostSlots - 2) * even) * even;
  const int64_t blocks = job.outer * strips >= threads ? 1 : divide_up(parts, job.outer * strips);
  // Blocks are whole multiples of W rows, so that each starts with the same columns in the same lanes.
  const Tiling tiles{job, strips, divide_up(job.length, blocks * W) * W, W};

  if (tiles.blocks() == 1) {
    share(job, tiles.count(), parts, [&](int64_t first, int64_t end) {
      Carries<T> carries;
      for (int64_t i = first; i < end; ++i) {
        const Tile tile = tiles[i];
        for (int64_t slot = 0; slot < slots<T>(tile.width); ++slot) carries.y[slot] = V{};
        sweep.write(tile, carries);
      }
    });
    return true;
  }

  // Each block summarises the one before it, applies that to the earlier block's carry to get its own,
  // and passes that on before it starts on its rows. Tasks start in order, so the wait always ends.
  struct Handover {
    V y[kMostSlots];
    bool ready;
  };
  const Scratch<Handover> handovers(tiles.count());
  if (!handovers.data) return false;
  for (int64_t i = 0; i < tiles.count(); ++i) handovers.data[i].ready = false;
  share(job, tiles.count(), tiles.count(), [&](int64_t i, int64_t) {
    const Tile tile = tiles[i];
    Carries<T> carries;
    Map<T> summary[kMostSlots];
    Handover& own = handovers.data[i];
    if (tile.begin > 0) {
      sweep.summarise(tiles[i - 1], carries, summary);
      wait_until([&] { return __atomic_load_n(&handovers.data[i - 1].ready, __ATOMIC_ACQUIRE); });
    }
    for (int64_t slot = 0; slot < slots<T>(tile.width); ++slot) {
      carries.y[slot] = own.y[slot] =
          tile.begin > 0 ? summary[slot].apply(handovers.data[i - 1].y[slot]) : V{};
    }
    __atomic_store_n(&own.ready, true, __ATOMIC_RELEASE);
    sweep.write(tile, carries);
  });
  return true;
}

template <class T, bool kPacked, bool kPlain>
bool windows(const Job& job) {
  constexpr int W = Simd<T>::W;
  // A tile rereads n - 1 rows of the next, so it is several windows long, and otherwise fits in cache.
  const int64_t strips = greater(job.inner * sizeof(T) / 1024, 1);
  const Tiling tiles{job, strips, greater(4 * job.window, 8192 / sizeof(T) * strips / job.inner), W};
  const Constants<T> constants(job);

  bool enough_memory = true;
  share(job, tiles.count(), shares(job, 8), [&](int64_t first, int64_t end) {
    const Scratch<T> scratch(3 * staged_size<T>(job, tiles.rows, tiles.widest()));
    if (!scratch.data) return __atomic_store_n(&enough_memory, false, __ATOMIC_RELAXED);
    for (int64_t i = first; i < end; ++i) slide<T, kPacked, kPlain>(job, constants, tiles[i], scratch.data);
  });
  return enough_memory;
}

template <class T, bool kPlain>
bool run(const Job& job) {
  if (job.inner > Simd<T>::W) {
    return job.window ? windows<T, false, kPlain>(job) : scan<T, Wide<T>, kPlain>(job, {});
  }
  if (job.window) return windows<T, true, kPlain>(job);
  return scan<T, Packed<T>, kPlain>(job, {int(job.inner), job.reverse, Constants<T>(job).factor(job.form)});
}

}  // namespace

bool returnscan::RETURNSCAN_ENTRY(const Job& job) {
  if (job.outer == 0 || job.length == 0 || job.inner == 0) return true;
  if (job.float64) return is_plain<double>(job) ? run<double, true>(job) : run<double, false>(job);
  return is_plain<float>(job) ? run<float, true>(job) : run<float, false>(job);
}
