// A batch that a GPU has left padded must give what the same batch gives without its padding.

#include "embsim/bounds_check.h"
#include "embsim/bucketize.h"
#include "embsim/key_value.h"
#include "embsim/linearize.h"
#include "embsim/managed_collision.h"
#include "embsim/postproc.h"
#include "embsim/quantize.h"
#include "embsim/sharded_embedding.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Ids = std::vector<std::int64_t>;
using Floats = std::vector<float>;

/// Bags [7, 8], [3], [] and then [5, 9], [4], [], as truncation leaves them and as a plain copy.
struct Truncated {
  explicit Truncated(const std::string& backend, bool weighted = false)
      : stream(stream_on(backend)), padded(stream->backend()), exact(stream->backend()) {
    JaggedBatch whole{BatchShape::fixed(2, 3), {7, 8, 1, 1, 3, 5, 9, 2, 4}, {0, 4, 5, 5, 8, 9, 9}};
    if (weighted) whole.per_sample_weights = {1, 2, 3, 4, 5, 6, 7, 8, 9};
    exact.assign(*stream, whole);
    truncate_bags(*stream, exact.view(), Ids{2, 2}, Keep::first, padded);
    exact.assign(*stream, padded.to_host(*stream));
    REQUIRE(padded.view().is_padded() == (stream->backend().memory() != Memory::host));
  }
  const Backend& backend() const { return stream->backend(); }

  std::unique_ptr<Stream> stream;
  BackendBatch padded, exact;
};

std::unique_ptr<EmbeddingModule> make(Stream& stream, const std::string& kind) {
  const Module module = kind == "kv"     ? Module::kv
                        : kind == "mch"  ? Module::mch
                        : kind == "hash" ? Module::hash
                                         : Module::dense;
  const Pooling pooling = kind == "unpooled" ? Pooling::none : Pooling::mean;
  const Placement placement = kind == "cached" ? Placement::cached : Placement::device;
  std::vector<TableSpec> tables{{"a", 64, 4, DType::fp32, pooling, placement, module},
                                {"b", 64, 4, DType::fp32, pooling, placement, module}};
  if (kind == "padding_idx") tables[0].padding_idx = 8;
  const Optimizer optimizer{.learning_rate = 1};
  if (module == Module::kv) {
    return std::make_unique<KeyValueEmbedding>(
        stream, KeyValueOptions{.tables = tables, .optimizer = optimizer});
  }
  if (module != Module::dense) {
    return std::make_unique<ManagedCollisionEmbedding>(
        stream, ManagedCollisionOptions{{tables, {}, optimizer}});
  }
  if (kind == "sharded") {
    return std::make_unique<ShardedEmbedding>(
        stream, one_rank(), ShardedEmbeddingOptions{{{tables[0]}, {tables[1]}}, {}, optimizer});
  }
  const auto mode = kind == "repairing" ? BoundsCheckMode::warning : BoundsCheckMode::fatal;
  return std::make_unique<TableBatchedEmbedding>(
      stream, EmbeddingOptions{tables, {}, optimizer, {.sets = 1}, mode});
}

TEST_CASE("a module trains on a padded batch as on the trimmed one", "[postproc][padding]") {
  const auto kind = GENERATE(as<std::string>(), "dense", "repairing", "cached", "unpooled",
                             "padding_idx", "kv", "mch", "hash", "sharded");
  CAPTURE(kind);
  const Truncated t(EACH_BACKEND(), /*weighted=*/kind != "unpooled");
  Stream& stream = *t.stream;
  const auto train = [&](const BackendBatch& ids) {
    const auto module = make(stream, kind);
    const JaggedView batch = ids.view();
    const Buffer<float> output(t.backend(), module->output_size(batch));
    std::vector<Floats> seen;
    // The weights' gradients are not wanted, have the true length, or cover the padding too.
    for (const std::int64_t size :
         {std::int64_t{0}, ids.per_sample_weights.size(), batch.per_sample_weights.size()}) {
      const Buffer<float> gradients = upload(stream, Floats(size, 9));
      module->forward(stream, batch, output.view());
      module->backward(stream, output.view(), gradients.view());
      seen.push_back(output.to_host(stream));
      seen.emplace_back(gradients.to_host(stream)).resize(20);
    }
    const auto* dense = dynamic_cast<const TableBatchedEmbedding*>(module.get());
    return std::tuple(seen, dense != nullptr ? dense->cache_counters(stream) : CacheCounters(),
                      dense != nullptr ? dense->bounds_check_warnings(stream) : 0);
  };
  CHECK((train(t.padded) == train(t.exact)));
}

TEST_CASE("an array for each id may have a padded batch's length or its bound",
          "[postproc][padding]") {
  const Truncated t(EACH_BACKEND());
  Stream& stream = *t.stream;
  const JaggedView batch = t.padded.view();
  const std::int64_t size = GENERATE(false, true) ? batch.length() : batch.indices.size();
  const auto padded_with = [&](Ids ids, std::int64_t padding) {
    ids.resize(size, padding);
    return ids;
  };
  const Buffer<std::int64_t> out = upload(stream, Ids(size, 99));

  const Buffer<std::int64_t> offsets(t.backend(), 13), places(t.backend(), size);
  block_bucketize(stream, std::vector<Blocks>{{.size = 5}, {.size = 5}}, 2, batch,
                  {offsets.view(), out.view(), places.view()});
  CHECK(out.to_host(stream) == padded_with({3, 4, 2, 3, 0, 4}, 99));

  linearize_cache_indices(stream, CacheSpace(Ids{0, 10, 20}), batch, out.view());
  CHECK(out.to_host(stream) == padded_with({7, 8, 3, 15, 19, 14}, 20));

  pruned_lookup(stream, std::vector<PruningMap>(2), batch, out.view());
  CHECK(out.to_host(stream) == padded_with({7, 8, 3, 5, 9, 4}, kPruned));
}

TEST_CASE("the arrays of a padded batch show its true length", "[postproc][padding]") {
  Truncated t(EACH_BACKEND(), /*weighted=*/true);
  Stream& stream = *t.stream;
  CHECK(t.padded.indices.to_host(stream) == Ids{7, 8, 3, 5, 9, 4});
  CHECK(t.padded.per_sample_weights.to_host(stream) == Floats{1, 2, 5, 6, 7, 9});
  const Buffer<std::int64_t> repairs(t.backend(), 1);
  bounds_check_indices(stream, {Ids{10, 10}, t.padded.shape, t.padded.indices.view(),
                                t.padded.offsets.view(), BoundsCheckMode::warning, repairs.view()});
  CHECK(repairs.to_host(stream) == Ids{0});

  t.padded.per_sample_weights.assign(stream, Floats(6, 2));
  hash_ids(stream, t.padded.view(), Ids{0, 0}, t.exact);
  CHECK(t.exact.to_host(stream).per_sample_weights == Floats(6, 2));
}

TEST_CASE("padding is no excuse for offsets that end too early or too late",
          "[postproc][padding]") {
  Truncated t(EACH_BACKEND());
  Stream& stream = *t.stream;
  t.padded.offsets.assign(stream, GENERATE(Ids{0, 2, 3, 3, 5, 5, 5}, Ids{0, 2, 3, 3, 5, 6, 10}));
  CHECK_ERROR((hash_ids(stream, t.padded.view(), Ids{5, 5}, t.exact), stream.synchronize()),
              "offsets[6]");
  const auto module = make(stream, "dense");
  const Buffer<float> output(t.backend(), module->output_size(t.padded.view()));
  CHECK_ERROR((module->forward(stream, t.padded.view(), output.view()), stream.synchronize()),
              "offsets[6]");
}

}  // namespace
}  // namespace embsim::test
