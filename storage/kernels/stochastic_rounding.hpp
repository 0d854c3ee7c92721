// Rounds a float up with a probability of its distance from the 16-bit value below, so that the
// expected result is the float itself. The guard toggles as in row_vectors.hpp.
#if defined(SHARDWIRE_STOCHASTIC_ROUNDING) == defined(HWY_TARGET_TOGGLE)
#ifdef SHARDWIRE_STOCHASTIC_ROUNDING
#undef SHARDWIRE_STOCHASTIC_ROUNDING
#else
#define SHARDWIRE_STOCHASTIC_ROUNDING
#endif

#include "storage/kernels/row_vectors.hpp"

HWY_BEFORE_NAMESPACE();
namespace shardwire::HWY_NAMESPACE {

/// Random bits for a row's values. Value i gets the high bits of `start + i * stride`. So each is
/// uniform and any two are independent, at the cost of one addition for a vector.
struct Noise {
  Noise(std::uint64_t seed, Key key) {
    std::uint64_t bits = seed ^ key;
    bits = (bits ^ (bits >> 30U)) * 0xbf58476d1ce4e5b9U;
    bits = (bits ^ (bits >> 27U)) * 0x94d049bb133111ebU;
    bits ^= bits >> 31U;
    start = static_cast<std::uint32_t>(bits);
    stride = static_cast<std::uint32_t>(bits >> 32U);
  }

  std::uint32_t start;
  std::uint32_t stride;
};

/// Like `each_vector`, but calls `lanes(tag, offset, random_bits)`.
HWY_INLINE void each_noisy_vector(std::size_t width, Noise noise, auto lanes) {
  const hn::ScalableTag<float> whole;
  const hn::RebindToUnsigned<decltype(whole)> words;
  const auto advance = hn::Set(words, noise.stride * static_cast<std::uint32_t>(hn::Lanes(whole)));
  auto bits = hn::Set(words, noise.start) + (hn::Iota(words, 0) * hn::Set(words, noise.stride));
  std::size_t at = 0;
  for (; at + hn::Lanes(whole) <= width; at += hn::Lanes(whole), bits = bits + advance)
    lanes(whole, at, bits);
  for (; at < width; ++at) {
    const std::uint32_t one = noise.start + (static_cast<std::uint32_t>(at) * noise.stride);
    lanes(hn::CappedTag<float, 1>(), at, hn::Set(hn::CappedTag<std::uint32_t, 1>(), one));
  }
}

template <class Tag>
HWY_INLINE void store_bf16(auto value, auto random_bits, Tag d, std::byte* row, std::size_t at) {
  const hn::RebindToUnsigned<Tag> words;
  const hn::Rebind<std::uint16_t, Tag> halves;
  // A NaN becomes all ones. Otherwise the noise could carry it over into a number.
  const auto bits = hn::Or(hn::BitCast(words, value) + hn::ShiftRight<16>(random_bits),
                           hn::BitCast(words, hn::VecFromMask(d, hn::IsNaN(value))));
  const auto high = hn::BitCast(hn::RebindToSigned<Tag>(), hn::ShiftRight<16>(bits));
  hn::StoreU(hn::DemoteTo(halves, high), halves, reinterpret_cast<std::uint16_t*>(row) + at);
}

/// Returns a float that fp16 holds exactly. `has_clamped` is as for `clamped_to_fp16`.
template <class Tag>
HWY_INLINE auto round_to_fp16(auto value, auto random_bits, Tag d, bool& has_clamped) {
  value = clamped_to_fp16(value, d, has_clamped);
  const hn::RebindToUnsigned<Tag> words;
  // Below 2^-14, fp16 has the same steps as from there to 2^-13, so such values are rounded there.
  const auto least_normal = hn::Set(d, 0x1p-14F);
  const auto offset = hn::IfThenElseZero(hn::Lt(hn::Abs(value), least_normal), least_normal);
  const auto bits = hn::BitCast(words, hn::Abs(value) + offset) + hn::ShiftRight<19>(random_bits);
  const auto magnitude = hn::BitCast(d, hn::ShiftLeft<13>(hn::ShiftRight<13>(bits))) - offset;
  return hn::IfThenElse(hn::IsNaN(value), value, hn::CopySign(magnitude, value));
}

template <class Tag>
HWY_INLINE void store_fp16(auto exact_value, Tag /*d*/, std::byte* row, std::size_t at) {
  const hn::Rebind<hwy::float16_t, Tag> halves;
  hn::StoreU(hn::DemoteTo(halves, exact_value), halves,
             reinterpret_cast<hwy::float16_t*>(row) + at);
}

/// Stores `values`, which it may overwrite, in a 16-bit row. Returns whether it had to clamp any.
HWY_INLINE bool round_row(RowFormat format, float* values, Noise noise, std::byte* row) {
  if (format.dtype == Dtype::bf16) {
    each_noisy_vector(format.width, noise, [&](auto d, std::size_t at, auto random_bits) HWY_ATTR {
      store_bf16(hn::LoadU(d, values + at), random_bits, d, row, at);
    });
    return false;
  }
  bool has_clamped = false;
  each_noisy_vector(format.width, noise, [&](auto d, std::size_t at, auto random_bits) HWY_ATTR {
    hn::StoreU(round_to_fp16(hn::LoadU(d, values + at), random_bits, d, has_clamped), d,
               values + at);
  });
  narrow(Type::float16, values, row, format.width);
  return has_clamped;
}

}  // namespace shardwire::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
