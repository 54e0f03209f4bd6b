#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdlib>

#include "core/base/zipf.h"
#include "embsim/backends.h"
#include "embsim/embedding.h"
#include "tests/support/catch.h"

// A program of its own, since it replaces operator new, and is linked so that embsim's calls of
// aligned_alloc and posix_memalign, which make the backends' buffers, come here.

namespace {

std::atomic<std::int64_t> objects;
std::atomic<std::int64_t> buffers;

}  // namespace

void* operator new(std::size_t bytes) {
  ++objects;
  return std::malloc(bytes);
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, std::size_t /*bytes*/) noexcept { std::free(data); }

void* counted_alloc(std::size_t alignment, std::size_t bytes) asm("__wrap_aligned_alloc");
void* counted_alloc(std::size_t alignment, std::size_t bytes) {
  ++buffers;
  return memalign(alignment, bytes);
}

int counted_memalign(void** data, std::size_t alignment,
                     std::size_t bytes) asm("__wrap_posix_memalign");
int counted_memalign(void** data, std::size_t alignment, std::size_t bytes) {
  *data = counted_alloc(alignment, bytes);
  return 0;
}

namespace embsim {
namespace {

/// Fresh ids, in bags whose lengths vary by a tenth.
JaggedBatch next_batch(const BatchShape& shape, Random& random) {
  const ZipfRows popular(20'000, 1.05);
  JaggedBatch batch{shape};
  for (std::int64_t bag = 0; bag < shape.bags(); ++bag) {
    for (auto left = random.between(18, 22); left > 0; --left) {
      batch.indices.push_back(popular(random));
      batch.per_sample_weights.push_back(1);
    }
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

TEST_CASE("a step allocates nothing after warm-up", "[embedding]") {
  const std::string backend = GENERATE("simd", "emulated");
  const CacheOptions cache =
      GENERATE(CacheOptions{.sets = 20}, CacheOptions{.algorithm = CacheAlgorithm::lfu, .sets = 20},
               CacheOptions{.sets = 20, .prefetch_pipeline = true, .multipass = {3, 1}});
  const std::int64_t size = backend == "simd" ? 512 : 16;
  const BatchShape shape = GENERATE(false, true)
                               ? BatchShape::variable({{size, 3}, {size / 2, size}})
                               : BatchShape::fixed(2, size);
  const auto stream = find_backend(backend).make_stream({.threads = 2});
  TableBatchedEmbedding module(
      *stream, {.tables = {{"a", 20'000, 32, DType::fp16},
                           {"b", 20'000, 8, DType::fp32, Pooling::sum, Placement::device}},
                .optimizer = {.type = OptimizerType::partial_row_wise_lamb},
                .cache = cache,
                .bounds_check_mode = BoundsCheckMode::warning});
  Random random(0);
  std::vector<JaggedBatch> batches(20);
  for (JaggedBatch& batch : batches) batch = next_batch(shape, random);
  const Buffer<float> output(stream->backend(), module.output_size(batches[0].view()));
  const Buffer<float> weight_gradients(stream->backend(), 22 * shape.bags());

  const auto allocations_in = [&](int first, int last) {
    objects = buffers = 0;
    for (int b = first; b < last; ++b) {
      const JaggedView batch = batches[b].view();
      module.forward(*stream, batch, output.view());
      if (cache.prefetch_pipeline) module.prefetch(*stream, batches[b + 1].view());
      module.backward(*stream, output.view(),
                      weight_gradients.view().subview(0, batch.indices.size()));
      stream->synchronize();
    }
    return std::pair<std::int64_t, std::int64_t>(objects, buffers);
  };
  const auto warm_up = allocations_in(0, 9);
  const auto later = allocations_in(9, 14);
  const auto latest = allocations_in(14, 19);
  INFO(backend);
  CHECK(warm_up.first > 0);
  CHECK(warm_up.second > 0);
  CHECK(later.second + latest.second == 0);
  // The emulator keeps its own books on the heap, and a busy machine makes threads start once.
  if (backend == "simd") CHECK(std::min(later.first, latest.first) == 0);
}

}  // namespace
}  // namespace embsim
