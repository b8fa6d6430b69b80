// From a job's inputs to maps: the `a` and `b` of returnscan/estimators, on vectors.
#pragma once

#include "operator.h"
#include "tile.h"

namespace {

// An input that is an array, one number or absent. The last two read the same few elements over and
// over, so that no input needs a branch.
template <class E>
struct Stream {
  const E* data;
  int64_t moving;  // all ones for an array

  INLINE const E* at(int64_t i) const { return data + (i & moving); }
};

// The storage behind the streams that do not move.
template <class T>
struct Constants {
  T numbers[kTerminated][Simd<T>::W];
  uint8_t flags[kOperands - kTerminated][Simd<T>::W];

  explicit Constants(const Job& job) {
    for (int k = 0; k < kOperands; ++k) {
      const void* data = job.inputs[k].data;
      for (int j = 0; j < Simd<T>::W; ++j) {
        if (k < kTerminated) numbers[k][j] = data ? *static_cast<const T*>(data) : k == kLam;
        else flags[k - kTerminated][j] = data && *static_cast<const uint8_t*>(data);
      }
    }
  }

  // The `a` of every step of a plain job.
  T factor(Form form) const {
    return form == kLinear ? numbers[kA][0] : numbers[kGamma][0] * numbers[kLam][0];
  }
};

// The common case: no mask, no ratios, and one finite factor for all steps.
template <class T>
bool is_plain(const Job& job) {
  const auto fixed = [&](const Job::Input& input) {
    return !input.data || (input.scalar && __builtin_isfinite(*static_cast<const T*>(input.data)));
  };
  return !job.inputs[kMask].data && !job.inputs[kRatios].data && fixed(job.inputs[kA]) &&
         fixed(job.inputs[kGamma]) && fixed(job.inputs[kLam]);
}

constexpr int kAnyForm = -1;

// The inputs of one [length, inner] slab. What the template arguments promise is not tested again for
// each vector: the kernel is short enough for those tests to count.
template <class T, bool kPlain, int kForm = kAnyForm>
struct Steps {
  using S = Simd<T>;
  using V = typename S::V;
  using Mask = typename S::Mask;

  const T* terms;  // the rewards, or b
  Stream<T> factors, values, next_values, gamma, lam, ratios, rho_clip, c_clip, pg_clip;
  Stream<uint8_t> terminated, truncated, mask, cut;
  V plain_factor, plain_gamma, plain_lam;
  Form form;
  bool has_mask, has_ratios, values_alone;

  INLINE Steps(const Job& job, const Constants<T>& constants, int64_t outer)
      : form(kForm == kAnyForm ? job.form : Form(kForm)) {
    const int64_t slab = job.length * job.inner;
    const auto stream = [&](Operand k, const auto* constant, int64_t size) INLINE_LAMBDA {
      using E = std::remove_const_t<std::remove_pointer_t<decltype(constant)>>;
      const Job::Input& input = job.inputs[k];
      if (!input.data || input.scalar) return Stream<E>{constant, 0};
      return Stream<E>{static_cast<const E*>(input.data) + outer * size, -1};
    };
    const auto numbers = [&](Operand k) INLINE_LAMBDA { return stream(k, constants.numbers[k], slab); };
    const auto flags = [&](Operand k)
                           INLINE_LAMBDA { return stream(k, constants.flags[k - kTerminated], slab); };
    has_mask = job.inputs[kMask].data;
    has_ratios = job.inputs[kRatios].data;
    values_alone = job.inputs[kValues].data && !job.inputs[kNextValues].data;

    terms = static_cast<const T*>(job.inputs[form == kLinear ? kB : kRewards].data) + outer * slab;
    factors = numbers(kA), cut = flags(kCut), plain_factor = S::load(constants.numbers[kA]);
    values = stream(kValues, constants.numbers[kValues], values_alone ? slab + job.inner : slab);
    next_values = values_alone ? Stream<T>{values.data + job.inner, -1} : numbers(kNextValues);
    if (kForm == kAdvantage) values.moving = next_values.moving = -1;
    gamma = numbers(kGamma), lam = numbers(kLam), ratios = numbers(kRatios);
    rho_clip = numbers(kRhoClip), c_clip = numbers(kCClip), pg_clip = numbers(kPgClip);
    terminated = flags(kTerminated), truncated = flags(kTruncated), mask = flags(kMask);
    plain_gamma = S::load(constants.numbers[kGamma]), plain_lam = S::load(constants.numbers[kLam]);
  }

  INLINE bool masked() const { return !kPlain && has_mask; }
  INLINE bool weighted() const { return !kPlain && has_ratios; }

  template <class E, class P>
  static INLINE auto read(const Stream<E>& stream, const P& place) {
    return S::load(stream.at(place.at), place.lanes);
  }

  INLINE void prefetch(int64_t at) const {
    __builtin_prefetch(terms + at, 0, 2);
    if (form == kAdvantage) __builtin_prefetch(values.at(at), 0, 2);
    if (form == kLambda) __builtin_prefetch(next_values.at(at), 0, 2);
  }

  // min(clip, ratio), which keeps a NaN in either.
  template <class P>
  INLINE V clipped(const Stream<T>& clips, const P& place) const {
    const V ratio = read(ratios, place), clip = read(clips, place);
    return S::select(S::is_number(ratio), ratio < clip ? ratio : clip, ratio);
  }

  struct Row {
    Map<T> map;
    V target, decay;  // the one-step target (less the value, for advantages) and gamma*lam
    Mask ends;
  };

  template <class P>
  INLINE Row row(const P& place, V next_value, Mask last) const {
    const V r = S::load(terms + place.at, place.lanes);
    if (form == kLinear) {
      const V a = kPlain ? plain_factor : read(factors, place);
      const Mask cuts = read(cut, place) | last;
      return {Map<T>::make(a, r, cuts, kPlain), r, a, cuts};
    }
    const V g = kPlain ? plain_gamma : read(gamma, place), l = kPlain ? plain_lam : read(lam, place);
    const Mask over = read(terminated, place), ends = over | read(truncated, place) | last;
    const V bootstrap = S::select(over, V{}, next_value), decay = g * l;

    V target = r + g * bootstrap, a = decay, b;
    if (form == kAdvantage) b = target -= read(values, place);
    else if (form == kLambda) b = S::select(ends, target, r + g * (1 - l) * bootstrap);
    else b = S::select(ends, target, r);

    if (weighted()) a *= clipped(c_clip, place), b *= clipped(rho_clip, place);
    return {Map<T>::make(a, b, ends, kPlain), target, decay, ends};
  }
};

}  // namespace
