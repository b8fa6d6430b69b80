// What the sweeps of both kernels share: the variants of a form, and the count of trials.
#pragma once

#include <cstdio>
#include <cstdlib>
#include <set>

#include "trial.h"

namespace returnscan {

// Each of these sizes, and the one on either side of it.
inline std::set<int64_t> around(const std::set<int64_t>& borders) {
  std::set<int64_t> sizes;
  for (int64_t border : borders) sizes.insert({std::max<int64_t>(border - 1, 1), border, border + 1});
  return sizes;
}

// Every combination of type, factors, flags and mask, and then each kind of unusual input in both types.
inline std::vector<Variant> variants_of(Form form, bool reverse, int64_t window, Device device) {
  const bool takes_mask = device == Device::cpu && form != Form::linear && !window;
  std::vector<Variant> found;
  for (bool float64 : {false, true}) {
    const auto add = [&](bool per_step, bool flags, bool mask, Inputs inputs) {
      if (takes_mask || !mask) found.push_back({form, reverse, window, float64, per_step, flags, mask, inputs});
    };
    for (int bits = 0; bits < 8; ++bits) add(bits & 1, bits & 2, bits & 4, Inputs::usual);
    add(false, true, false, Inputs::mixed), add(false, true, true, Inputs::mixed);
    add(true, true, false, Inputs::with_nans), add(true, true, true, Inputs::with_nans);
    add(true, true, takes_mask, Inputs::converted);
  }
  return found;
}

// The variants of these forms, in each direction that they have.
inline std::vector<Variant> scans_of(const std::vector<Form>& forms, Device device) {
  std::vector<Variant> found;
  for (Form form : forms) {
    for (bool reverse : std::set{runs_in_reverse(form, false), runs_in_reverse(form, true)}) {
      for (Variant variant : variants_of(form, reverse, 0, device)) found.push_back(variant);
    }
  }
  return found;
}

// The program's arguments are PART and PARTS: it runs that part of the trials, counted from 0.
class Tally {
 public:
  Tally(int count, char** arguments)
      : part_(count == 3 ? std::atoi(arguments[1]) : 0), parts_(count == 3 ? std::atoi(arguments[2]) : 1) {}

  // Moves on to the next trial, and says whether it is in this part.
  bool takes_next() { return Random(~++number_)(parts_) == part_; }
  uint64_t seed() const { return Random(number_)(int64_t(1) << 31); }

  // `fault` is null if the trial passed.
  void note(const std::string& kernel, const std::string& trial, const char* fault) {
    if (!fault) return void(++passed_);
    if (++failed_ <= 10) std::printf("FAILED %s, %s: %s\n", kernel.c_str(), trial.c_str(), fault);
    std::fflush(stdout);
  }

  int exit_status() const {
    std::printf("%d passed, %d failed\n", passed_, failed_);
    return failed_ > 0 || passed_ == 0;
  }

 private:
  const int part_, parts_;
  uint64_t number_ = 0;
  int passed_ = 0, failed_ = 0;
};

}  // namespace returnscan
