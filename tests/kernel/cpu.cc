// The sweep of the CPU kernel, without Python or XLA. Every variant of every form runs on each shape of
// borders.h. Each instruction set must agree with plain loops, and give the same bits on any number of threads.
#include <atomic>
#include <numeric>
#include <thread>

#include "borders.h"
#include "cpu/pool.h"

using namespace returnscan;

// The linker sends the kernel's allocations here. The one that brings this count to 0 fails.
std::atomic<int64_t> allocations_until_failure{0};
extern "C" void* __real_aligned_alloc(size_t alignment, size_t bytes);
extern "C" void* __wrap_aligned_alloc(size_t alignment, size_t bytes) {
  if (allocations_until_failure.fetch_sub(1, std::memory_order_relaxed) == 1) return nullptr;
  return __real_aligned_alloc(alignment, bytes);
}

namespace {

struct Kernel {
  const char* name;
  bool (*run)(const Job&, Workers&);
};

const Kernel kKernels[] = {
    {"portable", run_portable},
#ifdef WITH_WIDER_VECTORS
    {"avx2", run_avx2},
    {"64 bytes", run_avx512},
#endif
};

// Calls task(i), through the plain function that Workers take.
template <class Task>
void run_on(Pool& pool, int64_t count, Task task) {
  pool.run(count, [](void* f, int64_t i) { (*static_cast<Task*>(f))(i); }, &task);
}

// The real pool. Its first task waits for a second to start, so that two threads do overlap.
struct OverlappingPool final : Workers {
  Pool pool;

  explicit OverlappingPool(int threads)
      : pool(threads, [](std::function<void()> work) { std::thread(work).detach(); }) {}
  int64_t size() const override { return pool.size(); }
  void run(int64_t count, void (*task)(void*, int64_t), void* context) override {
    std::atomic<bool> has_company{count == 1};
    run_on(pool, count, [&](int64_t i) {
      // Relaxed, or this would itself order the tasks in the eyes of ThreadSanitizer.
      if (i > 0) has_company.store(true, std::memory_order_relaxed);
      wait_until([&] { return has_company.load(std::memory_order_relaxed); });
      task(context, i);
    });
  }
};

// Claims to have many threads, and runs their tasks on this one, in a random order.
struct ShuffledPool final : Workers {
  const int threads;
  Random pick;

  ShuffledPool(int threads, uint64_t seed) : threads(threads), pick(seed) {}
  int64_t size() const override { return threads; }
  void run(int64_t count, void (*task)(void*, int64_t), void* context) override {
    std::vector<int64_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = 1; i < count; ++i) std::swap(order[i], order[pick(i + 1)]);
    Pool alone(1, nullptr);
    run_on(alone, count, [&](int64_t i) { task(context, order[i]); });
  }
};

// What a kernel gets wrong in a trial, or null.
const char* fault_of(const Kernel& kernel, Trial& trial, uint64_t seed) {
  const auto results = [&](Workers&& workers) {
    return trial.results([&] { return kernel.run(trial.job, workers); });
  };
  const std::string alone = results(ShuffledPool(1, seed));
  if (!trial.is_right(alone)) return "the results are wrong";
  if (results(OverlappingPool(2)) != alone) return "two threads change the results";
  const int threads = 3 + Random(seed)(14);
  return results(ShuffledPool(threads, seed)) == alone ? nullptr : "many threads change the results";
}

// Lets each of a job's allocations fail in turn. The kernel must say so every time, and then succeed.
const char* fault_without_memory(const Kernel& kernel, Trial& trial) {
  for (int64_t failing = 1;; ++failing) {
    ShuffledPool workers(2, failing);
    allocations_until_failure = failing;
    const std::string results = trial.results([&] { return kernel.run(trial.job, workers); });
    const bool has_failed = allocations_until_failure.exchange(0) <= 0;
    if (!has_failed) return failing > 1 && trial.is_right(results) ? nullptr : "the results are wrong";
    if (!results.empty()) return "a lack of memory was not reported";
  }
}

// No trial has a subnormal or infinite number. So here every float16 is a column of one row, which a scan gives back.
const char* fault_in_float16(const Kernel& kernel) {
  constexpr int kCount = 1 << 16;
  std::vector<uint16_t> bits(kCount);
  std::iota(bits.begin(), bits.end(), 0);
  std::vector<float> got(kCount);
  Job job{{}, 1, 1, kCount, 0, Form::linear, false, false};
  job.arrays[int(Operand::b)] = {bits.data(), Type::float16_, 1, {1, 1}, {1, kCount}};
  job.arrays[int(Operand::output0)] = {got.data(), Type::float32_, 1, {1, 1}, {1, kCount}};
  ShuffledPool alone(1, 0);
  kernel.run(job, alone);
  for (int i = 0; i < kCount; ++i) {
    const int exponent = i >> 10 & 31, fraction = i & 1023;
    const float finite = std::ldexp(fraction + (exponent ? 1024 : 0), std::max(exponent, 1) - 25);
    const float want = (i >> 15 ? -1 : 1) * (exponent < 31 ? finite : fraction ? NAN : INFINITY);
    if (std::isnan(want) ? !std::isnan(got[i]) : got[i] != want) return "the results are wrong";
  }
  return nullptr;
}

}  // namespace

int main(int count, char** arguments) {
  Tally tally(count, arguments);
  for (const auto& [length, window] : {std::pair<int64_t, int>{9, 0}, {9, 3}, {4 * kLeastShare, 0}}) {
    Trial trial({1, length, 1}, variants_of(Form::linear, true, window, Device::cpu)[0], Device::cpu, 0);
    for (const Kernel& kernel : kKernels) {
      tally.note(kernel.name, trial.description(), fault_without_memory(kernel, trial));
    }
  }
  for (const Kernel& kernel : kKernels) tally.note(kernel.name, "every float16", fault_in_float16(kernel));

#define RETURNSCAN_FORM(name) Form::name,
  const std::vector<Variant> scans = scans_of({RETURNSCAN_FORMS(RETURNSCAN_FORM)}, Device::cpu);
  const std::vector<Shape> shapes = Borders().shapes;
  for (Shape shape : shapes) {
    std::vector<Variant> variants = scans;
    for (int64_t window : windows_for(shape)) {
      for (Form form : {Form::linear, Form::lambda}) {
        for (Variant variant : variants_of(form, true, window, Device::cpu)) variants.push_back(variant);
      }
    }
    // The two largest shapes would take as long as all others, so they get only the usual inputs in float32.
    const bool is_huge = shape.outer * shape.length * shape.inner > 1'000'000;
    for (Variant variant : variants) {
      if (is_huge && (variant.float64 || variant.inputs != Inputs::usual)) continue;
      if (!tally.takes_next()) continue;
      Trial trial(shape, variant, Device::cpu, tally.seed());
      for (const Kernel& kernel : kKernels) {
        tally.note(kernel.name, trial.description(), fault_of(kernel, trial, tally.seed()));
      }
    }
  }

  const int64_t helped = Pool::tasks_of_helpers();
  std::printf("%zu shapes, %ld tasks on helper threads, ", shapes.size(), long(helped));
  return tally.exit_status() || helped == 0;
}
