// The sweep of the CUDA kernel, emulated, without Python or XLA. Every variant of every form runs at each width
// of a strip, on lengths around a thread's rows, a warp's and a tile's, and in each way of dividing them.
#include "../cuda/emulation.h"
#include "cuda/kernel.cu"
#include "tally.h"

namespace {

// A sweep is of one type, since a tile of doubles has half as many rows.
class Sweep {
 public:
  Sweep(Tally& tally, bool float64) : tally_(tally), float64_(float64) {}

  void of_width(int64_t width) {
    const int64_t of_thread = float64_ ? kSteps<double> : kSteps<float>;
    const int64_t of_warp = of_thread * std::max<int64_t>(kWarp / width, 1);
    const int64_t of_tile = of_thread * kThreads / width;
    for (int64_t length : around({1, of_thread, of_warp, of_tile, 2 * of_tile})) {
      every_variant({1, length, width}, {width, of_tile});
      every_variant({3, length, width + 1}, {width, 2 * length});
      if (3 * length > of_tile) every_variant({3, length, std::max<int64_t>(width - 1, 1)}, {width, 2 * of_tile});
    }
    // Summaries are read as the rows of tiles. Only wide strips can fill such a tile at a size that emulates.
    if (width < kThreads / 4) return;
    for (int64_t summaries : around({of_tile})) {
      every_variant({1, summaries * of_tile + 1, width}, {width, of_tile});
    }
  }

  // A launch that cannot be right is refused, and an empty job needs none.
  void of_refusals() {
    const int64_t of_tile = kThreads * (float64_ ? kSteps<double> : kSteps<float>);
    const auto expect = [&](const std::string& want, Form form, Shape shape, int64_t span, int64_t summaries,
                            int launches_so_far = 0) {
      Trial trial(shape, {form, true, 0, float64_, false, false, false, Inputs::usual}, Device::cuda, 0);
      emulation::device.launches = launches_so_far;
      const char* const fault = launch_on_scratch(trial.job, {1, span}, summaries);
      const bool is_refused = (fault ? fault : "") == want;
      tally_.note("cuda", trial.description(), is_refused ? nullptr : "it was not refused as it should be");
    };
    const Shape two_tiles{1, 2 * of_tile, 1};
    expect("a segment is not whole tiles", Form::linear, two_tiles, of_tile - 1, 3);
    expect("too little scratch", Form::linear, two_tiles, of_tile, 1);
    expect("this estimator has no fused form", Form::vtrace, two_tiles, of_tile, 2);
    for (int launches : {1, 2}) expect("a third launch", Form::linear, two_tiles, of_tile, 2, launches);
    for (Shape empty : {Shape{0, 1, 1}, {1, 0, 1}, {1, 1, 0}}) expect("", Form::linear, empty, 1, 0, 2);
  }

 private:
  void every_variant(Shape shape, Division division) {
    const int64_t strips = (shape.inner + division.width - 1) / division.width;
    const int64_t segments = (shape.outer * shape.length + division.span - 1) / division.span;
    for (Variant variant : variants_) {
      if (variant.float64 != float64_ || !tally_.takes_next()) continue;
      Trial trial(shape, variant, Device::cuda, tally_.seed());
      emulation::device.backwards = tally_.seed() % 2, emulation::device.launches = 0;
      const std::string results = trial.results(
          [&] { return !launch_on_scratch(trial.job, division, strips * segments * division.width); });
      const std::string name =
          "cuda, strips of " + std::to_string(division.width) + ", segments of " + std::to_string(division.span);
      tally_.note(name, trial.description(), trial.is_right(results) ? nullptr : "the results are wrong");
    }
  }

  // Scratch and shared memory start as NaNs.
  const char* launch_on_scratch(const Job& job, Division division, int64_t summaries) const {
    std::vector<char> scratch(summaries * (float64_ ? sizeof(Affine<double>) : sizeof(Affine<float>)), -1);
    emulation::device.poison = 0xff;
    return run(job, division, scratch.data(), scratch.size(), nullptr);
  }

  Tally& tally_;
  const bool float64_;
  const std::vector<Variant> variants_ =
      scans_of({Form::linear, Form::discounted, Form::lambda, Form::advantage, Form::accumulated}, Device::cuda);
};

}  // namespace

int main(int count, char** arguments) {
  Tally tally(count, arguments);
  for (bool float64 : {false, true}) {
    Sweep sweep(tally, float64);
    sweep.of_refusals();
    for (int64_t width = 1; width <= kThreads; width *= 2) sweep.of_width(width);
  }
  return tally.exit_status() || driver_fault();
}
