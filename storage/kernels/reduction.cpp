#include "storage/kernels/reduction.hpp"

#include <algorithm>

#include "storage/kernels/element_kernels.hpp"

namespace shardwire {
namespace {

constexpr std::size_t block_bytes = 8192;

/// Runs a `Reduction` one cache-sized block at a time.
class Reducer {
 public:
  explicit Reducer(const Reduction& reduction)
      : reduction_(reduction),
        wire_type_(reduction.narrow ? Type::bfloat16 : reduction.type),
        is_widened_(size_of(wire_type_) == 2 &&
                    (reduction.narrow || reduction.operands.size() > 1)),
        working_type_(is_widened_ ? Type::float32 : reduction.type) {}

  void run() {
    const bool only_copies = reduction_.operands.size() == 1 && !reduction_.narrow;
    const std::size_t block = only_copies ? reduction_.count : block_bytes / size_of(working_type_);
    for (first_ = 0; first_ < reduction_.count; first_ += block) {
      count_ = std::min(block, reduction_.count - first_);
      std::byte* destination = at(reduction_.destination, reduction_.type);
      std::byte* send_buffer = at(reduction_.send_buffer, wire_type_);
      if (reduction_.narrow && send_buffer == nullptr && reduction_.operands.size() > 1) {
        reduce(destination);
        continue;
      }
      const std::byte* result = result_in_wire_type(destination);
      if (send_buffer != nullptr)
        copy_across(result, send_buffer, count_ * size_of(wire_type_), reduction_.non_temporal);
      store(result, destination);
    }
  }

 private:
  using Scratch = std::array<std::byte, block_bytes>;

  template <class Byte>
  Byte* at(Byte* array, Type type) const {
    return array == nullptr ? nullptr : array + (first_ * size_of(type));
  }

  const std::byte* in_wire_type(const Reduction::Operand& operand) {
    if (operand.is_received || !reduction_.narrow) return at(operand.bytes, wire_type_);
    return narrowed(at(operand.bytes, reduction_.type));
  }

  const std::byte* narrowed(const std::byte* floats) {
    narrow(wire_type_, reinterpret_cast<const float*>(floats), halves_.data(), count_);
    return halves_.data();
  }

  const std::byte* result_in_wire_type(std::byte* destination) {
    if (reduction_.operands.size() == 1) return in_wire_type(reduction_.operands.front());
    if (is_widened_) return narrowed(reduce(sum_.data()));
    return reduce(destination != nullptr ? destination : sum_.data());
  }

  void store(const std::byte* result, std::byte* destination) const {
    if (destination == nullptr || destination == result) return;
    if (reduction_.narrow)
      return widen(wire_type_, result, reinterpret_cast<float*>(destination), count_);
    const std::size_t size = count_ * size_of(reduction_.type);
    if (reduction_.operands.front().is_received) return copy_across(result, destination, size);
    std::copy_n(result, size, destination);
  }

  const std::byte* load(const Reduction::Operand& operand, Scratch& scratch) {
    const std::byte* bytes = in_wire_type(operand);
    if (!is_widened_) return bytes;
    widen(wire_type_, bytes, reinterpret_cast<float*>(scratch.data()), count_);
    return scratch.data();
  }

  /// Only the last step writes `result`, which may be any of the operands.
  std::byte* reduce(std::byte* result) {
    const std::byte* so_far = load(reduction_.operands.front(), sum_);
    for (const Reduction::Operand& operand : reduction_.operands.subspan(1)) {
      std::byte* to = &operand == &reduction_.operands.back() ? result : sum_.data();
      combine(working_type_, reduction_.op, so_far, load(operand, next_), to, count_);
      so_far = to;
    }
    if (reduction_.divisor != 1) divide(working_type_, result, count_, reduction_.divisor);
    return result;
  }

  const Reduction& reduction_;
  Type wire_type_;
  bool is_widened_;
  Type working_type_;
  std::size_t first_ = 0;
  std::size_t count_ = 0;
  alignas(64) Scratch sum_;
  alignas(64) Scratch next_;
  alignas(64) Scratch halves_;
};

}  // namespace

void run(const Reduction& reduction) { Reducer(reduction).run(); }

}  // namespace shardwire
