// What Python says about a job, whether it comes through XLA or directly.
#pragma once

#include "job.h"

namespace returnscan {

// The fields of `Call` in returnscan/backend/kernel.py, which describes them.
struct Call {
  int64_t form, isa, float64, present, single, wanted, outer, length, inner, reverse, window;
};

enum Outcome { kDone, kLacksIsa, kOutOfMemory };

// `buffers` holds the operands that are present, and then the outputs that are wanted.
Outcome run(const Call& call, void* const* buffers, Workers& workers);

}  // namespace returnscan
