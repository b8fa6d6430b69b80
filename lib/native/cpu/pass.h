// The work on one chunk, as operations on its arrays: read them, build steps, scan those, and write.
#pragma once

#include "read.h"
#include "scan_tape.h"
#include "scan_wide.h"

namespace {

template <Gives kGives, class T, class Steps>
INLINE void scan_chunk(const Steps& steps, const Scan<T>& scan) {
  if (scan.width >= kWidth<T>) scan_wide<kGives>(steps, scan);
  else if (scan.width == 1 && scan.rows >= kGroupSize<T>) scan_tape<kGives>(steps, scan);
  else scan_narrow<kGives>(steps, scan);
}

// What each column brings from one chunk to the next. All start as zeros.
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
  static constexpr bool kIsPlain = kPlain;
  const Flag* mask;

  INLINE V operator()(const Factor<T>& factor) const {
    return kPlain || factor.is_constant() ? splat<V>(factor.number) : (*this)(factor.numbers);
  }

  // A masked row's result is 0.
  INLINE void write(T* out, V x) const {
    store(out + this->index, !kPlain && mask ? only_where((*this)(mask), x) : x);
  }

  // A masked row's step changes nothing, or gives 0 if it is cut.
  INLINE Affine<V> unless_masked(Affine<V> step) const {
    if (kPlain || !mask) return step;
    const Mask<V> there = (*this)(mask);
    return {select(there, step.a, splat<V>(1)), only_where(there, step.b), step.cut};
  }
};

// Steps that have been built, in cache.
template <class T>
struct Steps {
  Factor<T> a;
  const T* b;
  const Flag* cut;

  template <class Place, class V = typename Place::Lane>
  INLINE Affine<V> operator()(const Place& at) const {
    return {at(a), at(b), at(cut)};
  }
};

// Steps that are yet to be built: step(at) gives one, and is cut at `cut`.
template <class Step>
struct Recipe {
  const Flag* cut;
  bool is_constant;  // every Factor that is read, in a step or in writing, is one number
  Step step;
};
template <class Step>
Recipe(const Flag*, bool, Step) -> Recipe<Step>;

// Whether a step's `a` is made of Factors alone, or also of an array such as the ratios.
enum MadeOf { kFactors, kArrays };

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
    return has(name) ? read_present<E>(name, shift) : reinterpret_cast<const E*>(kZeros);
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
  template <bool kPlain = false, class Visit>
  INLINE void each(const Visit visit) {
    const Flag* const mask = this->mask;
    const int last = size - W, stride = reverse ? -W : W, end = reverse ? 0 : last;
    if (!kPlain && last < 0) {
      ROLLED for (int i = 0; i < size; ++i)
        visit(Place<T, kPlain>{{i}, mask});
      return;
    }
    const T* const soon = output_to_fetch();
    for (int64_t i = last - end, left = last / W + 1;; i = end, left = 1) {
      for (; left > 0; --left, i += stride) {
        __builtin_prefetch(soon + i, 1);
        visit(Place<V, kPlain>{{i}, mask});
      }
      if (i - stride == end) break;
    }
  }

  // The array of f(at).
  template <class F>
  INLINE T* compute(F f, T* out = nullptr) {
    if (!out) out = take();
    each([=](auto at) INLINE_LAMBDA { store(out + at.index, f(at)); });
    return out;
  }

  // `each`, with all that is constant in a recipe taken out of the loop.
  template <class Step, class Visit>
  INLINE void each_of(const Recipe<Step>& recipe, Visit visit) {
    is_plain(recipe) ? each<true>(visit) : each(visit);
  }

  // Whether the steps share one factor depends on the job alone, so the steps of several chunks can be joined.
  template <MadeOf kMadeOf = kFactors, class Step>
  INLINE Steps<T> build(const Recipe<Step> recipe) {
    const bool has_one_factor = kMadeOf == kFactors && recipe.is_constant && !mask;
    T *const b = take(), *const a = has_one_factor ? nullptr : take();
    each_of(recipe, [=](auto at) INLINE_LAMBDA {
      const auto step = at.unless_masked(recipe.step(at));
      store(b + at.index, step.b);
      if (kMadeOf == kArrays || (!at.kIsPlain && a)) store(a + at.index, step.a);
    });
    return {{a, has_one_factor ? recipe.step(Place<T, true>{{0}, nullptr}).a : 0}, b, recipe.cut};
  }

  template <Gives kGives>
  OUT_OF_LINE T* scan_built(const Steps<T>& steps, Carry which, T* out) {
    const Scan<T> scan = whole_chunk(out, which);
    if (steps.a.is_constant()) scan_chunk<kGives>(ConstantSteps<T>{steps.a.number, steps.b, steps.cut}, scan);
    else scan_chunk<kGives>(VaryingSteps<T>{steps.a.numbers, steps.b, steps.cut}, scan);
    return out;
  }

  // Builds the steps, scans them, and writes the result, which is 0 on masked rows.
  template <Gives kGives = kOwn, class Step>
  INLINE T* scan(const Recipe<Step> recipe, Carry which, T* out) {
    const auto write = [=](auto at, auto previous, auto y)
                           INLINE_LAMBDA { at.write(out, kGives == kOwn ? y : previous); };
    if (rows_are_vectors(kVectorsOfLightRow)) go_through_rows(recipe, which, write);
    else clear_masked(scan_built<kGives>(build(recipe), which, out));
    return out;
  }

  // The same, but the writing is left to write(at, the y that the row continues from, its own y).
  template <MadeOf kMadeOf, class Step, class Write>
  INLINE void scan_and_write(const Recipe<Step> recipe, Write write) {
    if (rows_are_vectors(kVectorsOfHeavyRow)) return go_through_rows(recipe, kY, write);
    const T* const previous = scan_built<kPrevious>(build<kMadeOf>(recipe), kY, take());
    each_of(recipe,
            [=](auto at) INLINE_LAMBDA { write(at, at(previous), recipe.step(at).apply(at(previous))); });
  }

  OUT_OF_LINE void clear_masked(T* x) {
    if (mask) each([=](auto at) INLINE_LAMBDA { at.write(x, at(x)); });
  }

  // For each row, `x` on the nearest row that the scan has visited among those that are `there`.
  template <class E>
  OUT_OF_LINE E* nearest(const E* x, const Flag* there, Carry which) {
    using Bits = std::conditional_t<sizeof(E) == 4, float, double>;
    Bits* const out = take<Bits>();
    scan_chunk<kPrevious>(LatestSteps<Bits>{reinterpret_cast<const Bits*>(x), there},
                          whole_chunk(out, which));
    return reinterpret_cast<E*>(out);
  }

 private:
  template <class E>
  OUT_OF_LINE const E* read_present(Operand name, int shift) {
    if (const E* found = in_place<E>(job, job[name], chunk, shift)) return found;
    E* const staged = take<E>();
    gather(staged, job, job[name], chunk, shift,
           name == Operand::values ? job[Operand::last_value] : Array{});
    return staged;
  }

  template <class Step>
  INLINE bool is_plain(const Recipe<Step>& recipe) const {
    return recipe.is_constant && !mask && size >= W;
  }

  // Where rows are several whole vectors, a lane waits only for the same lane of the row before. The three
  // stages then take turns on each vector, and nothing is put aside.
  INLINE bool rows_are_vectors(int least) const { return chunk.width % W == 0 && chunk.width >= least * W; }

  template <class Step, class Write>
  INLINE void go_through_rows(const Recipe<Step> recipe, Carry which, Write write) {
    T* const carried = carry(which);
    const int64_t width = chunk.width, first = reverse ? width - W : 0, stride = reverse ? -W : W;
    int64_t column = first;
    const auto visit = [=, &column](auto at) INLINE_LAMBDA {
      if constexpr (std::is_same_v<typename decltype(at)::Lane, V>) {
        const V previous = load<V>(carried + column), y = at.unless_masked(recipe.step(at)).apply(previous);
        store(carried + column, y);
        write(at, previous, y);
        column = uint64_t(column + stride) < uint64_t(width) ? column + stride : first;
      }
    };
    each_of(recipe, visit);
  }

  // Reading and writing come in turns, and memory would serve only one at a time. So the first loops over a
  // chunk each fetch one output's place; the others are given something that is in cache.
  const T* output_to_fetch() {
    for (; fetched_ < kOperands; ++fetched_) {
      if (job.arrays[fetched_].data) return start_in(job.arrays[fetched_++]);
    }
    return reinterpret_cast<const T*>(arena_.first());
  }

  T* start_in(const Array& array) const {
    return static_cast<T*>(array.data) + (chunk.slab * array.rows + chunk.row) * job.inner + chunk.column;
  }

  template <class E>
  Scan<E> whole_chunk(E* out, Carry which) const {
    return {out, carry<E>(which), chunk.slabs * chunk.rows, chunk.width, reverse};
  }

  Arena<T> arena_;
  char* const carries_;
  int fetched_ = int(Operand::output0);
};

}  // namespace
