// n-step returns of some chunks. Their steps are staged in cache and composed by doubling: windows of 1, 2,
// 4... rows, of which those in the binary expansion of n - 1 are applied to the one-step targets.
#pragma once

#include <initializer_list>

#include "forms.h"

namespace {

// Room for `size` steps and their results, and for a vector beyond.
template <class T>
struct Staged {
  const int64_t room;
  Scratch<T> a, b, y;
  Scratch<Flag> cut;

  explicit Staged(int64_t size) : room(size + kWidth<Flag>), a(room), b(room), y(room), cut(room) {}
  bool exists() const { return a.data && b.data && y.data && cut.data; }
  void forget() const {
    for (T* array : {a.data, b.data, y.data}) unwritten(array, room);
    unwritten(cut.data, room);
  }
};

// One round, for steps that each span `distance` elements. A constant factor is in a[0] alone.
template <bool kConstant, class T>
OUT_OF_LINE void double_windows(const Staged<T>& staged, int64_t size, int64_t distance, bool applies,
                                bool doubles) {
  using V = Vector<T>;
  T *const a = staged.a.data, *const b = staged.b.data, *const y = staged.y.data;
  Flag* const cut = staged.cut.data;
  const V factor = splat<V>(a[0]);
  const auto step = [=](int64_t i) INLINE_LAMBDA {
    return Affine<V>{kConstant ? factor : load<V>(a + i), load<V>(b + i), load_mask<V>(cut + i)};
  };
  // A window that runs past `size` has met the cut on a slab's last row, or is not one that is wanted.
  for (int64_t i = 0; i < size; i += kWidth<T>) {
    const int64_t later = lesser(i + distance, size);
    const Affine<V> own = step(i);
    if (applies) store(y + i, own.apply(load<V>(y + later)));
    if (!doubles) continue;
    const Affine<V> twice = own.after(step(later));
    store(b + i, twice.b);
    if (!kConstant) store(a + i, twice.a);
  }
  if (kConstant) a[0] *= a[0];
  for (int64_t i = 0; doubles && i < size; i += kWidth<Flag>) {
    store(cut + i, load<Vector<Flag>>(cut + i) | load<Vector<Flag>>(cut + lesser(i + distance, size)));
  }
}

// How many chunks a window can reach beyond its own.
INLINE int64_t chunks_reached(const Job& job, const Grid& grid) {
  return lesser(divide_up(job.window - 1, grid.rows_per_chunk()), grid.chunks_per_slab() - 1);
}

// Puts a chunk's steps and their one-step targets after the first `size` elements. This gives whether the
// steps share one factor, which depends on the job alone.
template <class T, class Step, class Target>
INLINE bool stage(Pass<T>& pass, Recipe<Step> recipe, Target target, const Staged<T>& staged, int64_t size) {
  T *const a = staged.a.data + size, *const b = staged.b.data + size, *const y = staged.y.data + size;
  pass.each([=](auto at) INLINE_LAMBDA {
    const auto step = recipe.step(at);
    const auto one_step = target(at);
    store(b + at.index, step.b), store(y + at.index, one_step);
    if (!recipe.is_constant || at.index == 0) store(a + at.index, step.a);
  });
  memcpy(staged.cut.data + size, recipe.cut, pass.size);
  return recipe.is_constant;
}

// Writes the results of one block: the chunks from `begin` to `end` of a strip.
template <class T>
void slide(const Job& job, const Grid& grid, Grid::Strip strip, int64_t begin, int64_t end,
           const Staged<T>& staged, char* arena) {
  const int64_t end_of_slab = divide_up(end, grid.chunks_per_slab()) * grid.chunks_per_slab();
  staged.forget();
  int64_t size = 0;
  bool is_constant = false;
  for (int64_t n = begin; n < lesser(end + chunks_reached(job, grid), end_of_slab); ++n) {
    Pass<T> pass(job, grid.chunk(strip, n), arena, nullptr);
    if (job.form == Form::linear) {
      const auto recipe = forms::linear_recipe(pass);
      const auto target = [=](auto at) INLINE_LAMBDA { return recipe.step(at).b; };
      is_constant = stage(pass, recipe, target, staged, size);
    } else {
      const forms::Transitions<T> rows(pass);
      const auto target = [=](auto at) INLINE_LAMBDA { return rows(at).target(); };
      is_constant = stage(pass, forms::lambda_recipe(pass, rows), target, staged, size);
    }
    size += pass.size;
  }
  for (T* array : {staged.a.data, staged.b.data, staged.y.data}) store(array + size, Vector<T>{});
  store(staged.cut.data + size, Vector<Flag>{});

  const int64_t reach = job.window - 1;
  for (int64_t rows = 1; rows <= reach; rows *= 2) {
    const auto round = is_constant ? double_windows<true, T> : double_windows<false, T>;
    round(staged, size, rows * strip.width, reach & rows, 2 * rows <= reach);
  }

  const T* y = staged.y.data;
  for (int64_t n = begin; n < end; ++n) {
    Pass<T> pass(job, grid.chunk(strip, n), arena, nullptr);
    memcpy(pass.output(Operand::output0), y, pass.size * sizeof(T));
    y += pass.size;
  }
}

}  // namespace
