#include "embsim/inference.h"

#include <cmath>
#include <numeric>

#include "core/portable/random.h"
#include "embsim/quantize.h"
#include "tests/runtime/sharded.h"

namespace embsim::test {
namespace {

/// Ids that were trained, ids that were not, and ids outside every bucket's run.
JaggedBatch served_batch() {
  JaggedBatch batch = TableInParts::batch_at(5);
  Random random(1);
  for (RawId& id : batch.indices) {
    if (random.chance(0.1)) id = random.pick<RawId>({-1, -9, TableInParts::kIds, RawId{1} << 60});
    batch.per_sample_weights.push_back(random.signed_unit());
  }
  return batch;
}

TEST_CASE("inference gives the same bits on any number of shards, within its format's error",
          "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Checkpoint checkpoint(source_file("data/checkpoint_v1.h5"));
  const std::string name = GENERATE("dense", "kv", "mch", "hash");
  const JaggedBatch batch = served_batch();
  QuantizedCollection exact(*stream, checkpoint, {{name}, {}, std::nullopt, 1, Pooling::mean});
  const std::vector<float> expected = look_up(*stream, exact, batch);
  CHECK((exact.unseen()[0] > 0 && exact.unseen()[0] < std::ssize(batch.indices)));

  for (const RowFormat format :
       {RowFormat{16}, {8, RowLayout::fused}, {4}, {2, RowLayout::tbe, 16}}) {
    QuantizedCollection one(*stream, checkpoint, {{name}, {}, format, 1, Pooling::mean});
    const std::vector<float> output = look_up(*stream, one, batch);
    double worst = 0;
    for (std::size_t i = 0; i < output.size(); ++i) {
      REQUIRE(std::isfinite(output[i]));
      worst = std::max<double>(worst, std::abs(output[i] - expected[i]));
    }
    // Weights lie within 1 of 0, so half a step is less than this. The tables are fp16.
    CHECK(worst < 1.0 / ((1 << format.bits) - 1));
    CHECK((worst > 0) == (format.bits < 16));
    for (const int shards : {2, 3, 8}) {
      QuantizedCollection several(*stream, checkpoint, {{name}, {}, format, shards, Pooling::mean});
      CHECK(look_up(*stream, several, batch) == output);
      CHECK(several.unseen() == exact.unseen());
    }
  }
}

TEST_CASE("serving looks up the key that training did, and a mean divides by the whole bag",
          "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Scratch folder;
  KeyValueEmbedding module(*stream,
                           {.tables = {{.name = "t", .rows = 8, .dim = 1, .module = Module::kv}},
                            .optimizer = {.learning_rate = 1},
                            .init_range = 0,
                            .buckets = 2});
  look_up(*stream, module, bags_of({{1}, {2}, {6}}));
  module.backward(*stream, upload<float>(*stream, {-1, -3, -8}).view());
  save(*stream, module, folder / "model.h5");

  InferenceOptions options{.format = RowFormat{16}, .shards = 2, .pooling = Pooling::mean};
  const JaggedBatch batch = bags_of({{6}, {1, 2, 6}, {5}, {}});
  QuantizedCollection served(*stream, Checkpoint(folder / "model.h5"), options);
  CHECK(look_up(*stream, served, batch) == std::vector<float>{8, 4, 1, 0});
  CHECK(served.unseen() == std::vector<std::int64_t>{1});
  options.unseen_reads_zeros = true;
  QuantizedCollection ideal(*stream, Checkpoint(folder / "model.h5"), options);
  CHECK(look_up(*stream, ideal, batch) == std::vector<float>{8, 4, 0, 0});
}

TEST_CASE("serving reads the rows that the maps gave in training, and fallback rows",
          "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Scratch folder;
  const Module kind = GENERATE(Module::mch, Module::hash);
  // The maps are full after one batch, and this one is too early or too rare to change them.
  ManagedCollisionEmbedding module(
      *stream,
      {{.tables = {{.name = "t", .rows = 6, .dim = 3, .pooling = Pooling::none, .module = kind}}},
       {{.buckets = 3, .input_hash_size = 0}}});
  std::vector<RawId> trained;
  for (RawId id = 0; id < 12; ++id) trained.push_back(id % 6);
  step_on(*stream, module, bags_of({trained}));
  save(*stream, module, folder / "model.h5");

  const JaggedBatch batch = bags_of({{2, 100, 0}, {101, 1, 102}});
  QuantizedCollection served(*stream, Checkpoint(folder / "model.h5"),
                             {.format = std::nullopt, .shards = GENERATE(1, 2, 4)});
  CHECK(look_up(*stream, served, batch) == look_up(*stream, module, batch));
  CHECK(served.unseen() == std::vector<std::int64_t>{3});
}

TEST_CASE("one collection serves tables of every kind, under variable batch sizes", "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Checkpoint checkpoint(source_file("data/checkpoint_v1.h5"));
  QuantizedCollection all(*stream, checkpoint, {.feature_table_map = {3, 0, 2, 1}, .shards = 3});
  const JaggedBatch batch{
      BatchShape::variable({{1}, {2}, {0}, {1}}), {4, 5, 6, 7, 8}, {0, 2, 3, 3, 5}};
  std::vector<float> expected;
  for (const auto& [name, bags] : {std::pair("hash", bags_of({{4, 5}})),
                                   {"dense", bags_of({{6}, {}})},
                                   {"kv", bags_of({{7, 8}})}}) {
    QuantizedCollection one(*stream, checkpoint, {.tables = {name}});
    std::ranges::copy(look_up(*stream, one, bags), std::back_inserter(expected));
  }
  CHECK(look_up(*stream, all, batch) == expected);
}

TEST_CASE("tables of several widths and types are served as the module looks them up",
          "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Scratch folder;
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::none);
  const int other_dim = pooling == Pooling::none ? 4 : 24;
  const std::vector<TableSpec> tables{
      {.name = "a", .rows = 9, .dim = 4, .pooling = pooling},
      {.name = "b", .rows = 7, .dim = other_dim, .dtype = DType::fp16, .pooling = pooling}};
  // Without pooling, a module has one type, so each table has a module of its own.
  std::vector<float> expected;
  CheckpointWriter writer(folder / "model.h5");
  for (const TableSpec& table : tables) {
    TableBatchedEmbedding module(*stream, {.tables = {table}});
    module.save(*stream, writer);
    std::ranges::copy(look_up(*stream, module, bags_of({{6, 0}})), std::back_inserter(expected));
  }
  writer.finish();

  const Checkpoint checkpoint(folder / "model.h5");
  const int shards = GENERATE(1, 3);
  QuantizedCollection served(*stream, checkpoint, {.format = std::nullopt, .shards = shards});
  JaggedBatch batch{BatchShape::fixed(2, 1), {6, 0, 6, 0}, {0, 2, 4}};
  CHECK(look_up(*stream, served, batch) == expected);
  CHECK(served.unseen() == std::vector<std::int64_t>{0, 0});
  batch.indices.back() = 7;  // The first table has that row, and the second reads its row 0.
  CHECK(look_up(*stream, served, batch) == expected);
  CHECK(served.unseen() == std::vector<std::int64_t>{0, 1});
  const std::vector<std::int64_t>& lookups = served.shard_lookups();
  CHECK(std::reduce(lookups.begin(), lookups.end()) == 8);
  if (pooling == Pooling::sum)
    CHECK_ERROR(QuantizedCollection(*stream, checkpoint, {.pooling = Pooling::none}),
                "differs in width");
}

TEST_CASE("a row that its format cannot hold is refused by name", "[inference]") {
  const auto stream = stream_on(EACH_BACKEND());
  const auto rows = upload<float>(*stream, {0, 1, 2, GENERATE(NAN, INFINITY, 1e9F)});
  const RowFormat format{GENERATE(16, 8, 4)};
  const Buffer<std::uint8_t> bytes(stream->backend(), 2L * format.row_bytes(2));
  CHECK_ERROR(
      (quantize_rows(*stream, {rows.view(), 2}, format, bytes.view()), stream->synchronize()),
      "row 1: holds NaN");
}

}  // namespace
}  // namespace embsim::test
