// The entries: a call on the caller's buffers and stream, through XLA's FFI or in plain C. Neither allocates
// or waits, so a CUDA graph may capture them.
#include <string>

#include "../xla_call.h"
#include "run.h"

namespace returnscan {
namespace {

ffi::Error handle(void* stream, ffi::RemainingArgs arguments, ffi::Result<ffi::AnyBuffer> scratch,
                  ffi::RemainingRets results, Fields fields, int64_t width, int64_t span) {
  const auto job = job_of(fields, arguments, results);
  if (job.has_error()) return job.error();
  const char* fault = run(*job, {width, span}, scratch->untyped_data(), scratch->size_bytes(), stream);
  if (!fault) return ffi::Error::Success();
  return ffi::Error::Internal(std::string("returnscan: the CUDA kernel did not start: ") + fault);
}

}  // namespace
}  // namespace returnscan

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(returnscan_scan, returnscan::handle,
                              ffi::Ffi::Bind()
                                  .Ctx<ffi::PlatformStream<void*>>()
                                  .RemainingArgs()
                                  .Ret<ffi::AnyBuffer>()
                                  .RemainingRets()
                                  .Attr<returnscan::Fields>("call")
                                  .Attr<int64_t>("width")
                                  .Attr<int64_t>("span"),
                              {ffi::Traits::kCmdBufferCompatible});

// The same without XLA, for PyTorch. Gives null, or what went wrong.
extern "C" const char* returnscan_run(const int64_t* fields, void* const* addresses, int64_t width,
                                      int64_t span, void* scratch, size_t scratch_bytes, void* stream) {
  return returnscan::run(returnscan::job_of(fields, addresses), {width, span}, scratch, scratch_bytes, stream);
}

extern "C" const char* returnscan_names() { return returnscan::kNames; }

extern "C" int returnscan_threads() { return returnscan::kThreads; }

extern "C" int returnscan_bytes_of_thread() { return returnscan::kBytesOfThread; }

extern "C" const char* returnscan_driver_fault() { return returnscan::driver_fault(); }

#pragma GCC visibility pop
