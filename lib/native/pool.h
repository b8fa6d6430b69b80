// Workers from whatever can start a function on another thread.
#pragma once

#include <functional>
#include <utility>

#include "job.h"

namespace returnscan {

class Pool final : public Workers {
 public:
  using Start = std::function<void(std::function<void()>)>;

  Pool(int64_t size, Start start) : size_(size > 1 ? size : 1), start_(std::move(start)) {}

  int64_t size() const override { return size_; }
  void run(int64_t count, void (*task)(void*, int64_t), void* context) override;

 private:
  int64_t size_;
  Start start_;
};

}  // namespace returnscan
