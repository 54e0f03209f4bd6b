#include "core/portable/element_math.h"

#include <cmath>
#include <map>

#include "core/base/zipf.h"
#include "core/portable/half.h"
#include "tests/support/catch.h"

namespace embsim {
namespace {

TEST_CASE("the set hash is fmix64 modulo the number of sets", "[core]") {
  CHECK(fmix64(1) == 0xb456bcfc34c2cb2c);
  const std::int64_t sets = GENERATE(1, 2, 3, 10, 26, 1 << 20, 67'108'863);
  const SetHash hash(sets);
  Random random(sets);
  int wrong = 0;
  for (int i = 0; i < 100'000; ++i) {
    const auto id = static_cast<std::int64_t>(random.next() >> (i % 63 + 1));
    wrong += static_cast<std::uint64_t>(hash(id)) == fmix64(id) % sets ? 0 : 1;
  }
  CHECK(wrong == 0);
}

/// Every finite value survives a round trip, and the points around each midpoint round correctly.
template <class Narrow>
int misrounded(Narrow (*narrow)(float), std::uint16_t infinity) {
  int wrong = 0;
  for (std::uint16_t bits = 0; bits + 1 < infinity; ++bits) {
    const auto next = static_cast<std::uint16_t>(bits + 1);
    const float low = to_float(Narrow{bits});
    const float high = to_float(Narrow{next});
    const float middle = low + (high - low) / 2;
    const bool right = narrow(low).bits == bits && narrow(-low).bits == (bits | 0x8000) &&
                       narrow(std::nextafter(middle, low)).bits == bits &&
                       narrow(std::nextafter(middle, high)).bits == next &&
                       narrow(middle).bits == (bits % 2 == 0 ? bits : next);
    wrong += right ? 0 : 1;
  }
  return wrong;
}

TEST_CASE("16-bit floats round to nearest, ties to even", "[core]") {
  CHECK(misrounded(to_half, 0x7c00) == 0);
  CHECK(misrounded(to_bfloat16, 0x7f80) == 0);
  CHECK(to_float(Half{0x3c00}) == 1);
  CHECK(to_float(Half{1}) == 0x1p-24F);
  CHECK(to_float(to_half(65519.99F)) == 65504);
  CHECK(std::isinf(to_float(to_half(65520))));
  CHECK(std::isnan(to_float(to_half(NAN))));
  CHECK(std::isnan(to_float(to_bfloat16(NAN))));
}

TEST_CASE("Zipf rows follow their law, and reach every row", "[core]") {
  constexpr int kRows = 12;
  constexpr int kDraws = 400'000;
  const double exponent = GENERATE(0.0, 0.5, 1.0, 1.05, 2.5);
  const ZipfRows zipf(kRows, exponent);
  Random random(1);
  std::map<Row, int> count_of;
  for (int i = 0; i < kDraws; ++i) ++count_of[zipf(random)];
  REQUIRE(count_of.size() == kRows);
  CHECK(count_of.begin()->first == 0);
  CHECK(count_of.rbegin()->first == kRows - 1);

  std::vector<int> counts;
  double total = 0;
  for (const auto& [row, count] : count_of) {
    counts.push_back(count);
    total += std::pow(counts.size(), -exponent);
  }
  std::sort(counts.rbegin(), counts.rend());
  for (int rank = 1; rank <= kRows; ++rank) {
    const double expected = kDraws * std::pow(rank, -exponent) / total;
    CHECK(std::abs(counts[rank - 1] - expected) < 4.5 * std::sqrt(expected));
  }
}

}  // namespace
}  // namespace embsim
