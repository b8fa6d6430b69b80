// The scan inside one vector that holds several rows. docs/kernel.md draws how.
#pragma once

#include "../operator.h"
#include "simd.h"

namespace {

// Each lane continues from the one that is `width` places earlier, where a place is a lane counted in the
// scan's order. A round composes each lane's step with an earlier lane's, which doubles the rows that it
// stands for. A tape has one column, and the compiler then knows every shuffle.
template <class T, bool kReverse, bool kIsTape>
class Rounds {
  using V = Vector<T>;
  using Index = Mask<V>;
  static constexpr int W = kWidth<T>;

 public:
  INLINE explicit Rounds(int width)
      : width_(kIsTape ? 1 : width), place_(lane_at(lane_numbers<V>())), column_(place_) {
    UNROLLED for (int rows = W / 2; rows > 0; rows /= 2)
      column_ -= (column_ >= rows * width_) & rows * width_;
  }

  // From the row that the scan continues from to a carry for each lane, and back.
  INLINE V spread(V row) const { return permute(row, column_); }
  INLINE V collect(V carry) const { return permute(carry, place_); }

  // Each lane's step, composed with all those before it in its column.
  template <class Step>
  INLINE Step compose(Step steps) const {
    UNROLLED for (int rows = 1; rows < W; rows *= 2) {
      if (rows * width_ >= W) break;
      const auto reach_back = [&](auto own, auto none) INLINE_LAMBDA { return partner(own, rows, none); };
      steps = steps.after(steps.with_fields(Step::identity(), reach_back));
    }
    return steps;
  }

  // The y that each lane continues from.
  INLINE V previous(V y, V carry) const { return from(y, place_ - width_, carry); }

  // For each lane of the next vector, the latest y of its column.
  INLINE V next_carry(V y) const { return width_ == W ? y : permute(y, lane_at(W - width_ + column_)); }

 private:
  static INLINE Index lane_at(Index place) { return (kReverse ? W - 1 - place : place) & (W - 1); }

  // What each lane is composed with in the round for this many rows. A shuffle within 16 bytes is the
  // cheapest, so a tape is first scanned within those. Each later round joins pairs of scanned parts: all
  // lanes of the second part take the last lane of the first.
  template <class Field>
  INLINE Field partner(Field x, int rows, Field none) const {
    if constexpr (!kIsTape) return from(x, place_ - rows * width_, none);
    constexpr int kNear = 16 / sizeof(T);
    const Index near = place_ & (kNear - 1);
    if (rows < kNear) {
      const Index rotated = place_ - near + ((near - rows) & (kNear - 1));
      return permute(x, none, lane_at(rotated) + ((near < rows) & W));
    }
    const Field lasts = permute(x, lane_at(place_ | (kNear - 1)));
    const Index is_in_first_part = (place_ & rows) == 0;
    return from(lasts, ((place_ & -rows) - kNear + near) | is_in_first_part, none);
  }

  // `x` from these places, or `none` where a place is negative.
  template <class Field>
  INLINE Field from(Field x, Index places, Field none) const {
    const Index inside = places >= 0;
    const auto either = [=](Index yes, Index no) INLINE_LAMBDA { return (inside & yes) | (~inside & no); };
    if constexpr (kIsTape) return permute(x, none, either(lane_at(places), W + lane_numbers<V>()));
    return (Field)either((Index)permute(x, lane_at(places)), (Index)none);
  }

  int width_;
  Index place_, column_;  // of each lane
};

}  // namespace
