#include "embsim/bucketize.h"

#include <tuple>

#include "core/portable/random.h"
#include "core/staging.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

constexpr std::int64_t kRows = 100'000;

/// Three features. The first has long bags, the second only empty ones, and the third one id.
JaggedBatch uneven_batch(std::int64_t long_bag) {
  Random random(long_bag);
  JaggedBatch batch{BatchShape::fixed(3, 2)};
  for (const std::int64_t length : std::vector<std::int64_t>{long_bag, long_bag, 0, 0, 2048, 0}) {
    const bool is_hot = batch.offsets.size() > 3;
    for (std::int64_t i = 0; i < length; ++i) {
      batch.indices.push_back(is_hot ? kRows - 1 : random.below(kRows));
      batch.per_sample_weights.push_back(random.signed_unit());
    }
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

auto bucketized(const std::string& backend, const JaggedBatch& batch, int ranks) {
  const auto stream = stream_on(backend);
  const Backend& memory = stream->backend();
  const auto n = std::ssize(batch.indices);
  const Buffer<std::int64_t> offsets(memory, ranks * batch.shape.bags() + 1), permute(memory, n);
  const RawIdBuffer indices(memory, n);
  const Buffer<float> weights(memory, n);
  const std::vector<Blocks> blocks(3, {kRows / ranks + 1});
  StagedBatch staged(memory);
  block_bucketize(*stream, blocks, ranks, staged.stage(*stream, batch.view()),
                  {offsets.view(), indices.view(), permute.view(), weights.view()});
  return std::tuple(offsets.to_host(*stream), indices.to_host(*stream), permute.to_host(*stream),
                    weights.to_host(*stream));
}

TEST_CASE("bucketize keeps each bag's order, on long bags and many ranks", "[bucketize]") {
  const JaggedBatch batch = uneven_batch(GENERATE(1024, 2500));
  const int ranks = GENERATE(1, 7, 256, 257, 1000);
  CHECK((bucketized(EACH_BACKEND(), batch, ranks) == bucketized("plain", batch, ranks)));
}

TEST_CASE("bucketize refuses offsets that leave the batch", "[bucketize]") {
  JaggedBatch batch = uneven_batch(10);
  batch.offsets[1] = GENERATE(-5, 1'000'000);
  const std::string backend = EACH_BACKEND();
  CHECK_ERROR(bucketized(backend, batch, 3), "offsets[");
}

}  // namespace
}  // namespace embsim::test
