#include "embsim/bounds_check.h"

#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ints = std::vector<std::int64_t>;

/// The indices, offsets and warnings afterwards. The tables have 5 and 9 rows.
std::vector<Ints> checked(const std::string& backend, BoundsCheckMode mode, const BatchShape& shape,
                          const Ints& indices, const Ints& offsets) {
  const auto stream = stream_on(backend);
  const auto ids = upload(*stream, indices);
  const auto starts = upload(*stream, offsets);
  const auto warning = upload(*stream, Ints{77});
  bounds_check_indices(*stream,
                       {Ints{5, 9}, shape, ids.view(), starts.view(), mode, warning.view()});
  return {ids.to_host(*stream), starts.to_host(*stream), warning.to_host(*stream)};
}

TEST_CASE("each mode of the bounds check does what it says with bad indices", "[bounds]") {
  using enum BoundsCheckMode;
  const std::string backend = EACH_BACKEND();
  const bool vbe = GENERATE(false, true);
  const BatchShape shape = vbe ? BatchShape::variable({{1}, {2}}) : BatchShape::fixed(2, 1);
  const Ints indices{4, 5, kPruned, 8, 9, -2};
  const Ints offsets = vbe ? Ints{0, 3, 4, 6} : Ints{0, 3, 6};
  const Ints repaired{4, 0, kPruned, 8, 0, 0};
  CHECK(checked(backend, warning, shape, indices, offsets) == std::vector{repaired, offsets, {3}});
  CHECK(checked(backend, ignore, shape, indices, offsets) == std::vector{repaired, offsets, {77}});
  CHECK(checked(backend, none, shape, indices, offsets) == std::vector{indices, offsets, {77}});
  CHECK_ERROR(checked(backend, fatal, shape, indices, offsets), "indices[1]: ");
  CHECK(checked(backend, fatal, shape, repaired, offsets)[0] == repaired);
}

TEST_CASE("offsets are clamped bag by bag, and the last is the number of indices", "[bounds]") {
  const std::string backend = EACH_BACKEND();
  const BatchShape shape = BatchShape::fixed(2, 2);
  const Ints indices{1, 2, 3, 7};
  CHECK(checked(backend, BoundsCheckMode::warning, shape, indices, {-4, 3, 1, 99, 2}) ==
        std::vector<Ints>{indices, {0, 3, 3, 4, 4}, {4}});
  CHECK_ERROR(checked(backend, BoundsCheckMode::fatal, shape, indices, {0, 1, 2, 3, 3}),
              "offsets[4]");
}

}  // namespace
}  // namespace embsim::test
