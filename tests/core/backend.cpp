#include "embsim/backends.h"
#include "reference/host_backend.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("a backend that lacks an operator says so by name", "[core]") {
  const HostBackend<HostStream> backend("empty", {});
  CHECK_ERROR(make_cache_directory(*backend.make_stream({}), {1, 10}),
              "lru_directory: the empty backend lacks this operator");
  CHECK_ERROR(find_backend("gpu"), "choose from plain, simd, cuda, emulated");
}

TEST_CASE("memory of the wrong backend is refused without a GPU", "[core]") {
  const auto emulated = stream_on("emulated");
  const auto simd = stream_on("simd");
  const std::vector<LinearId> on_host{1, 2};
  const auto on_device = upload(*emulated, on_host);
  const auto directory = make_cache_directory(*emulated, {1, 10});

  CHECK_ERROR(directory->prefetch(*emulated, on_host), "ids: is in host memory");
  CHECK_ERROR(make_cache_directory(*simd, {1, 10})->prefetch(*simd, on_device.view()),
              "ids: is in emulated memory");
  CHECK_ERROR(directory->prefetch(*simd, on_host), "but the directory to emulated");
  CHECK_ERROR(on_device.to_host(*simd), "is in emulated memory");
}

TEST_CASE("ids of one kind are not taken for another, but plain integers are", "[core]") {
  STATIC_REQUIRE_FALSE(std::is_convertible_v<RowIdView, ConstLinearIdView>);
  STATIC_REQUIRE_FALSE(std::is_convertible_v<ConstRawIdView, ConstRowIdView>);
  STATIC_REQUIRE_FALSE(std::is_convertible_v<ConstRowIdView, RowIdView>);
  STATIC_REQUIRE(std::is_convertible_v<RowIdView, ConstRowIdView>);
  STATIC_REQUIRE(std::is_convertible_v<View<std::int64_t>, ConstRawIdView>);
  STATIC_REQUIRE(std::is_convertible_v<std::vector<std::int64_t>&, LinearIdView>);
  using Part = decltype(std::declval<RawIdBuffer>().view().subview(0, 0));
  STATIC_REQUIRE(std::is_same_v<Part, RawIdView>);
}

TEST_CASE("a buffer keeps its memory when it shrinks and grows again", "[core]") {
  const auto stream = stream_on(EACH_BACKEND());
  Buffer<std::int32_t> buffer = upload<std::int32_t>(*stream, {1, 2, 3});
  const std::int32_t* memory = buffer.data();
  CHECK(buffer.to_host(*stream) == std::vector{1, 2, 3});
  buffer.resize(1);
  stream->fill(buffer.resize(3), 0xff);
  CHECK(buffer.data() == memory);
  CHECK(buffer.to_host(*stream) == std::vector{-1, -1, -1});
  CHECK_ERROR(buffer.resize(std::int64_t{1} << 55), "choose smaller");
}

}  // namespace
}  // namespace embsim::test
