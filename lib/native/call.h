// What Python says about a job, whether it comes through XLA or directly.
#pragma once

#include <cstring>

#include "job.h"

namespace returnscan {

// returnscan/backend/kernel_call.py writes these fields: a Call, and then a Buffer for each array.
struct Call {
  int64_t form, float64, outer, length, inner, reverse, window, buffers;
};

struct Buffer {
  int64_t operand, type, rows;
  Broadcast slabs, columns;
};

inline Job job_of(const int64_t* fields, void* const* addresses) {
  Call call;
  std::memcpy(&call, fields, sizeof call);
  Job job{};
  job.outer = call.outer, job.length = call.length, job.inner = call.inner, job.window = call.window;
  job.form = Form(call.form), job.reverse = runs_in_reverse(job.form, call.reverse);
  job.float64 = call.float64;
  for (int64_t k = 0; k < call.buffers; ++k) {
    Buffer buffer;
    std::memcpy(&buffer, fields + (sizeof call + k * sizeof buffer) / sizeof *fields, sizeof buffer);
    job.arrays[buffer.operand] = {addresses[k], Type(buffer.type), buffer.rows, buffer.slabs, buffer.columns};
  }
  return job;
}

}  // namespace returnscan
