#include "check/ops/caching.h"
#include "check/ops/lookup.h"
#include "tests/support/support.h"

// A small problem is placed behind `far` elements of padding in each array. The answer behind the
// output's padding must be the small problem's own, so `plain` never has to run at that size.

namespace embsim::test {
namespace {

constexpr int kDim = 128;
constexpr std::int64_t kRows = 50;
constexpr std::int64_t kBags = 9;

JaggedBatch small_batch(Random& random) {
  JaggedBatch batch{BatchShape::fixed(1, kBags)};
  for (std::int64_t bag = 0; bag < kBags; ++bag) {
    for (std::int64_t i = 0; i < bag * 5; ++i) batch.indices.push_back(random.below(kRows));
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

/// `padding` elements with every bit set, which is NaN or a pruned id, and then `values`.
template <class T>
Buffer<T> behind_padding(Stream& stream, std::int64_t padding, View<const T> values) {
  Buffer<T> buffer(stream.backend(), padding + values.size());
  stream.fill(buffer.view(), 0xff);
  stream.copy(values, buffer.view().subview(padding, values.size()));
  return buffer;
}

template <class T>
HostArray past_padding(Stream& stream, std::int64_t padding, const Buffer<T>& buffer) {
  std::vector<T> values(buffer.size() - padding);
  stream.copy(buffer.view().subview(padding, std::ssize(values)), View<T>(values));
  stream.synchronize();
  return HostArray(ConstAnyView(values));
}

/// `small` behind `bags` bags of `length` pruned ids, with its rows moved up by `first_row`.
class PaddedBatch {
 public:
  PaddedBatch(Stream& stream, const JaggedBatch& small, std::int64_t bags, std::int64_t length,
              Row first_row)
      : shape_(BatchShape::fixed(1, bags + kBags)),
        indices_(stream.backend()),
        offsets_(stream.backend()) {
    std::vector<std::int32_t> indices;
    for (const Row row : small.indices)
      indices.push_back(static_cast<std::int32_t>(first_row + row));
    indices_ = behind_padding<std::int32_t>(stream, bags * length, indices);
    std::vector<std::int64_t> offsets;
    for (std::int64_t bag = 0; bag < bags; ++bag) offsets.push_back(bag * length);
    for (const std::int64_t offset : small.offsets) offsets.push_back(bags * length + offset);
    offsets_.assign(stream, offsets);
  }

  JaggedView view() const { return {shape_, indices_.view(), offsets_.view()}; }

 private:
  BatchShape shape_;
  Buffer<std::int32_t> indices_;
  Buffer<std::int64_t> offsets_;
};

Verdict check_forward(Stream& stream, std::int64_t far, Pooling pooling, Random& random) {
  const JaggedBatch small = small_batch(random);
  HostArray rows(DType::fp16, {kRows, kDim});
  for (std::int64_t i = 0; i < rows.size(); ++i) rows.set_number(i, random.signed_unit());
  const ForwardInputs inputs{.batch = {small, DType::int32, DType::int64},
                             .pooling = pooling,
                             .output_dtype = DType::fp16};
  inputs.tables->add("0", rows);

  const Buffer<Half> weights = behind_padding(stream, far, rows.as<Half>());
  const std::vector<TableView> tables{{weights.view(), kDim}};
  const PaddedBatch batch(stream, small, far / kDim, pooling == Pooling::none ? 1 : kDim,
                          far / kDim);
  const ForwardArgs args{tables, {}, batch.view(), pooling};
  const auto output = behind_padding<Half>(stream, forward_output_size(args), {});
  tbe_forward(stream, args, output.view());
  return forward_problem(inputs)->judge({{"output", past_padding(stream, far, output)}});
}

Verdict check_linearize(Stream& stream, std::int64_t far, Random& random) {
  const JaggedBatch small = small_batch(random);
  const CacheSpace space({0, kRows});
  const PaddedBatch batch(stream, small, far / kDim, kDim, 0);
  const auto output = behind_padding<LinearId>(stream, far + std::ssize(small.indices), {});
  linearize_cache_indices(stream, space, batch.view(), output.view());
  return linearize_problem(space, {small, DType::int32, DType::int64})
      ->judge({{"linear_cache_indices", past_padding(stream, far, output)}});
}

void check_behind_padding(Stream& stream, std::int64_t far) {
  Random random(0);
  CHECK(check_forward(stream, far, Pooling::sum, random).failure.empty());
  CHECK(check_forward(stream, far, Pooling::none, random).failure.empty());
  CHECK(check_linearize(stream, far, random).failure.empty());
}

TEST_CASE("padding before a problem changes none of its results", "[device]") {
  check_behind_padding(*stream_on(EACH_BACKEND()), 1 << 12);
}

// This test takes 26 GB of a GPU's memory.
TEST_CASE("positions past 2^31 are right in tables, indices and outputs", "[.far]") {
  check_behind_padding(*stream_on("cuda"), std::int64_t{1} << 31);
}

}  // namespace
}  // namespace embsim::test
