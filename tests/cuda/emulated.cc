// The CUDA kernel and its entries, unchanged, as a library for the CPU. Every call runs in both
// orders, on outputs that start with different garbage, and must give the same bits.
#include "emulation.h"
// The entries keep their code but not their names, which go to the wrappers below.
#define returnscan_scan handler_for_a_gpu
#define returnscan_run entry_for_a_gpu
#include "../../lib/native/cuda/handler.cc"
#undef returnscan_scan
#undef returnscan_run
#include "../../lib/native/cuda/kernel.cu"

namespace {

using Bytes = std::vector<char>;

std::atomic<int64_t> launches_so_far;
std::atomic<void*> last_stream;

// Copies of XLA's buffers. XLA cuts its own from larger ones, where AddressSanitizer sees no overrun.
struct Copies {
  std::vector<XLA_FFI_Buffer> buffers;
  std::vector<Bytes> contents;
  std::vector<void*> addresses;

  Copies(void** originals, int64_t count, bool are_inputs) : buffers(count), contents(count) {
    for (int64_t k = 0; k < count; ++k) {
      buffers[k] = *static_cast<XLA_FFI_Buffer*>(originals[k]);
      const char* const data = static_cast<char*>(buffers[k].data);
      const size_t size = ffi::AnyBuffer(&buffers[k]).size_bytes();
      contents[k] = are_inputs ? Bytes(data, data + size) : Bytes(size, emulation::device.poison);
      buffers[k].data = contents[k].data();
      addresses.push_back(&buffers[k]);
    }
  }
};

XLA_FFI_Error* run_once(XLA_FFI_CallFrame frame, bool backwards, std::vector<Bytes>& results) {
  emulation::Device& device = emulation::device;
  device.backwards = backwards, device.poison = backwards ? 0 : 0xff, device.launches = 0;
  device.stream = &device;
  XLA_FFI_Api api = *frame.api;
  api.XLA_FFI_Stream_Get = [](XLA_FFI_Stream_Get_Args* args) -> XLA_FFI_Error* {
    return args->stream = emulation::device.stream, nullptr;
  };
  Copies inputs(frame.args.args, frame.args.size, true), outputs(frame.rets.rets, frame.rets.size, false);
  frame.api = &api, frame.args.args = inputs.addresses.data(), frame.rets.rets = outputs.addresses.data();
  XLA_FFI_Error* const error = handler_for_a_gpu(&frame);
  results = std::move(outputs.contents);
  results[0].clear();  // scratch
  return error;
}

}  // namespace

#pragma GCC visibility push(default)

extern "C" XLA_FFI_Error* returnscan_scan(XLA_FFI_CallFrame* frame) {
  const auto* const extension = frame->extension_start;
  if (extension && extension->type == XLA_FFI_Extension_Metadata) return handler_for_a_gpu(frame);

  std::vector<Bytes> forwards, backwards;
  if (auto error = run_once(*frame, false, forwards)) return error;
  if (auto error = run_once(*frame, true, backwards)) return error;
  if (forwards != backwards) {
    XLA_FFI_Error_Create_Args error{XLA_FFI_Error_Create_Args_STRUCT_SIZE, nullptr,
                                    "the results depend on the order of execution",
                                    XLA_FFI_Error_Code_INTERNAL};
    return frame->api->XLA_FFI_Error_Create(&error);
  }
  launches_so_far += emulation::device.launches;
  for (size_t k = 0; k < forwards.size(); ++k) {
    char* const output = static_cast<char*>(static_cast<XLA_FFI_Buffer*>(frame->rets.rets[k])->data);
    std::copy(forwards[k].begin(), forwards[k].end(), output);
  }
  return nullptr;
}

// Each tensor is an allocation of its own, so AddressSanitizer sees an overrun without copies.
extern "C" const char* returnscan_run(const int64_t* fields, void* const* addresses, int64_t width,
                                      int64_t span, void* scratch, size_t scratch_bytes, void* stream) {
  const returnscan::Job job = returnscan::job_of(fields, addresses);
  emulation::Device& device = emulation::device;
  std::vector<Bytes> results[2];
  for (const bool backwards : {false, true}) {
    device.backwards = backwards, device.poison = backwards ? 0 : 0xff, device.launches = 0;
    last_stream = device.stream = stream;
    std::memset(scratch, device.poison, scratch_bytes);
    const auto for_each_output = [&](auto act) {
      for (int k = int(returnscan::Operand::output0); k < returnscan::kOperands; ++k) {
        const returnscan::Array& output = job.arrays[k];
        const size_t bytes = job.outer * output.rows * job.inner * (job.float64 ? 8 : 4);
        if (output.data) act(static_cast<char*>(output.data), bytes);
      }
    };
    for_each_output([&](char* data, size_t bytes) { std::memset(data, device.poison, bytes); });
    if (auto fault = entry_for_a_gpu(fields, addresses, width, span, scratch, scratch_bytes, stream)) return fault;
    for_each_output([&](char* data, size_t bytes) { results[backwards].emplace_back(data, data + bytes); });
  }
  launches_so_far += device.launches;
  return results[0] == results[1] ? nullptr : "the results depend on the order of execution";
}

extern "C" void* emulation_last_stream() { return last_stream; }

extern "C" int64_t emulation_launches() { return launches_so_far; }

extern "C" void emulation_drop_barrier(int line) { emulation::dropped_barrier = line; }

#pragma GCC visibility pop
