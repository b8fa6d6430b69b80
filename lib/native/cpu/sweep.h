// One thread's way through its chunks, in the order of the scan.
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

// A strip is some neighbouring pieces. Its state is all that one band of it passes to the next.
template <class T>
class Sweep {
 public:
  Sweep(const Job& job, const Grid& grid, int64_t first_piece, int64_t end_piece)
      : job_(job),
        grid_(grid),
        first_piece_(first_piece),
        end_piece_(end_piece),
        memory_(state_bytes() + Arena<T>::kBytes) {
    if (exists()) memset(state(), 0, state_bytes());
  }

  static int64_t bytes_for_piece(const Grid& grid) { return kCarries * carry_bytes(grid.widest()); }
  bool exists() const { return memory_.data; }
  char* state() const { return memory_.data; }
  int64_t state_bytes() const { return (end_piece_ - first_piece_) * bytes_for_piece(grid_); }

  // Writes the results of these bands, which are counted in the order of the scan.
  void run(int64_t begin, int64_t end) const {
    const auto form = function_of<T>(job_.form);
    const bool reverse = job_.reverse;
    const int64_t last_band = grid_.bands() - 1, pieces = end_piece_ - first_piece_;
    for (int64_t band = begin; band < end; ++band) {
      for (int64_t n = 0; n < pieces; ++n) {
        const Chunk chunk =
            reverse ? grid_(last_band - band, end_piece_ - 1 - n) : grid_(band, first_piece_ + n);
        Pass<T> pass(job_, chunk, state() + state_bytes(), state() + n * bytes_for_piece(grid_));
        form(pass);
      }
    }
  }

 private:
  const Job& job_;
  const Grid& grid_;
  const int64_t first_piece_, end_piece_;
  const Scratch<char> memory_;
};

}  // namespace
