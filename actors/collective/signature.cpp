#include "actors/collective/signature.hpp"

#include <fmt/core.h>

#include <array>

namespace shardwire {
namespace {

template <std::size_t count>
std::string_view pick_name(const std::array<const char*, count>& names, auto value) {
  const auto index = static_cast<std::size_t>(value);
  return index < count ? names[index] : "unknown";
}

}  // namespace

void write_signature(const Signature& signature, wire::Piece& piece) {
  piece.set_kind(static_cast<std::uint32_t>(signature.kind));
  piece.set_type(static_cast<std::uint32_t>(signature.type));
  piece.set_op(static_cast<std::uint32_t>(signature.op));
  piece.set_narrow(signature.narrow);
  piece.set_root(signature.root);
  piece.set_count(signature.count);
}

Signature read_signature(const wire::Piece& piece) {
  return {static_cast<Signature::Kind>(piece.kind()),
          static_cast<Type>(piece.type()),
          static_cast<Op>(piece.op()),
          piece.narrow(),
          piece.root(),
          piece.count()};
}

std::string_view name_of(Signature::Kind kind) {
  return pick_name(std::array{"all_reduce", "reduce_scatter", "all_gather", "broadcast", "reduce",
                              "all_to_all", "barrier", "message"},
                   kind);
}

std::string_view name_of(Type type) {
  return pick_name(
      std::array{"float32", "float64", "bfloat16", "float16", "int32", "int64", "bytes"}, type);
}

std::string describe(const Signature& signature) {
  std::string text(name_of(signature.kind));
  if (signature.kind == Signature::Kind::barrier) return text;
  text += signature.kind == Signature::Kind::all_to_all ? " of "
                                                        : fmt::format(" of {} ", signature.count);
  text += name_of(signature.type);
  if (signature.reduces()) {
    constexpr std::array ops{"sum", "product", "min", "max", "average"};
    text += fmt::format(" by {}", pick_name(ops, signature.op));
  }
  if (signature.kind == Signature::Kind::broadcast || signature.kind == Signature::Kind::reduce) {
    text += fmt::format(" with root {}", signature.root);
  }
  return signature.narrow ? text + " as bf16" : text;
}

}  // namespace shardwire
