#include "check/shrink.h"

#include <algorithm>

#include "check/cases/case_file.h"
#include "check/registry.h"
#include "core/portable/random.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

void spoil(HostArray& array, std::int64_t position) {
  if (is_float(array.dtype())) {
    array.set_number(position, 30'000);
  } else {
    array.set_integer(position, array.integer(position) ^ 1);
  }
}

Verdict verdict_from_file(const Slice& slice) {
  const Scratch scratch;
  write_case(scratch / "case.json", slice, "why");
  const Case read = read_case(scratch / "case.json");
  CHECK(read.problem->check(*stream_on("simd")).failure.empty());
  return read.kernels.empty() ? Verdict() : read.problem->judge(read.kernels[0].outputs);
}

TEST_CASE("a slice of right outputs is right, and one wrong value survives shrinking", "[shrink]") {
  const CheckedOperator checked = GENERATE(from_range(checked_operators()));
  Random random(0);
  for (int round = 0; round < kAwkwardRounds; round += 2) {
    const auto problem = checked.awkward(1, round);
    if (problem->op().starts_with("cached_")) continue;  // No file holds their outputs.
    INFO(problem->op() << ", round " << round);
    Outputs outputs = problem->run(*stream_on("simd"));
    Parts some = problem->parts();
    std::erase_if(some, [&](std::int64_t /*part*/) { return random.chance(0.7); });
    if (!some.empty()) REQUIRE(verdict_from_file(problem->slice(some, outputs)).failure.empty());

    HostArray& array = std::next(outputs.begin(), random.below(std::ssize(outputs)))->second;
    if (array.size() == 0) continue;
    spoil(array, random.below(array.size()));
    const Verdict verdict = problem->judge(outputs);
    REQUIRE_FALSE(verdict.passed());
    const Slice small = shrink(*problem, outputs, verdict, [](const Slice& slice) {
      return !slice.problem->judge(slice.outputs).passed();
    });
    if (problem->op().starts_with("tbe_") && verdict.worst_wrong &&
        problem->part_of(*verdict.worst_wrong)) {
      REQUIRE(small.problem);
    }
    if (small.problem) REQUIRE_FALSE(verdict_from_file(small).passed());
  }
}

TEST_CASE("a kernel that fails only where two bags meet shrinks to those two", "[shrink]") {
  const CheckedOperator& forward = find_operator("tbe_forward");
  auto problem = forward.awkward(0, 0);
  for (int round = 1; problem->parts().size() <= 8; ++round) problem = forward.awkward(0, round);
  // Such a kernel is wrong in any batch of several bags, and right in a batch of one.
  const Slice small = shrink(*problem, {}, {},
                             [](const Slice& slice) { return slice.problem->parts().size() > 1; });
  REQUIRE(small.problem);
  CHECK(small.problem->parts().size() == 2);
}

}  // namespace
}  // namespace embsim::test
