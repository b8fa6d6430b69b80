// Each estimator on one chunk: read its inputs, say how its steps are built, scan, and write its results.
#pragma once

#include "episodes.h"
#include "../steps.h"

namespace {
namespace forms {

template <class T>
struct Transitions {
  Ends flags;
  const T *rewards, *next_values;
  Factor<T> gamma;

  explicit OUT_OF_LINE Transitions(Pass<T>& pass)
      : flags(find_ends(pass)),
        rewards(pass.read(Operand::rewards)),
        next_values(find_next_values(pass, flags)),
        gamma(pass.factor(Operand::gamma)) {}

  template <class Place, class V = typename Place::Lane>
  INLINE Transition<V> operator()(const Place& at) const {
    return {at(rewards), at(next_values), at(gamma), at(flags.terminated), at(flags.ends)};
  }
};

template <class... Factors>
INLINE bool are_constant(const Factors&... factors) {
  return (factors.is_constant() && ...);
}

template <class T>
OUT_OF_LINE const T* ratios(Pass<T>& pass) {
  const T* const logs = pass.read(Operand::log_ratios);
  return pass.compute([=](auto at) INLINE_LAMBDA { return exponential(at(logs)); });
}

// Writes each row's own y.
template <class T>
INLINE auto into(T* out) {
  return [=](auto at, auto, auto y) INLINE_LAMBDA { at.write(out, y); };
}

template <class T>
INLINE auto linear_recipe(Pass<T>& pass) {
  const Flag* const cut = either(pass, pass.template read<Flag>(Operand::cut), opening_rows(pass));
  const Factor<T> a = pass.factor(Operand::a);
  const T* const b = pass.read(Operand::b);
  const auto step = [=](auto at) INLINE_LAMBDA { return Affine<decltype(at(b))>{at(a), at(b), at(cut)}; };
  return Recipe{cut, are_constant(a), step};
}

template <class T>
void linear(Pass<T>& pass) {
  const auto recipe = linear_recipe(pass);
  const auto write = into(pass.output(Operand::output0));
  if (pass.reverse) pass.template scan<kBack>(recipe, write);
  else pass.template scan<kForward>(recipe, write);
}

template <class T>
void discounted(Pass<T>& pass) {
  const Transitions<T> rows(pass);
  const auto step = [=](auto at) INLINE_LAMBDA { return discounted_step(rows(at)); };
  pass.template scan<kBack>(Recipe{rows.flags.ends, are_constant(rows.gamma), step},
                            into(pass.output(Operand::output0)));
}

template <class T>
INLINE auto lambda_recipe(Pass<T>& pass, const Transitions<T> rows) {
  const Factor<T> lam = pass.factor(Operand::lam);
  const auto step = [=](auto at) INLINE_LAMBDA { return lambda_step(rows(at), at(lam)); };
  return Recipe{rows.flags.ends, are_constant(rows.gamma, lam), step};
}

template <class T>
void lambda(Pass<T>& pass) {
  const auto recipe = lambda_recipe(pass, Transitions<T>(pass));
  pass.template scan<kBack>(recipe, into(pass.output(Operand::output0)));
}

template <class T>
INLINE auto advantage_recipe(Pass<T>& pass, const T* values) {
  const Transitions<T> rows(pass);
  const Factor<T> lam = pass.factor(Operand::lam);
  const auto step = [=](auto at) INLINE_LAMBDA { return advantage_step(rows(at), at(values), at(lam)); };
  return Recipe{rows.flags.ends, are_constant(rows.gamma, lam), step};
}

template <class T>
void advantage(Pass<T>& pass) {
  const T* const values = pass.read(Operand::values);
  T* const advantages = pass.output(Operand::output0);
  T* const returns = pass.has(Operand::output1) ? pass.output(Operand::output1) : nullptr;
  const auto write = [=](auto at, auto, auto y) INLINE_LAMBDA {
    if (returns) at.write(returns, y + at(values));
    at.write(advantages, y);
  };
  pass.template scan<kBack>(advantage_recipe(pass, values), write);
}

template <class T>
void vtrace(Pass<T>& pass) {
  const T *const values = pass.read(Operand::values), *const ratio = ratios(pass);
  const auto plain = advantage_recipe(pass, values);
  const Factor<T> rho_clip = pass.factor(Operand::rho_clip), c_clip = pass.factor(Operand::c_clip),
                  pg_clip = pass.factor(Operand::pg_clip);
  T *const advantages = pass.output(Operand::output0), *const returns = pass.output(Operand::output1);

  const auto step = [=](auto at) INLINE_LAMBDA {
    return vtrace_step(plain.step(at), at(ratio), at(rho_clip), at(c_clip));
  };
  const auto write = [=](auto at, auto later, auto y) INLINE_LAMBDA {
    const auto advantage = minimum(at(pg_clip), at(ratio)) * plain.step(at).apply(later), value = at(values);
    at.write(advantages, advantage), at.write(returns, y + value);
  };
  pass.template scan<kBack>(
      Recipe{plain.cut, plain.is_constant && are_constant(rho_clip, c_clip, pg_clip), step}, write);
}

// Retrace is this with log ratios and lam in place of the traces.
template <class T>
void off_policy(Pass<T>& pass) {
  const Transitions<T> rows(pass);
  const T* const q_values = pass.read(Operand::q_values);
  const T* traces;
  if (pass.has(Operand::traces)) {
    traces = pass.read(Operand::traces);
  } else {
    const T* const logs = pass.read(Operand::log_ratios);
    const Factor<T> lam = pass.factor(Operand::lam);
    traces = pass.compute([=](auto at) INLINE_LAMBDA { return retrace_trace(at(logs), at(lam)); });
  }
  T* const out = pass.output(Operand::output0);

  const auto step = [=](auto at)
                        INLINE_LAMBDA { return correction_step(rows(at), at(q_values), at(traces)); };
  const auto write = [=](auto at, auto later, auto)
                         INLINE_LAMBDA { at.write(out, off_policy_target(rows(at)).apply(later)); };
  pass.template scan<kBack>(Recipe{rows.flags.ends, are_constant(rows.gamma), step}, write);
}

template <class T>
void accumulated(Pass<T>& pass) {
  const Flag* const starts = find_starts(pass).starts;
  const Factor<T> gamma = pass.factor(Operand::gamma);
  const T* const rewards = pass.read(Operand::rewards);
  const auto product = [=](auto at) INLINE_LAMBDA { return discount_step(at(gamma), at(starts)); };
  T* const discounts = pass.take();
  const auto note = [=](auto at, auto previous, auto) INLINE_LAMBDA { at.write(discounts, previous); };
  pass.template scan<kForward>(Recipe{starts, are_constant(gamma), product}, note, kSecond);
  const auto sum = [=](auto at)
                       INLINE_LAMBDA { return accumulated_step(at(rewards), at(discounts), at(starts)); };
  pass.template scan<kForward>(Recipe{starts, true, sum}, into(pass.output(Operand::output0)));
}

template <class T>
void eligibility(Pass<T>& pass) {
  const Starts flags = find_starts(pass);
  const Flag* const resumes = pass.has(Operand::initial) ? flags.first_row : no_flags();
  const T* const x = pass.read(Operand::x);
  const T* const initial = resumes == no_flags() ? x : pass.read(Operand::initial);
  const Factor<T> gamma = pass.factor(Operand::gamma), lam = pass.factor(Operand::lam);
  const auto step = [=](auto at) INLINE_LAMBDA {
    return eligibility_step(at(x), at(gamma) * at(lam), at(initial), at(resumes), at(flags.starts));
  };
  pass.template scan<kForward>(Recipe{flags.starts, are_constant(gamma, lam), step},
                               into(pass.output(Operand::output0)));
}

}  // namespace forms
}  // namespace
