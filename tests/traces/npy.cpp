#include "traces/npy.h"

#include "core/portable/half.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

TEST_CASE("npy files give their type, shape and values", "[npy]") {
  const Scratch scratch;
  const HostArray ints =
      read_npy(scratch.write("i.npy", npy_bytes("<i4", "(1, 3)", std::vector{4, -5, 6})));
  CHECK(ints.shape() == std::vector<std::int64_t>{1, 3});
  CHECK(ints.integers() == std::vector<std::int64_t>{4, -5, 6});
  CHECK(read_npy(scratch.write("h.npy", npy_bytes("<f2", "(1,)", std::vector{to_half(3)})))
            .number(0) == 3);
  CHECK(read_npy(scratch.write("b.npy", npy_bytes("<V2", "(1,)", std::vector{to_bfloat16(3)})))
            .number(0) == 3);
}

TEST_CASE("npy files that would be misread are refused", "[npy]") {
  const Scratch scratch;
  const std::vector values{1, 2};
  const auto read = [&](const std::string& bytes) { read_npy(scratch.write("a.npy", bytes)); };
  CHECK_ERROR(read(npy_bytes(">i4", "(2,)", values)), "has elements of type \">i4\"");
  CHECK_ERROR(read(npy_bytes("<i4", "(3,)", values)), "its shape does not match");
  CHECK_ERROR(read(npy_bytes("<i4", "(4611686018427387906,)", values)), "declares more than 2^56");
  CHECK_ERROR(read(npy_bytes("<i4", "(2,)", values).substr(0, 40)), "damaged header");
  CHECK_ERROR(read("1,2"), "is not a .npy file");
  std::string fortran = npy_bytes("<i4", "(2, 1)", values);
  CHECK_ERROR(read(fortran.replace(fortran.find("False"), 5, "True ")), "Fortran order");
}

}  // namespace
}  // namespace embsim::test
