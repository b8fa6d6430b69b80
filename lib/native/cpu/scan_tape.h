// One column: each lane takes a run of consecutive steps. docs/kernel.md draws how.
#pragma once

#include "scan_narrow.h"

namespace {

// A group is a run for each lane.
template <class T>
constexpr int kGroupSize = kRun * kWidth<T>;

// The runs of one vector's lanes, in pieces of K elements.
template <class T>
struct Runs {
  using V = Vector<T>;
  static constexpr int K = 16 / sizeof(T), kPieces = kRun / K;

  // Word k of each run's piece, for the pieces that start at `first` in the first run.
  template <class Word, class E>
  static INLINE void read(Word (&words)[K], const E* first) {
    UNROLLED for (int k = 0; k < K; ++k)
      words[k] = load_pieces<Word>(first + k * kRun, K * kRun * sizeof(E));
    transpose(words);
  }

  static INLINE void write(V (&words)[K], T* first) {
    transpose(words);
    UNROLLED for (int k = 0; k < K; ++k)
      store_pieces(first + k * kRun, K * kRun * sizeof(T), words[k]);
  }

  // Reads step k of one piece, whose flags are the lowest bytes of `flags`.
  struct Place {
    using Lane = V;
    int index, k;
    Mask<V> flags;

    INLINE V operator()(const T* numbers) const {
      V words[K];
      read(words, numbers + index);
      return words[k];
    }
    INLINE Mask<V> operator()(const Flag*) const {
      constexpr int kTop = 8 * sizeof(T) - 1;
      return (Mask<V>)((typename Lanes<V>::Bits)flags << (kTop - 8 * k)) >> kTop;
    }
  };
};

// Composing each run into one step leaves the rounds a sixteenth of the work. They give the y that each run
// continues from, and the runs are then finished side by side. Each stage has a loop of its own, so that the
// CPU can overlap the long waits of several groups.
template <Gives kGives, bool kReverse, class T, class Steps>
OUT_OF_LINE void scan_groups(const Steps steps, const Scan<T> scan, int begin, int groups) {
  using V = Vector<T>;
  using Step = decltype(steps(At<V>{}));
  constexpr int K = Runs<T>::K, kPieces = Runs<T>::kPieces, kGroup = kGroupSize<T>;
  const auto in_order = [](int n, int count) INLINE_LAMBDA { return kReverse ? count - 1 - n : n; };
  const Rounds<T> rounds(1, kReverse);
  V carry = rounds.spread(load<V>(scan.carry));

  struct Group {
    Step so_far[kPieces][K];  // within each piece, so that pieces need not wait for each other
    Step run;
    V entry;
  };
  const auto compose = [&](int start, Group& group) INLINE_LAMBDA {
    Mask<V> flags[K];
    Runs<T>::read(flags, steps.cut + start);
    Step run = Step::identity();
    ROLLED for (int n = 0; n < kPieces; ++n) {
      const int offset = in_order(n, kPieces) * K;
      fetch_next_chunk<K * kWidth<T>>(steps.b + start + offset * kWidth<T>, scan.rows, kReverse);
      const Mask<V> own_flags = flags[offset / sizeof(T)] >> offset % sizeof(T) * 8;
      Step so_far = Step::identity();
      UNROLLED for (int k = 0; k < K; ++k) {
        const Step own = steps(typename Runs<T>::Place{start + offset, in_order(k, K), own_flags});
        group.so_far[n][k] = so_far = k ? own.after(so_far) : own;
      }
      run = so_far.after(run);
    }
    group.run = run;
  };
  const auto write = [&](int start, const Group& group) INLINE_LAMBDA {
    V y = group.entry;
    ROLLED for (int n = 0; n < kPieces; ++n) {
      const V entry = y;
      V given[K];
      UNROLLED for (int k = 0; k < K; ++k) {
        const V own = group.so_far[n][k].apply(entry);
        given[in_order(k, K)] = kGives == kOwn ? own : y;
        y = own;
      }
      Runs<T>::write(given, scan.out + start + in_order(n, kPieces) * K);
    }
  };

  Group all[kChunk / kGroup];
  unwritten(all, kChunk / kGroup);
  for (int n = 0; n < groups; ++n) compose(begin + in_order(n, groups) * kGroup, all[n]);
  for (int n = 0; n < groups; ++n) all[n].entry = rounds.template scan<kPrevious>(all[n].run, carry);
  for (int n = 0; n < groups; ++n) write(begin + in_order(n, groups) * kGroup, all[n]);
  store(scan.carry, carry[0]);
}

// At least one group.
template <Gives kGives, class T, class Steps>
INLINE void scan_tape(const Steps& steps, const Scan<T>& scan) {
  constexpr int kGroup = kGroupSize<T>;
  const auto groups =
      scan.reverse ? scan_groups<kGives, true, T, Steps> : scan_groups<kGives, false, T, Steps>;
  const int left = scan.rows % kGroup, last = scan.rows - kGroup;
  groups(steps, scan, scan.reverse ? left : 0, scan.rows / kGroup);
  if (left == 0) return;
  // The last group overlaps the one before it, and continues from what that has written.
  const int entry = scan.reverse ? kGroup - (kGives == kPrevious) : last - (kGives == kOwn);
  memcpy(scan.carry, scan.out + entry, sizeof(T));
  groups(steps, scan, scan.reverse ? 0 : last, 1);
}

}  // namespace
