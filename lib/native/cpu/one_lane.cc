// GAE one step at a time, with no vectors and no threads. No estimator calls this. The workbook times it, to
// tell what the kernel gains by fusion from what it gains by lanes.
#include "../steps.h"

// The arrays are [rows, columns], with one more row of values. `carry` is a row of zeros.
extern "C" __attribute__((visibility("default"))) void returnscan_gae_in_one_lane(
    const float* rewards, const float* values, const bool* terminated, float gamma, float lam, int64_t rows,
    int64_t columns, float* carry, float* advantages) {
  const auto step = [=](int64_t i, float later) {
    const Transition<float> transition{rewards[i], values[i + columns], gamma, terminated[i], terminated[i]};
    asm("");  // The empty instruction keeps the compiler from vectorising the loop.
    return advantages[i] = advantage_step(transition, values[i], lam).apply(later);
  };
  if (columns == 1) {  // The carry stays in a register.
    float later = 0;
    for (int64_t row = rows - 1; row >= 0; --row) later = step(row, later);
    return;
  }
  for (int64_t row = rows - 1; row >= 0; --row) {
    for (int64_t j = columns - 1; j >= 0; --j) carry[j] = step(row * columns + j, carry[j]);
  }
}
