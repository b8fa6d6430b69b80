// One thread's way through the chunks of a strip, in the order of the scan.
#pragma once

#include "forms.h"
#include "gradient.h"

namespace {

template <class T>
auto function_of(Form form) -> void (*)(Pass<T>&) {
#define RETURNSCAN_FUNCTION(name) forms::name<T>,
  constexpr void (*functions[])(Pass<T>&) = {RETURNSCAN_FORMS(RETURNSCAN_FUNCTION)};
#undef RETURNSCAN_FUNCTION
  return functions[int(form)];
}

// Its state is all that one chunk of the strip passes to the next.
template <class T>
class Sweep {
 public:
  Sweep(const Job& job, const Grid& grid, int64_t strip)
      : job_(job),
        grid_(grid),
        strip_(grid.strip(strip)),
        state_bytes_(state_bytes(job, grid)),
        memory_(state_bytes_ + Arena<T>::kBytes) {
    if (exists()) memset(state(), 0, state_bytes_);
  }

  static int64_t state_bytes(const Job& job, const Grid& grid) {
    return (job[Operand::mask].data ? kCarries : kNeighbour) * carry_bytes(grid.widest());
  }
  bool exists() const { return memory_.data; }
  char* state() const { return memory_.data; }

  // Writes the results of these chunks, which are counted in the order of the scan.
  void run(int64_t begin, int64_t end) const {
    const auto form = function_of<T>(job_.form);
    const int64_t last = grid_.chunks() - 1;
    for (int64_t n = begin; n < end; ++n) {
      Pass<T> pass(job_, grid_.chunk(strip_, job_.reverse ? last - n : n), state() + state_bytes_, state());
      form(pass);
    }
  }

 private:
  const Job& job_;
  const Grid& grid_;
  const Grid::Strip strip_;
  const int64_t state_bytes_;
  const Scratch<char> memory_;
};

}  // namespace
