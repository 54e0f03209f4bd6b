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

/// Four bits, in rows whose width is a multiple of two vectors'.
struct WholeBytes : Bits<4> {};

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

/// A bag's biases are summed apart, and added to its columns once.
template <class Width, class D, int kVectors>
class CodedRows {
 public:
  using Sums = typename Tile<D, kVectors>::Sums;
  static constexpr int kBits = Width::value;
  static constexpr int kLanes = hn::MaxLanes(D{});
  /// With the scale and bias, which lie next to the codes if one tile covers the row.
  static constexpr int kBytes = kVectors * kLanes * kBits / 8 + 4;

  HWY_INLINE CodedRows(const PoolTask& task, Tile<D, kVectors> tile)
      : requests(static_cast<const std::uint8_t*>(task.run.weights) + tile.first_column * kBits / 8,
                 task.run.stride),
        tile_(tile),
        coding_(task.run.coding),
        table_(static_cast<const std::uint8_t*>(task.run.weights)),
        stride_(task.run.stride) {}

  HWY_INLINE void prefetch(std::int64_t /*i*/, Row index) const { requests(index); }

  HWY_INLINE void add(std::int64_t /*i*/, Row index, float weight, Sums& sums) {
    const std::uint8_t* row = table_ + index * stride_;
    const auto [scale, bias] = is_usual() ? halves_of(row) : coding_.header(row);
    add_row(row, {weight * scale, weight * bias}, sums);
  }

  bool is_usual() const { return kHardwareHalf && !coding_.wide_header; }
  HWY_INLINE void add_usual(Row index, Sums& sums) {
    const std::uint8_t* row = table_ + index * stride_;
    add_row(row, halves_of(row), sums);
  }

  HWY_INLINE void finish(Sums& sums) {
    const auto biases = hn::Set(D{}, std::exchange(biases_, 0));
#pragma GCC unroll 8
    for (int v = 0; v < kVectors; ++v) sums[v] = hn::Add(sums[v], biases);
    if constexpr (kByBytes) {
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; v += 2) interleave(sums[v], sums[v + 1]);
    }
  }

  const RowRequests<kBytes> requests;

 private:
  /// Whether each two vectors hold the even and the odd columns of the same bytes, until the bag
  /// ends.
  static constexpr bool kByBytes =
      std::is_same_v<Width, WholeBytes> && kVectors % 2 == 0 && kLanes > 1;

  HWY_INLINE void add_row(const std::uint8_t* row, ScaleAndBias header, Sums& sums) {
    biases_ += header.bias;
    const auto scale = hn::Set(D{}, header.scale);
    // A tile of whole vectors starts a byte.
    const std::uint8_t* codes =
        row + coding_.codes_at + (kLanes > 1 ? tile_.first_column * kBits / 8 : 0);
    if constexpr (kByBytes) {
      const hn::RebindToSigned<D> ints;
#pragma GCC unroll 4
      for (int v = 0; v < kVectors; v += 2) {
        const auto bytes = hn::PromoteTo(
            ints, hn::LoadU(hn::Rebind<std::uint8_t, D>(), &codes[v / 2 * std::ptrdiff_t{kLanes}]));
        sums[v] = hn::MulAdd(scale, hn::ConvertTo(D{}, hn::And(bytes, hn::Set(ints, 15))), sums[v]);
        sums[v + 1] = hn::MulAdd(scale, hn::ConvertTo(D{}, hn::ShiftRight<4>(bytes)), sums[v + 1]);
      }
    } else {
#pragma GCC unroll 8
      for (int v = 0; v < kVectors; ++v) {
        const int column = (kLanes > 1 ? 0 : tile_.first_column) + tile_.column_of(v);
        sums[v] = hn::MulAdd(scale, load_codes<kBits>(D{}, codes, column), sums[v]);
      }
    }
  }

  HWY_INLINE static void interleave(hn::Vec<D>& even, hn::Vec<D>& odd) {
    std::array<float, std::size_t{2} * kLanes> columns;
    hn::StoreInterleaved2(even, odd, D{}, columns.data());
    even = hn::LoadU(D{}, columns.data());
    odd = hn::LoadU(D{}, columns.data() + kLanes);
  }

  HWY_INLINE ScaleAndBias halves_of(const std::uint8_t* row) const {
    std::array<Half, 2> halves;
    std::memcpy(halves.data(), row + coding_.header_at, sizeof(halves));
    const hn::CappedTag<float, 2> two;
    std::array<float, 2> floats{};
    hn::StoreU(load_floats(two, halves.data()), two, floats.data());
    return {floats[0], floats[1]};
  }

  Tile<D, kVectors> tile_;
  RowCoding coding_;
  const std::uint8_t* table_;
  std::int64_t stride_;
  float biases_ = 0;
};

template <int kBits>
bool pool_bits(const PoolTask& task) {
  if (task.run.dim >= 16 && task.run.dim * kBits % 8 == 0)
    return pool_tiles<CodedRows, Bits<kBits>, 16, kMaxVectors>(task);
  return pool_tiles<CodedRows, Bits<kBits>, 1, 4>(task);
}

}  // namespace

bool pool_codes(const PoolTask& task) {
  const int bits = task.run.coding.bits;
  if (bits == 4 && task.run.dim % 32 == 0)
    return pool_tiles<CodedRows, WholeBytes, 16, kMaxVectors>(task);
  return bits == 8 ? pool_bits<8>(task) : bits == 4 ? pool_bits<4>(task) : pool_bits<2>(task);
}

}  // namespace embsim::simd::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace embsim::simd {

HWY_EXPORT(pool_codes);

bool pool_codes(const PoolTask& task) { return HWY_DYNAMIC_DISPATCH(pool_codes)(task); }

}  // namespace embsim::simd
#endif
