// The right answers: each column by itself, with its masked rows deleted, in double precision.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <vector>

#include "job.h"

namespace returnscan {

// The elements of each of a job's inputs, whatever their type.
using Numbers = std::array<std::vector<float>, kOperands>;
constexpr int kOutputs = kOperands - int(Operand::output0);

class Column {
  using O = Operand;

 public:
  std::vector<double> outputs[kOutputs];

  Column(const Job& job, const Numbers& numbers) : job_(job), numbers_(numbers) {}

  void solve(int64_t slab, int64_t column) {
    find_inputs(slab, column);
    for (std::vector<double>& output : outputs) output.assign(job_.length + 1, 0);
    if (job_.form == Form::advantage_transposed) return transposed();
    double y = 0, discount = 1;
    for (int64_t done = 0; done < count_; ++done) {
      const int64_t n = job_.reverse ? count_ - 1 - done : done;
      double& result = outputs[0][rows_[n]];
      if (job_.window) {
        const int64_t last = std::min(n + job_.window, count_) - 1;
        for (int64_t k = last; k >= n; --k) result = step(k, result, k == last);
      } else if (job_.form == Form::accumulated) {
        if (starts(n)) y = 0, discount = 1;
        result = y += discount * of(O::rewards, n);
        discount *= of(O::gamma, n);
      } else if (job_.form == Form::vtrace) {
        const double later = ends(n) ? 0 : decay(n) * y;
        result = clipped(of(O::pg_clip, n), n) * (error(n) + later);
        y = clipped(of(O::rho_clip, n), n) * error(n) + (ends(n) ? 0 : clipped(of(O::c_clip, n), n) * later);
      } else {
        result = y = step(n, y, done == 0);
      }
      outputs[1][rows_[n]] = y + of(O::values, n);
    }
  }

 private:
  void find_inputs(int64_t slab, int64_t column) {
    static constexpr float kAbsent = 0;
    for (int k = 0; k < int(O::output0); ++k) {
      const Array& x = job_.arrays[k];
      first_[k] = &kAbsent, stride_[k] = 0;
      if (!x.data) continue;
      first_[k] = numbers_[k].data() + slab / x.slabs.repeat % x.slabs.count * x.rows * x.columns.count +
                  column / x.columns.repeat % x.columns.count;
      stride_[k] = x.rows == 1 ? 0 : x.columns.count;
    }
    rows_.clear();
    for (int64_t t = 0; t < job_.length; ++t) {
      if (!has(O::mask) || at(O::mask, t)) rows_.push_back(t);
    }
    count_ = rows_.size();
  }

  bool has(Operand name) const { return job_[name].data; }
  double at(Operand name, int64_t t) const { return first_[int(name)][t * stride_[int(name)]]; }

  // From here on, n counts unmasked rows.
  double of(Operand name, int64_t n) const { return at(name, rows_[n]); }
  bool terminated(int64_t n) const {
    const bool ends_segment = n + 1 < count_ && of(O::segment_ids, n) != of(O::segment_ids, n + 1);
    return of(O::terminated, n) || (ends_segment && !of(O::truncated, n));
  }
  bool ends(int64_t n) const { return n + 1 == count_ || terminated(n) || of(O::truncated, n); }
  bool starts(int64_t n) const { return n == 0 || ends(n - 1); }
  int64_t row_of_next_value(int64_t n) const {
    return of(O::truncated, n) ? rows_[n] + 1 : n + 1 < count_ ? rows_[n + 1] : job_.length;
  }
  double bootstrap(int64_t n) const {
    if (terminated(n)) return 0;
    if (has(O::next_values) || !has(O::values)) return of(O::next_values, n);
    const int64_t t = row_of_next_value(n);
    return at(t == job_.length && has(O::last_value) ? O::last_value : O::values, t);
  }
  double decay(int64_t n) const { return of(O::gamma, n) * of(O::lam, n); }
  double target(int64_t n) const { return of(O::rewards, n) + of(O::gamma, n) * bootstrap(n); }
  double error(int64_t n) const { return target(n) - of(O::values, n); }
  double clipped(double clip, int64_t n) const {
    const double ratio = std::exp(of(O::log_ratios, n));
    return std::isnan(ratio) ? ratio : std::min(clip, ratio);
  }

  double step(int64_t n, double y, bool is_first) const {
    if (job_.form == Form::linear) return of(O::b, n) + (is_first || of(O::cut, n) ? 0 : of(O::a, n) * y);
    if (job_.form == Form::eligibility) {
      if (is_first && has(O::initial)) return of(O::x, n) + decay(n) * of(O::initial, n);
      return of(O::x, n) + (starts(n) ? 0 : decay(n) * y);
    }
    if (is_first || ends(n)) return error(n);
    if (job_.form == Form::discounted) return of(O::rewards, n) + of(O::gamma, n) * y;
    if (job_.form == Form::lambda) return target(n) + decay(n) * (y - bootstrap(n));
    if (job_.form == Form::advantage) return error(n) + decay(n) * y;
    const double trace = has(O::traces) ? of(O::traces, n + 1) : of(O::lam, n + 1) * clipped(1, n + 1);
    return target(n) + of(O::gamma, n) * trace * (y - of(O::q_values, n + 1));
  }

  void transposed() {
    const bool values_alone = job_[O::output1].rows > job_.length;
    double of_error = 0;
    for (int64_t n = 0; n < count_; ++n) {
      of_error = of(O::of_advantages, n) + of(O::of_returns, n) + (starts(n) ? 0 : decay(n - 1) * of_error);
      outputs[0][rows_[n]] = of_error;
      outputs[1][rows_[n]] += of(O::of_returns, n) - of_error;
      if (terminated(n)) continue;
      (values_alone ? outputs[1][row_of_next_value(n)] : outputs[2][rows_[n]]) += of(O::gamma, n) * of_error;
    }
  }

  const Job& job_;
  const Numbers& numbers_;
  const float* first_[kOperands];
  int64_t stride_[kOperands];
  std::vector<int64_t> rows_;
  int64_t count_;
};

// All outputs that are wanted, one after another.
inline std::vector<double> by_loops(const Job& job, const Numbers& numbers) {
  const Array* const arrays = &job[Operand::output0];
  int64_t starts[kOutputs + 1] = {};
  for (int k = 0; k < kOutputs; ++k) starts[k + 1] = starts[k] + job.outer * arrays[k].rows * job.inner;
  std::vector<double> results(starts[kOutputs]);
  Column solver(job, numbers);
  for (int64_t slab = 0; slab < job.outer && job.length; ++slab) {
    for (int64_t column = 0; column < job.inner; ++column) {
      solver.solve(slab, column);
      for (int k = 0; k < kOutputs; ++k) {
        for (int64_t t = 0; t < arrays[k].rows; ++t) {
          results[starts[k] + (slab * arrays[k].rows + t) * job.inner + column] = solver.outputs[k][t];
        }
      }
    }
  }
  return results;
}

}  // namespace returnscan
