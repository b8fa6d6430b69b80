// The work on one chunk, as operations on its arrays: read them, compute others, and scan.
#pragma once

#include "read.h"
#include "scan.h"

namespace {

// What each column brings from one chunk to the next. All start as zeros. Only a mask needs the last three.
enum Carry { kY, kSecond, kNeighbour, kNeighbourId, kUnseen, kCarries };

// The bytes of one carry, for rows of this width.
INLINE int64_t carry_bytes(int width) { return divide_up(width * 8, 64) * 64; }

alignas(64) constexpr double kZeros[kChunk] = {};
INLINE const Flag* no_flags() { return reinterpret_cast<const Flag*>(kZeros); }

// An input that is often one number, which then takes no array.
template <class T>
struct Factor {
  const T* numbers;  // null if it is
  T number;

  bool is_constant() const { return !numbers; }
};

// `At`, which also reads factors and writes results. kPlain promises constant factors and no mask.
template <class V, bool kPlain>
struct Place : At<V> {
  using T = typename Lanes<V>::Number;
  using At<V>::operator();
  const Flag* mask;
  int64_t ahead;  // how many elements from here the scan will soon write

  INLINE V operator()(const Factor<T>& factor) const {
    return kPlain || factor.is_constant() ? splat<V>(factor.number) : (*this)(factor.numbers);
  }

  // A masked row's result is 0.
  INLINE void write(T* out, V x) const {
    prepare_to_write<V>(out, this->index + ahead);
    store(out + this->index, !kPlain && mask ? only_where((*this)(mask), x) : x);
  }

  // A masked row's step changes nothing, or gives 0 if it is cut.
  INLINE Affine<V> unless_masked(Affine<V> step) const {
    if (kPlain || !mask) return step;
    const Mask<V> there = (*this)(mask);
    return {select(there, step.a, splat<V>(1)), only_where(there, step.b), step.cut};
  }
};

// How an estimator's steps are built: step(at) gives one, and is cut at `cut`.
template <class Step>
struct Recipe {
  const Flag* cut;
  bool is_constant;  // every Factor that is read, in a step or in writing, is one number
  Step step;
};
template <class Step>
Recipe(const Flag*, bool, Step) -> Recipe<Step>;

// How many elements ahead of the scan an output's memory is asked for.
constexpr int64_t kPrefetched = 256;

constexpr bool kBack = true, kForward = false;

template <class T>
class Pass {
  using V = Vector<T>;
  static constexpr int W = kWidth<T>;

 public:
  const Job& job;
  const Chunk chunk;
  const int size;
  const bool reverse;
  const Flag* mask = nullptr;  // null if there is none

  Pass(const Job& job, const Chunk& chunk, char* arena, char* carries)
      : job(job), chunk(chunk), size(chunk.size()), reverse(job.reverse), arena_(arena), carries_(carries) {
    if (has(Operand::mask)) mask = read<Flag>(Operand::mask);
  }

  bool has(Operand name) const { return job[name].data; }

  template <class E = T>
  E* take() {
    return arena_.template take<E>();
  }

  template <class E = T>
  E* carry(Carry which) const {
    return reinterpret_cast<E*>(carries_ + which * carry_bytes(chunk.width));
  }

  // An input's rows t + shift, with `last_value` after the last. One that is absent reads as zeros.
  template <class E = T>
  INLINE const E* read(Operand name, int shift = 0) {
    if (!has(name)) return reinterpret_cast<const E*>(kZeros);
    const E* const found = in_place<E>(job, job[name], chunk, shift);
    return found ? found : staged<E>(name, shift);
  }

  INLINE Factor<T> factor(Operand name) {
    const Array& array = job[name];
    if (!array.data) return {nullptr, 0};
    const bool is_number =
        array.type == kTypeOf<T> && array.slabs.count * array.rows * array.columns.count == 1;
    return is_number ? Factor<T>{nullptr, *static_cast<const T*>(array.data)} : Factor<T>{read(name), 0};
  }

  // Where an output's chunk starts. One that is not wanted is left in cache.
  T* output(Operand name) { return has(name) ? start_in(job[name]) : take(); }

  // Calls visit(at) to cover the chunk. The last vector overlaps the one before it, so visiting twice must
  // do no harm.
  template <class Visit>
  INLINE void each(const Visit visit) {
    const Flag* const mask = this->mask;
    const int64_t size = this->size, last = size - W, ahead = this->ahead();
    if (last >= 0) {
      // In the order of the scan, so that the CPU sees one stream through each array and fetches ahead.
      const int64_t first = reverse ? last : 0, sign = reverse ? -1 : 1;
      for (int64_t done = 0; done < size; done += W)
        visit(Place<V, false>{{first + sign * lesser(done, last)}, mask, ahead});
    } else {
      ROLLED for (int i = 0; i < size; ++i)
        visit(Place<T, false>{{i}, mask, ahead});
    }
  }

  // The array of f(at).
  template <class F>
  INLINE T* compute(F f, T* out = nullptr) {
    if (!out) out = take();
    each([=](auto at) INLINE_LAMBDA { store(out + at.index, f(at)); });
    return out;
  }

  // Scans the steps, and calls write(at, the y that a row continues from, its own y).
  template <bool kReverse, class Step, class Write>
  INLINE void scan(const Recipe<Step> recipe, Write write, Carry which = kY) {
    if (recipe.is_constant && !mask) scan_at<kReverse, true>(recipe.step, write, which);
    else scan_at<kReverse, false>(recipe.step, write, which);
  }

  // For each row, `x` on the nearest row that the scan has visited among those that are `there`.
  template <class E>
  OUT_OF_LINE E* nearest(const E* x, const Flag* there, Carry which) {
    using Bits = std::conditional_t<sizeof(E) == 4, float, double>;
    Bits* const out = take<Bits>();
    const auto step = [=](auto at) INLINE_LAMBDA {
      return Latest<typename decltype(at)::Lane>{at(reinterpret_cast<const Bits*>(x)), at(there)};
    };
    const auto write = [=](auto at, auto previous, auto) INLINE_LAMBDA { store(out + at.index, previous); };
    if (reverse) scan_rows<kBack>(rows<Bits>(which), step, write);
    else scan_rows<kForward>(rows<Bits>(which), step, write);
    return reinterpret_cast<E*>(out);
  }

 private:
  // A strip looks to its own next row, because the columns beside it may be another thread's.
  INLINE int64_t ahead() const {
    const int64_t distance = chunk.width < job.inner ? job.inner : kPrefetched;
    return (reverse ? -distance : distance) * gains_from_prefetching();
  }

  template <class E>
  OUT_OF_LINE const E* staged(Operand name, int shift) {
    E* const copy = take<E>();
    gather(copy, job, job[name], chunk, shift, name == Operand::values ? job[Operand::last_value] : Array{});
    return copy;
  }

  template <bool kReverse, bool kPlain, class Step, class Write>
  INLINE void scan_at(const Step step, const Write write, Carry which) {
    const auto place = [mask = mask, ahead = ahead()](auto at) INLINE_LAMBDA {
      return Place<typename decltype(at)::Lane, kPlain>{at, mask, ahead};
    };
    scan_rows<kReverse>(
        rows<T>(which), [=](auto at) INLINE_LAMBDA { return place(at).unless_masked(step(place(at))); },
        [=](auto at, auto previous, auto y) INLINE_LAMBDA { write(place(at), previous, y); });
  }

  T* start_in(const Array& array) const {
    return static_cast<T*>(array.data) + (chunk.slab * array.rows + chunk.row) * job.inner + chunk.column;
  }

  template <class E>
  Rows<E> rows(Carry which) const {
    return {carry<E>(which), chunk.slabs * chunk.rows, chunk.width};
  }

  Arena<T> arena_;
  char* const carries_;
};

}  // namespace
