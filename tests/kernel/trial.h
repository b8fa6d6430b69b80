// One job of a kind that Python can ask for, with every buffer allocated at exactly its size.
#pragma once

#include <cstring>
#include <string>

#include "loops.h"

namespace returnscan {

// SplitMix64. Each trial has its own, so it is the same trial whichever others run.
class Random {
 public:
  explicit Random(uint64_t seed) : state_(seed) {}

  // A number from 0 to choices - 1.
  int64_t operator()(int64_t choices) {
    uint64_t x = state_ += 0x9e3779b97f4a7c15;
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9, x = (x ^ x >> 27) * 0x94d049bb133111eb;
    return (x >> 32) * choices >> 32;
  }

 private:
  uint64_t state_;
};

struct Shape {
  int64_t outer, length, inner;
};

enum class Inputs {
  usual,      // finite, in the job's own type and shape
  mixed,      // each may be of another type, be broadcast, or be absent if it is optional
  with_nans,  // as `mixed`, and about one number in a hundred is a NaN
  converted,  // all that the form can take, and none can be read in place: this needs the most memory
};

// What a sweep varies. The rest, such as how often episodes end, is drawn at random.
struct Variant {
  Form form;
  bool reverse;
  int64_t window;
  bool float64, per_step, flags, mask;
  Inputs inputs;
};

// The CUDA kernel takes fewer types and broadcasts than the CPU's, and no ids.
enum class Device { cpu, cuda };

class Trial {
  using O = Operand;

 public:
  Job job{};

  Trial(Shape shape, Variant variant, Device device, uint64_t seed)
      : variant_(variant), device_(device), pick_(seed) {
    job.outer = shape.outer, job.length = shape.length, job.inner = shape.inner;
    job.form = variant.form, job.reverse = variant.reverse, job.float64 = variant.float64;
    job.window = variant.window;
    give_boundaries();
    give_numbers();
    give_outputs();
    want_ = by_loops(job, numbers_);
  }

  // The bytes that `kernel()` leaves in the outputs, which start as NaNs.
  template <class Kernel>
  std::string results(Kernel kernel) {
    std::string all;
    for (int k = int(O::output0); k < kOperands; ++k) std::fill(bytes_[k].begin(), bytes_[k].end(), -1);
    if (!kernel()) return all;
    for (int k = int(O::output0); k < kOperands; ++k) all.append(bytes_[k].data(), bytes_[k].size());
    return all;
  }

  bool is_right(const std::string& results) const {
    return job.float64 ? is_close<double>(results, 1e-12) : is_close<float>(results, 5e-5);
  }

  std::string description() const {
#define RETURNSCAN_NAME(name) #name,
    const char* const forms[] = {RETURNSCAN_FORMS(RETURNSCAN_NAME)};
    const char* const inputs[] = {"usual inputs", "mixed inputs", "NaNs", "converted inputs"};
    std::string text = forms[int(job.form)];
    if (job.form == Form::linear && job.reverse) text += " in reverse";
    if (job.window) text += " in windows of " + std::to_string(job.window);
    text += " on [" + std::to_string(job.outer) + ", " + std::to_string(job.length) + ", " +
            std::to_string(job.inner) + (job.float64 ? "], float64" : "], float32");
    if (variant_.per_step) text += ", factors for each step";
    if (variant_.flags) text += ", flags";
    if (variant_.mask) text += ", a mask";
    return text + ", " + inputs[int(variant_.inputs)];
  }

 private:
  void give_boundaries() {
    if (variant_.mask) mask();
    if (!variant_.flags) return;
    if (job.form == Form::linear) return flags(O::cut);
    const bool takes_ids = device_ == Device::cpu && job.form != Form::advantage_transposed;
    const int chosen = takes_all() ? 7 : 1 + pick_(takes_ids ? 7 : 3);
    if (chosen & 1) flags(O::terminated);
    if (chosen & 2) flags(O::truncated);
    if (chosen & 4 && takes_ids) ids();
  }

  void give_numbers() {
    const int64_t length = job.length;
    const Form form = job.form;
    if (form == Form::linear) return data(O::b, length), factor(O::a);
    factor(O::gamma);
    if (form != Form::discounted && form != Form::accumulated) factor(O::lam);
    if (form == Form::advantage_transposed) {
      const int arriving = takes_all() ? 3 : 1 + pick_(3);
      if (arriving & 1) data(O::of_advantages, length);
      if (arriving & 2) data(O::of_returns, length);
      return;
    }
    data(form == Form::eligibility ? O::x : O::rewards, length);
    if (form == Form::eligibility && pick_(2)) data(O::initial, 1);
    if (form == Form::discounted && pick_(3)) data(O::next_values, pick_(2) ? length : 1);
    if (form == Form::lambda || form == Form::off_policy) data(O::next_values, length);
    if (form == Form::advantage || form == Form::vtrace) {
      const int source = takes_all() ? 1 + pick_(2) : pick_(3);
      data(O::values, length + (source == 1));
      if (source == 0) data(O::next_values, length);
      if (source == 2) data(O::last_value, 1);
    }
    if (form == Form::vtrace) {
      data(O::log_ratios, length);
      for (Operand clip : {O::rho_clip, O::c_clip, O::pg_clip}) factor(clip);
    }
    if (form == Form::off_policy) {
      data(O::q_values, length);
      pick_(2) ? factor(O::traces) : data(O::log_ratios, length);
    }
  }

  // Under `jit`, an output that nobody reads is not asked for.
  void give_outputs() {
    const bool is_gradient = job.form == Form::advantage_transposed;
    const bool values_alone = is_gradient && job.length && pick_(2);
    const bool has_two = values_alone || job.form == Form::advantage || job.form == Form::vtrace;
    const int all = has_two ? 3 : is_gradient ? 7 : 1, wanted = is_unusual() ? 1 + pick_(all) : all;
    for (int k = 0; k < kOutputs; ++k) {
      if (!(wanted >> k & 1)) continue;
      const int64_t rows = job.length + (k == 1 && values_alone);
      allocate(Operand(int(O::output0) + k), {nullptr, own_type(), rows, {1, job.outer}, {1, job.inner}});
    }
  }

  // Every float type holds these numbers exactly.
  void data(Operand name, int64_t rows) {
    give(name, shaped(number_type(), rows), [&] { return or_nan((pick_(255) - 127) / 64.0f); });
  }

  // Factors near 1 keep distant rows in a sum, and one of 1 never lets a block forget how it started.
  void factor(Operand name) {
    const int spread = pick_(3) ? 50 : 1;
    const bool has_signs = (name == O::a || name == O::gamma) && pick_(4) == 0;
    const auto draw = [&] { return (1 - pick_(spread) / 256.0f) * (has_signs && pick_(2) ? -1 : 1); };
    const bool is_mixed = !takes_all() && is_unusual();
    if (is_mixed ? pick_(2) : variant_.per_step) {
      give(name, shaped(number_type(), is_mixed && pick_(2) ? 1 : job.length), [&] { return or_nan(draw()); });
    } else {
      give(name, {nullptr, number_type(), 1, {job.outer, 1}, {job.inner, 1}}, draw);
    }
  }

  // From episodes of a few steps to about one end in a column. Or else every end is on the first or the last
  // of a number of rows that is a power of two, as the edges of vectors, chunks and blocks often are.
  void flags(Operand name) {
    const int64_t rarity = 2 << pick_(1 + std::log2(1 + job.length / 2)), offset = pick_(2);
    const bool is_on_edges = pick_(4) == 0;
    give_flags(name, [&](int64_t row) { return (is_on_edges ? (row + offset) % rarity : pick_(rarity + 1)) == 0; });
  }

  // Stretches of masked elements, from single ones to several chunks. Often a long run of whole rows is masked
  // too: at the start, at the end or in between.
  void mask() {
    const int64_t rarity = 2 + pick_(3), stretch = 1 << (pick_(2) ? pick_(3) : pick_(12));
    const int64_t kind = pick_(6), one = pick_(job.length + 1), other = pick_(job.length + 1);
    const int64_t begin = kind == 0 ? 0 : std::min(one, other);
    const int64_t end = kind == 1 ? job.length : kind < 3 ? std::max(one, other) : 0;
    bool is_there = pick_(2);
    give_flags(O::mask, [&](int64_t row) {
      if (pick_(stretch) == 0) is_there = pick_(rarity) != 0;
      return is_there && (row < begin || row >= end);
    });
  }

  // Any number but 0 is true, and a zero may have a sign.
  template <class Draw>
  void give_flags(Operand name, Draw draw) {
    Type type = is_unusual() ? Type(1 + pick_(int(Type::float64_))) : Type::bool_;
    if (device_ == Device::cuda && bytes_of(type) == 8) type = Type::bool_;
    const float yes = type == Type::bool_ ? 1 : type == Type::uint8_ ? 128 : -2;
    const Array array = shaped(type, job.length);
    int64_t done = 0;
    give(name, array, [&] { return draw(done++ / array.columns.count % array.rows) ? yes : -0.0f; });
  }

  void ids() {
    const int64_t rarity = 3 << pick_(6);
    int id = 0;
    give(O::segment_ids, shaped(takes_all() || pick_(2) ? Type::int64_ : Type::int32_, job.length),
         [&] { return pick_(rarity) ? id : id = pick_(3) - 1; });
  }

  bool takes_all() const { return variant_.inputs == Inputs::converted; }
  bool is_unusual() { return takes_all() || (variant_.inputs != Inputs::usual && pick_(2)); }
  float or_nan(float x) { return variant_.inputs == Inputs::with_nans && pick_(100) == 0 ? NAN : x; }
  Type own_type() const { return job.float64 ? Type::float64_ : Type::float32_; }

  Type number_type() {
    if (!is_unusual()) return own_type();
    if (device_ == Device::cuda) return job.float64 ? own_type() : Type::bfloat16_;
    return Type(int(Type::bfloat16_) + pick_(takes_all() ? 2 : 4));
  }

  Array shaped(Type type, int64_t rows) {
    return {nullptr, type, rows, broadcast(job.outer), broadcast(job.inner)};
  }

  Broadcast broadcast(int64_t size) {
    if (size == 0 || !is_unusual()) return {1, size};
    const int64_t count = device_ == Device::cuda ? 1 : divisor(size);
    return {count == 1 ? size : divisor(size / count), count};
  }

  int64_t divisor(int64_t n) {
    int64_t found = 1 + pick_(n);
    while (n % found) --found;
    return pick_(3) ? found : pick_(2) ? n : 1;
  }

  static int bytes_of(Type type) {
    constexpr int kBytes[] = {1, 1, 4, 8, 2, 2, 4, 8};
    return kBytes[int(type)];
  }

  int64_t allocate(Operand name, Array array) {
    const int64_t count = array.slabs.count * array.rows * array.columns.count;
    array.data = (bytes_[int(name)] = std::vector<char>(count * bytes_of(array.type))).data();
    job.arrays[int(name)] = array;
    return count;
  }

  template <class Draw>
  void give(Operand name, Array array, Draw draw) {
    std::vector<float>& numbers = numbers_[int(name)];
    numbers.resize(allocate(name, array));
    std::generate(numbers.begin(), numbers.end(), draw);
    const auto store = [&](auto convert) {
      using Held = decltype(convert(0.0f));
      std::transform(numbers.begin(), numbers.end(), static_cast<Held*>(job[name].data), convert);
    };
    switch (array.type) {
      case Type::bool_:
      case Type::uint8_: return store([](float x) { return uint8_t(x); });
      case Type::int32_: return store([](float x) { return int32_t(x); });
      case Type::int64_: return store([](float x) { return int64_t(x) * (int64_t(1) << 32); });
      case Type::bfloat16_: return store([](float x) { return uint16_t(bits_of(x) >> 16); });
      case Type::float16_: return store(as_float16);
      case Type::float32_: return store([](float x) { return x; });
      case Type::float64_: return store([](float x) { return double(x); });
    }
  }

  static uint32_t bits_of(float x) {
    uint32_t bits;
    std::memcpy(&bits, &x, sizeof bits);
    return bits;
  }

  static uint16_t as_float16(float x) {
    const uint32_t sign = bits_of(x) >> 16 & 0x8000, normal = (bits_of(std::abs(x)) - (112 << 23)) >> 13;
    return sign | (x == 0 ? 0 : std::isnan(x) ? 0x7e00 : normal);
  }

  // NaN in the same places, and elsewhere within a share of the largest result.
  template <class T>
  bool is_close(const std::string& results, double tolerance) const {
    if (results.size() != want_.size() * sizeof(T)) return false;
    double largest = 1;
    for (double x : want_) largest = std::max(largest, std::abs(x));
    for (size_t i = 0; i < want_.size(); ++i) {
      T got;
      std::memcpy(&got, &results[i * sizeof got], sizeof got);
      const bool agrees = std::isnan(want_[i]) ? std::isnan(got) : std::abs(got - want_[i]) <= tolerance * largest;
      if (!agrees) return false;
    }
    return true;
  }

  const Variant variant_;
  const Device device_;
  Random pick_;
  Numbers numbers_;
  std::vector<char> bytes_[kOperands];
  std::vector<double> want_;
};

}  // namespace returnscan
