#include "actors/service/service_codec.hpp"

#include "actors/protocol/streams.hpp"
#include "proto/failure.hpp"
#include "storage/schema/partitioner.hpp"

namespace shardwire {

std::uint64_t stream_of_service(std::string_view name) {
  return first_service_stream | (XXH3_64bits(name.data(), name.size()) >> 2U);
}

Status check_values(const Values& values, std::size_t keys) {
  const std::span<const std::uint64_t> ends = values.ends().span();
  if (ends.empty() && (keys == 0 || values.bytes().empty())) return {};
  if (ends.size() != keys)
    return failure(Code::invalid_argument, "{} keys need as many values, not {}", keys,
                   ends.size());
  if (std::ranges::is_sorted(ends) && ends.back() == values.bytes().size()) return {};
  return {Code::invalid_argument,
          "the values' ends must not decrease, and the last must equal the total size"};
}

Status check_size(const std::string& message, const Values& values) {
  if (message.size() > max_message_bytes) {
    return failure(Code::invalid_argument, "a message may have {} bytes, not {}", max_message_bytes,
                   message.size());
  }
  if (values.bytes().size() <= max_part_bytes) return {};
  return failure(Code::invalid_argument, "a payload may have {} bytes, not {}", max_part_bytes,
                 values.bytes().size());
}

void attach(const Values& values, Frame& frame) {
  frame.parts[1] = values.ends().as<const std::byte>();
  frame.parts[2] = values.bytes();
  for (const Bytes& part : frame.parts) part.detach();
}

Values values_of(const Frame& frame) {
  return {frame.parts[2], frame.parts[1].as<const std::uint64_t>()};
}

}  // namespace shardwire
