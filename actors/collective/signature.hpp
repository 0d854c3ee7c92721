#pragma once

#include <shardwire/elements.hpp>
#include <shardwire/wire.pb.h>

#include <string>

namespace shardwire {

/// What all members of a collective must agree on. Every piece carries it.
struct Signature {
  enum class Kind : std::uint8_t {
    all_reduce,
    reduce_scatter,
    all_gather,
    broadcast,
    reduce,
    all_to_all,
    barrier,
    message,  ///< A send and its receive.
  };

  Kind kind = Kind::barrier;
  Type type = Type::bytes;
  Op op = Op::sum;
  bool narrow = false;  ///< Float32 is sent as bfloat16.
  std::uint32_t root = 0;
  std::uint64_t count = 0;

  bool reduces() const {
    return kind == Kind::all_reduce || kind == Kind::reduce_scatter || kind == Kind::reduce;
  }
  bool operator==(const Signature&) const = default;
};

void write_signature(const Signature& signature, wire::Piece& piece);
Signature read_signature(const wire::Piece& piece);

std::string_view name_of(Signature::Kind kind);
std::string_view name_of(Type type);

/// Such as "reduce of 409600 float32 by sum with root 0".
std::string describe(const Signature& signature);

}  // namespace shardwire
