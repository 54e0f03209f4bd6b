#include "embsim/unique.h"

#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("unique indices ascend, with their counts and a stable order", "[unique]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto ids = upload<LinearId>(*stream, {7, 16, 3, 7, 7, 3});
  LinearIdBuffer indices(stream->backend(), 6);
  Buffer<std::int32_t> counts(stream->backend(), 6);
  const Buffer<std::int32_t> order(stream->backend(), 6);
  const Buffer<std::int32_t> length(stream->backend(), 1);

  get_unique_indices(*stream, ids.view(), 16,
                     {indices.view(), length.view(), counts.view(), order.view()});
  const auto first_three = [&](const auto& buffer) {
    auto values = buffer.to_host(*stream);
    values.resize(3);
    return values;
  };
  CHECK(length.to_host(*stream) == std::vector{3});
  CHECK(first_three(indices) == std::vector<LinearId>{3, 7, 16});
  CHECK(first_three(counts) == std::vector{2, 3, 1});
  CHECK(order.to_host(*stream) == std::vector{2, 5, 0, 3, 4, 1});

  const auto with_a_bound_too_low = [&] {
    get_unique_indices(*stream, ids.view(), 15, {indices.view(), length.view()});
    stream->synchronize();
  };
  CHECK_ERROR(with_a_bound_too_low(), "ids[1]: ");
}

}  // namespace
}  // namespace embsim::test
