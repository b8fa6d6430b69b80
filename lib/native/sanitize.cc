// Runs the kernel on odd and empty shapes, with every buffer allocated at exactly its size, for
// AddressSanitizer and UBSan to watch. Each instruction set and thread count must give the same answer.
#include <atomic>
#include <cmath>
#include <cstdio>
#include <random>
#include <thread>
#include <vector>

#include "job.h"

using namespace returnscan;

struct Threads final : Workers {
  int64_t threads;

  explicit Threads(int64_t count) : threads(count) {}
  int64_t size() const override { return threads; }
  void run(int64_t count, void (*task)(void*, int64_t), void* context) override {
    std::atomic<int64_t> next{0};
    const auto work = [&] {
      for (int64_t i; (i = next++) < count;) task(context, i);
    };
    std::vector<std::thread> helpers;
    for (int64_t i = 1; i < std::min(count, threads); ++i) helpers.emplace_back(work);
    work();
    for (auto& helper : helpers) helper.join();
  }
};

std::mt19937 generator(0);
int pick(int choices) { return generator() % choices; }

// A random job of this shape, of a kind that Python can ask for.
template <class T>
bool agree(int64_t outer, int64_t length, int64_t inner) {
  Job job{};
  job.outer = outer, job.length = length, job.inner = inner, job.float64 = sizeof(T) == 8;
  job.form = Form(pick(4));
  job.window = job.form % 2 == 0 && pick(2) ? 1 + pick(std::min<int64_t>(length, 70) + !length) : 0;
  job.reverse = job.form != kLinear || job.window || pick(2);

  const int64_t size = outer * length * inner;
  std::vector<T> numbers[kTerminated];
  std::vector<uint8_t> flags[kOperands];
  const auto give = [&](Operand k, int64_t count) {
    if (k < kTerminated) {
      numbers[k] = std::vector<T>(count);
      for (T& x : numbers[k]) x = 1 - pick(1000) / T(5000);
      job.inputs[k] = {numbers[k].data(), count == 1};
    } else {
      const int rarity = k == kMask ? 3 : 10 << pick(10);
      flags[k] = std::vector<uint8_t>(count);
      for (uint8_t& x : flags[k]) x = (pick(rarity) == 0) != (k == kMask);
      job.inputs[k] = {flags[k].data(), count == 1};
    }
  };
  const auto factor = [&](Operand k) { give(k, pick(3) ? 1 : size); };

  const bool linear = job.form == kLinear;
  give(linear ? kB : kRewards, size), factor(linear ? kA : kGamma);
  if (pick(2)) give(linear ? kCut : kTerminated, size);
  if (!linear && pick(2)) give(kTruncated, size);
  if (job.form != kLinear && !job.window && pick(2)) give(kMask, size);
  if (job.form >= kLambda) factor(kLam);
  if (job.form == kLambda || (job.form != kLinear && pick(2))) give(kNextValues, size);
  if (job.form == kAdvantage) {
    give(kValues, job.inputs[kNextValues].data ? size : size + outer * inner);
    if (pick(2)) give(kRatios, size), factor(kRhoClip), factor(kCClip), factor(kPgClip);
  }

  std::vector<bool (*)(const Job&)> kernels{run_portable, run_portable};
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) kernels.push_back(run_avx2);
  if (__builtin_cpu_supports("avx512bw")) kernels.push_back(run_avx512);
#endif
  std::vector<T> first[2];
  for (size_t k = 0; k < kernels.size(); ++k) {
    Threads threads(k == 0 ? 1 : 2 + pick(7));
    std::vector<T> outputs[2] = {std::vector<T>(size, NAN),
                                 std::vector<T>(job.form == kAdvantage ? size : 0, NAN)};
    job.workers = &threads, job.result = outputs[0].data(), job.returns = outputs[1].data();
    if (!kernels[k](job)) return false;
    for (int o = 0; o < 2; ++o) {
      if (k == 0) first[o] = outputs[o];
      for (size_t i = 0; i < outputs[o].size(); ++i) {
        if (!(std::abs(outputs[o][i] - first[o][i]) <= 1e-3 * (1 + std::abs(first[o][i])))) return false;
      }
    }
  }
  return true;
}

int main() {
  int passed = 0, failed = 0;
  const auto shape = [&](int64_t outer, int64_t length, int64_t inner) {
    for (int repeat = 0; repeat < 8; ++repeat) {
      const bool good = repeat % 2 ? agree<double>(outer, length, inner) : agree<float>(outer, length, inner);
      if (!good) std::printf("[%ld, %ld, %ld] disagrees\n", long(outer), long(length), long(inner));
      ++(good ? passed : failed);
    }
  };
  for (int outer : {0, 1, 3}) {
    for (int length : {0, 1, 2, 7, 16, 17, 33, 131}) {
      for (int inner : {0, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 31, 33, 600}) shape(outer, length, inner);
    }
  }
  shape(1, 400003, 1), shape(2, 70001, 3), shape(1, 9001, 37), shape(1, 41, 9001), shape(1001, 301, 1);
  std::printf("sanitize: %d passed, %d failed\n", passed, failed);
  return failed > 0;
}
