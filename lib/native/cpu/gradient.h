// GAE's backward pass on one chunk: from the gradients of the advantages and the returns to those of the
// rewards, the values and the next values. It is one scan, forward in time.
#pragma once

#include "episodes.h"
#include "../steps.h"

namespace {
namespace forms {

// Each row of `x` moved to the next one.
template <class T>
OUT_OF_LINE const T* delayed(Pass<T>& pass, const T* x) {
  T *const moved = pass.template take<T>(), *const carry = pass.template carry<T>(kSecond);
  const int width = pass.chunk.width, rest = pass.size - width;
  memcpy(moved, carry, width * sizeof(T));
  memcpy(moved + width, x, rest * sizeof(T));
  memcpy(carry, x + rest, width * sizeof(T));
  return moved;
}

template <class T>
OUT_OF_LINE const T* cleared(Pass<T>& pass, const Flag* flags, const T* x) {
  if (flags == no_flags()) return x;
  return pass.compute([=](auto at) INLINE_LAMBDA { return zero_where(at(flags), at(x)); });
}

// The gradient of T+1 values. That of a step's next value goes where `find_next_values` found the value.
template <class T>
void write_to_values_alone(Pass<T>& pass, const Flag* final_row, const T* of_rewards,
                           const T* of_next_values) {
  const Job& job = pass.job;
  const Chunk chunk = pass.chunk;
  const Flag* const mask = pass.mask;
  const Factor<T> of_returns = pass.factor(Operand::of_returns);
  const T* const leaving = cleared(pass, final_row, of_next_values);
  const Flag* const truncated = mask ? pass.template read<Flag>(Operand::truncated) : no_flags();
  const T* const onward = cleared(pass, truncated, leaving);
  const T* const handed =
      mask ? pass.nearest(onward, either(pass, mask, final_row), kNeighbour) : delayed(pass, onward);

  // One slab's rows lie in place. Those of several are a row apart.
  T *const first = pass.output(Operand::output1), *const of_values = chunk.slabs == 1 ? first : pass.take();
  pass.each([=](auto at)
                INLINE_LAMBDA { at.write(of_values, at(of_returns) - at(of_rewards) + at(handed)); });
  const T* whole = of_values;
  if (truncated != no_flags()) {
    const T* const direct = delayed(
        pass, pass.compute([=](auto at) INLINE_LAMBDA { return only_where(at(truncated), at(leaving)); }));
    whole = pass.compute([=](auto at) INLINE_LAMBDA { return at(of_values) + at(direct); });
  }

  const int size = chunk.rows * chunk.width;
  for (int n = 0; n < chunk.slabs; ++n) {
    T* const slab = first + n * (job.length + 1) * job.inner;
    if (whole != first) memcpy(slab, whole + n * size, size * sizeof(T));
    for (int j = 0; final_row != no_flags() && j < chunk.width; ++j) {
      const int at = (n + 1) * size - chunk.width + j;
      slab[chunk.rows * job.inner + j] = !mask || mask[at] ? of_next_values[at] : handed[at];
    }
  }
}

template <class T>
void advantage_transposed(Pass<T>& pass) {
  // Nothing passes from a slab's final row, masked or not, to the next slab.
  const Flag* const final_row = on_row(pass, pass.job.length - 1);
  const Flag* const terminated = pass.template read<Flag>(Operand::terminated);
  const Flag* const flagged = either(pass, terminated, pass.template read<Flag>(Operand::truncated));
  const Flag* const ends = either(pass, only_unmasked(pass, flagged), final_row);
  const Factor<T> gamma = pass.factor(Operand::gamma), lam = pass.factor(Operand::lam);
  const T* arriving =
      pass.read(pass.has(Operand::of_advantages) ? Operand::of_advantages : Operand::of_returns);
  if (pass.has(Operand::of_advantages) && pass.has(Operand::of_returns)) {
    const T* const of_returns = pass.read(Operand::of_returns);
    arriving = pass.compute([=](auto at) INLINE_LAMBDA { return at(arriving) + at(of_returns); });
  }
  T *const of_rewards = pass.output(Operand::output0), *const of_next_values = pass.output(Operand::output2);

  const auto step = [=](auto at) INLINE_LAMBDA {
    return passed_gradient_step(at(arriving), at(gamma) * at(lam), at(ends));
  };
  const auto write = [=](auto at, auto passed, auto) INLINE_LAMBDA {
    const auto of_error = at(arriving) + passed;
    at.write(of_rewards, of_error),
        at.write(of_next_values, zero_where(at(terminated), at(gamma) * of_error));
  };
  pass.template scan<kForward>(Recipe{ends, gamma.is_constant() && lam.is_constant(), step}, write);

  if (!pass.has(Operand::output1)) return;
  if (pass.job[Operand::output1].rows > pass.job.length)
    return write_to_values_alone(pass, final_row, of_rewards, of_next_values);
  const Factor<T> of_returns = pass.factor(Operand::of_returns);
  T* const of_values = pass.output(Operand::output1);
  pass.each([=](auto at) INLINE_LAMBDA { at.write(of_values, at(of_returns) - at(of_rewards)); });
}

}  // namespace forms
}  // namespace
