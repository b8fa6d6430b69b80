// One call to the kernel. The enumerations follow those in returnscan/backend/kernel.py.
#pragma once

#include <time.h>

#include <cstdint>

namespace returnscan {

enum Isa { kAvx512, kAvx2, kPortable };

// Where `a` and `b` come from: they are given, or built as by the estimator that names the form.
enum Form { kLinear, kDiscounted, kLambda, kAdvantage };

// Numbers, and from kTerminated on flags. The linear form takes kB, kA and kCut, and the others the rest.
enum Operand {
  kB,
  kA,
  kRewards,
  kValues,
  kNextValues,
  kGamma,
  kLam,
  kRatios,
  kRhoClip,
  kCClip,
  kPgClip,
  kTerminated,
  kTruncated,
  kMask,
  kCut,
  kOperands
};

// Runs task(context, 0) ... task(context, count - 1), starting them in that order, and waits for all.
struct Workers {
  virtual int64_t size() const = 0;
  virtual void run(int64_t count, void (*task)(void*, int64_t), void* context) = 0;
};

// Spins for some tens of microseconds, and then sleeps: the thread that is awaited may need this very
// core, and yielding does not reliably hand it over.
template <class Condition>
static void wait_until(Condition met) {
  for (int tries = 0; !met(); ++tries) {
    const timespec nap{0, 10'000};
    if (tries > 100'000) nanosleep(&nap, nullptr);
  }
}

// Arrays are [outer, length, inner] in C order, with time in the middle.
struct Job {
  struct Input {
    const void* data;  // null when absent
    bool scalar;       // one number, for every element
  };
  Input inputs[kOperands];  // without next values, the values have length + 1 rows
  void* result;             // y, or the advantages; null when not wanted
  void* returns;            // y + values; null when not wanted
  int64_t outer, length, inner;
  int64_t window;  // how many rows each result looks at, or 0 for a whole scan
  Form form;
  bool reverse, float64;
  Workers* workers;
};

// kernel.cc, compiled for each instruction set. False means that memory ran out.
bool run_avx512(const Job&);
bool run_avx2(const Job&);
bool run_portable(const Job&);

}  // namespace returnscan
