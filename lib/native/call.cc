// From a call to a job, and the plain C entries, which need nothing of XLA.
#include "call.h"

#include <sys/mman.h>
#include <unistd.h>

#include <system_error>
#include <thread>

#include "pool.h"

namespace returnscan {
namespace {

using Kernel = bool (*)(const Job&);

// The kernel for an instruction set, or null if this CPU lacks it.
Kernel kernel_for(int64_t isa) {
#ifdef __x86_64__
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  if (isa == kAvx512 && avx2 && avx512) return run_avx512;
  if (isa == kAvx2 && avx2) return run_avx2;
#endif
  return isa == kPortable ? run_portable : nullptr;
}

// From 32 MiB, glibc maps each output afresh, and faulting it in 4 KiB at a time takes longer than the scan.
// Smaller ones lie in the heap, where huge pages would be freed and faulted in again as it is trimmed.
void ask_for_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < (32 << 20)) return;
  const uintptr_t page = sysconf(_SC_PAGESIZE), start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t skipped = -start % page;
  madvise(reinterpret_cast<void*>(start + skipped), (bytes - skipped) / page * page, MADV_HUGEPAGE);
#endif
}

// A thread for one call alone. None waits for the next call, so a fork loses none.
void start_thread(std::function<void()> work) {
  try {
    std::thread(std::move(work)).detach();
  } catch (const std::system_error&) {
    // The caller does this thread's share.
  }
}

}  // namespace

Outcome run(const Call& call, void* const* buffers, Workers& workers) {
  const Kernel kernel = kernel_for(call.isa);
  if (!kernel) return kLacksIsa;

  Job job{};
  job.outer = call.outer, job.length = call.length, job.inner = call.inner, job.window = call.window;
  job.form = Form(call.form), job.reverse = call.reverse, job.float64 = call.float64, job.workers = &workers;
  for (int k = 0; k < kOperands; ++k) {
    if (call.present >> k & 1) job.inputs[k] = {*buffers++, bool(call.single >> k & 1)};
  }
  for (int k = 0; k < 2; ++k) {
    if (!(call.wanted >> k & 1)) continue;
    ask_for_huge_pages(*buffers, job.outer * job.length * job.inner * (job.float64 ? 8 : 4));
    (k == 0 ? job.result : job.returns) = *buffers++;
  }
  return kernel(job) ? kDone : kOutOfMemory;
}

}  // namespace returnscan

#pragma GCC visibility push(default)

extern "C" int returnscan_can_run(int isa) { return returnscan::kernel_for(isa) != nullptr; }

extern "C" int returnscan_run(const returnscan::Call* call, void* const* buffers, int threads) {
  returnscan::Pool pool(threads, returnscan::start_thread);
  return returnscan::run(*call, buffers, pool);
}

#pragma GCC visibility pop
