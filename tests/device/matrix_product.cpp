#include "gpu/matrix_product.h"

#include "core/portable/random.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("the dense stand-in of a GPU multiplies matrices", "[device]") {
  const auto stream = stream_on(EACH_BACKEND());
  if (stream->backend().memory() == Memory::host) return;

  // The elements are small integers, whose sums are exact in any order.
  constexpr int kSide = 2 * kMatrixTile;
  Random random(0);
  std::vector<float> left(std::size_t{kSide} * kSide);
  std::vector<float> right(left.size());
  for (float& element : left) element = static_cast<float>(random.between(-9, 9));
  for (float& element : right) element = static_cast<float>(random.between(-9, 9));
  std::vector<float> expected(left.size());
  for (int row = 0; row < kSide; ++row) {
    for (int k = 0; k < kSide; ++k) {
      for (int column = 0; column < kSide; ++column)
        expected[row * kSide + column] += left[row * kSide + k] * right[k * kSide + column];
    }
  }

  const Buffer<float> first = upload(*stream, left);
  const Buffer<float> second = upload(*stream, right);
  const Buffer<float> product(stream->backend(), first.size());
  multiply(*stream, {kSide, first.view(), second.view(), product.view()});
  CHECK((product.to_host(*stream) == expected));
  CHECK_ERROR(multiply(*stream, {kMatrixTile, first.view(), second.view(), product.view()}),
              "not squares of whole tiles");
}

}  // namespace
}  // namespace embsim::test
