#include <cstring>
#include <type_traits>

#include "reference/simd/pool_bags.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "reference/simd/pool_codes.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "reference/simd/pool_tiles-inl.h"

HWY_BEFORE_NAMESPACE();
namespace embsim::simd::HWY_NAMESPACE {
namespace {

template <int kBits>
using Bits = std::integral_constant<int, kBits>;

/// The codes from `column` on, which starts a byte unless the vector has one lane.
template <int kBits, class D>
HWY_INLINE hn::Vec<D> load_codes(D d, const std::uint8_t* codes, std::int64_t column) {
  constexpr int kLanes = hn::MaxLanes(D{});
  const hn::RebindToSigned<D> ints;
  const std::uint8_t* from = codes + (column * kBits >> 3);
  if constexpr (kLanes == 1) {
    return hn::Set(d, static_cast<float>(*from >> (column * kBits & 7) & ((1 << kBits) - 1)));
  } else if constexpr (kBits == 8) {
    return hn::ConvertTo(d, hn::PromoteTo(ints, hn::LoadU(hn::Rebind<std::uint8_t, D>(), from)));
  } else {
    // Every lane gets the word that holds its code, and shifts that down.
    std::array<std::int32_t, 2> words{};
    std::memcpy(&words[0], from, std::min(4, kLanes * kBits / 8));
    auto spread = hn::Set(ints, words[0]);
    if constexpr (kLanes * kBits > 32) {
      std::memcpy(&words[1], from + 4, 4);
      spread = hn::IfThenElse(hn::FirstN(ints, kLanes / 2), spread, hn::Set(ints, words[1]));
    }
    const auto shifts = hn::And(hn::ShiftLeft<kBits / 2>(hn::Iota(ints, 0)), hn::Set(ints, 31));
    return hn::ConvertTo(d, hn::And(hn::Shr(spread, shifts), hn::Set(ints, (1 << kBits) - 1)));
  }
}

/// Decodes 16 bytes of codes of 8 or 4 bits into several vectors, with one load and a shuffle of
/// bytes for each vector. That takes fewer instructions than `load_codes`.
///
/// With 4 bits, every other 128 bits of the loaded vector keep their bytes' low halves, and the
/// others the high halves. So four even columns alternate with four odd ones, whose codes are 16
/// times too large. `put_right` mends both, once for a whole bag.
template <int kBits, class D>
struct BlockDecoder {
  static constexpr int kLanes = hn::MaxLanes(D{});
  using Words = hn::RebindToSigned<D>;

  static constexpr bool is_odd(int lane) { return kBits == 4 && lane / 4 % 2 == 1; }

  template <auto kOfLane, class Lanes>
  HWY_INLINE static auto constant(Lanes lanes) {
    static constexpr auto kValues = [] {
      std::array<hn::TFromD<Lanes>, kLanes> values{};
      for (int lane = 0; lane < kLanes; ++lane) values[lane] = kOfLane(lane);
      return values;
    }();
    return hn::LoadU(lanes, kValues.data());
  }

  static constexpr std::int32_t halves_kept(int lane) {
    return is_odd(lane) ? ~0x0F0F0F0F : 0x0F0F0F0F;
  }
  /// A shuffle's indices: the lane's byte, and then three that give zeros.
  template <int kVector>
  static constexpr std::int32_t byte_of(int lane) {
    const int byte = kBits == 8 ? lane : lane / 8 * 4 + lane % 4;
    return ~0xFF | (kVector * kLanes * kBits / 8 + byte);
  }
  static constexpr std::int32_t lane_of(int column) {
    return column / 8 * 8 + column % 2 * 4 + column % 8 / 2;
  }
  static constexpr float factor_of(int column) { return column % 2 == 1 ? 1.0F / 16 : 1; }

  template <int... kVector>
  HWY_INLINE static void add(const std::uint8_t* codes, hn::Vec<D> scale, hn::Vec<D>* sums,
                             std::integer_sequence<int, kVector...> /*vectors*/) {
    auto bytes = hn::BitCast(Words{}, hn::LoadDup128(hn::Repartition<std::uint8_t, D>(), codes));
    if constexpr (kBits == 4) bytes = hn::And(bytes, constant<halves_kept>(Words{}));
    ((sums[kVector] = hn::MulAdd(
          scale,
          hn::ConvertTo(D{}, hn::TableLookupBytesOr0(bytes, constant<byte_of<kVector>>(Words{}))),
          sums[kVector])),
     ...);
  }

  /// Gives the sums in their columns' order, plus `biases`.
  HWY_INLINE static hn::Vec<D> put_right(hn::Vec<D> sums, hn::Vec<D> biases) {
    if constexpr (kBits == 8) return hn::Add(sums, biases);
    const auto order = hn::IndicesFromVec(D{}, constant<lane_of>(Words{}));
    return hn::MulAdd(hn::TableLookupLanes(sums, order), constant<factor_of>(D{}), biases);
  }
};

/// A bag's biases are summed apart, and added to its columns once.
template <class Width, class Columns>
class CodedRows {
 public:
  using TileType = Columns;
  using D = typename TileType::D;
  using Sums = typename TileType::Sums;
  static constexpr int kBits = Width::value;
  static constexpr int kLanes = TileType::kLanes;
  static constexpr int kBytes = ceil_div(TileType::kVectors * kLanes * kBits, 8);

  /// The first tile asks for a header that comes first, and the last for one that comes last.
  HWY_INLINE CodedRows(const Run& run, TileType tile)
      : request{tile.first_column == 0 ? 0 : byte_at(run, tile.first_column),
                tile.first_column + tile.width == run.dim && run.coding.header_at > 0
                    ? run.coding.header_at + 3
                    : byte_at(run, tile.first_column + tile.width - 1)},
        tile_(tile),
        coding_(run.coding),
        // A tile of whole vectors starts a byte.
        codes_at_(byte_at(run, kLanes > 1 ? tile.first_column : 0)) {}

  HWY_INLINE void add(RowAddress address, float weight, Sums& sums) {
    if (HWY_UNLIKELY(address == kNoRow)) return;
    const auto [scale, bias] = header_of(row_at<std::uint8_t>(address));
    biases_ += weight * bias;
    add_codes(row_at<std::uint8_t>(address + codes_at_), hn::Set(D{}, weight * scale), sums);
  }

  HWY_INLINE void finish(Sums& sums) {
    const auto biases = hn::Set(D{}, std::exchange(biases_, 0));
#pragma GCC unroll 8
    for (auto& sum : sums) {
      if constexpr (kHasBlocks) {
        sum = BlockDecoder<kBits, D>::put_right(sum, biases);
      } else {
        sum = hn::Add(sum, biases);
      }
    }
  }

  const RowRequests<kBytes> request;

 private:
  static constexpr bool kHasBlocks = TileType::kPerBlock > 1;

  static std::int64_t byte_at(const Run& run, int column) {
    return run.coding.codes_at + column * kBits / 8;
  }

  HWY_INLINE void add_codes(const std::uint8_t* codes, hn::Vec<D> scale, Sums& sums) const {
#pragma GCC unroll 8
    for (int v = 0; v < TileType::kVectors; v += TileType::kPerBlock) {
      const auto column = (kLanes > 1 ? 0 : tile_.first_column) + tile_.column_of(v);
      if constexpr (kHasBlocks) {
        BlockDecoder<kBits, D>::add(codes + column * kBits / 8, scale, &sums[v],
                                    std::make_integer_sequence<int, TileType::kPerBlock>());
      } else {
        sums[v] = hn::MulAdd(scale, load_codes<kBits>(D{}, codes, column), sums[v]);
      }
    }
  }

  HWY_INLINE ScaleAndBias header_of(const std::uint8_t* row) const {
    if (!kHardwareHalf || (kBits == 8 && HWY_UNLIKELY(coding_.wide_header)))
      return coding_.header(row);
    std::array<Half, 2> halves;
    std::memcpy(halves.data(), row + coding_.header_at, sizeof(halves));
    const hn::CappedTag<float, 2> two;
    const auto floats = load_floats(two, halves.data());
    return {hn::GetLane(floats), hn::GetLane(hn::Reverse(two, floats))};
  }

  TileType tile_;
  RowCoding coding_;
  std::int64_t codes_at_;
  float biases_ = 0;
};

template <int kBits>
void pool_bits(const PoolTask& task) {
  constexpr int kBlockColumns = kBits == 2 ? 0 : 16 * 8 / kBits;  // Those of `BlockDecoder`.
  const int dim = task.run.dim;
  if (dim < 8 || dim * kBits % 8 != 0) return pool_tiles<CodedRows, Bits<kBits>, 1, 4>(task);
  if (dim < 16) return pool_tiles<CodedRows, Bits<kBits>, 8, 2>(task);
  if constexpr (kBits == 4) {
    if (dim < kBlockColumns) return pool_tiles<CodedRows, Bits<kBits>, 16, 4>(task);
  }
  return pool_tiles<CodedRows, Bits<kBits>, 16, kMaxVectors, kBlockColumns>(task);
}

}  // namespace

void pool_codes(const PoolTask& task) {
  const int bits = task.run.coding.bits;
  return bits == 8 ? pool_bits<8>(task) : bits == 4 ? pool_bits<4>(task) : pool_bits<2>(task);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(pool_codes);

void pool_codes(const PoolTask& task) { HWY_DYNAMIC_DISPATCH(pool_codes)(task); }

}  // namespace embsim::simd
#endif
