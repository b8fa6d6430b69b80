// One strip's time, cut into blocks that threads take in any order.
//
// A block cannot wait for the state that the one before it ends in, so it starts from zeros. Once that state
// is known, its first chunks are done again, until they reach a state that they were in the first time: from
// there on, all was right. An episode's end brings that about, and so does a factor's decay.
#pragma once

#include "sweep.h"

namespace {

template <class T>
class Blocks {
 public:
  // `count` blocks in each of the grid's strips.
  Blocks(const Job& job, const Grid& grid, int64_t count)
      : job_(job),
        grid_(grid),
        count_(count),
        bytes_(Sweep<T>::state_bytes(job, grid)),
        slots_(checkpoints(divide_up(grid.chunks(), count)) + 1),
        states_(tasks() * slots_ * bytes_),
        arrivals_(tasks()) {
    if (exists()) memset(arrivals_.data, 0, tasks() * sizeof(int));
  }

  bool exists() const { return states_.data && arrivals_.data; }
  int64_t tasks() const { return count_ * grid_.strips(); }

  // The handover. A repair needs a block's first attempt and the true end of the block before, and is left
  // to whichever thread brings the second of those, so that none ever waits.
  bool run(int64_t task) const {
    const Sweep<T> sweep(job_, grid_, task / count_);
    if (!sweep.exists()) return false;
    attempt(sweep, task);
    for (task += task % count_ == 0; task % count_ && is_second_to_arrive(task); ++task) repair(sweep, task);
    return true;
  }

 private:
  // States are noted after 0, 1, 2, 3, 5, 7, 10... chunks.
  static int64_t next_checkpoint(int64_t chunks) { return chunks + chunks / 3 + 1; }
  static int64_t checkpoints(int64_t chunks) {
    int64_t count = 0;
    for (int64_t done = 0; done < chunks; done = next_checkpoint(done)) ++count;
    return count;
  }

  char* state(int64_t task, int64_t checkpoint) const {
    return states_.data + (task * slots_ + checkpoint) * bytes_;
  }
  char* end_state(int64_t task) const { return state(task, slots_ - 1); }
  bool is_second_to_arrive(int64_t task) const {
    return __atomic_fetch_add(arrivals_.data + task, 1, __ATOMIC_ACQ_REL);
  }

  // Goes through a block for as long as goes_on(the checkpoint's state) says.
  template <class GoesOn>
  void go_through(const Sweep<T>& sweep, int64_t task, GoesOn goes_on) const {
    const int64_t begin = grid_.chunks() * (task % count_) / count_;
    const int64_t chunks = grid_.chunks() * (task % count_ + 1) / count_ - begin;
    for (int64_t done = 0, checkpoint = 0; done < chunks; done = next_checkpoint(done), ++checkpoint) {
      if (!goes_on(state(task, checkpoint))) return;
      sweep.run(begin + done, begin + lesser(next_checkpoint(done), chunks));
    }
    memcpy(end_state(task), sweep.state(), bytes_);
  }

  void attempt(const Sweep<T>& sweep, int64_t task) const {
    go_through(sweep, task, [&](char* noted) {
      if (task % count_ > 0) memcpy(noted, sweep.state(), bytes_);
      return true;
    });
  }

  void repair(const Sweep<T>& sweep, int64_t task) const {
    memcpy(sweep.state(), end_state(task - 1), bytes_);
    go_through(sweep, task, [&](const char* noted) { return memcmp(noted, sweep.state(), bytes_) != 0; });
  }

  const Job& job_;
  const Grid& grid_;
  const int64_t count_, bytes_, slots_;
  const Scratch<char> states_;
  const Scratch<int> arrivals_;
};

}  // namespace
