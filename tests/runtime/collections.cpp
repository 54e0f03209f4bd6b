#include "core/portable/random.h"
#include "core/staging.h"
#include "embsim/embedding.h"
#include "embsim/inference.h"
#include "embsim/sharded_embedding.h"
#include "runtime/sharding/router.h"
#include "runtime/sharding/sharded_step.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;

constexpr int kDim = 8;
constexpr std::int64_t kRows = 11;
const std::vector kFeatures{0, 1, 0};

ShardedEmbeddingOptions options_of(Module module, Sharding sharding,
                                   Pooling pooling = Pooling::mean) {
  ShardedEmbeddingOptions options{
      {}, kFeatures, {.type = OptimizerType::adam, .seed = 4}, {.sharding = sharding}};
  for (const auto& [name, placement] :
       {std::pair("a", Placement::cached), {"b", Placement::device}}) {
    options.tables.push_back({{name, module == Module::dense ? kRows : 64, kDim, DType::fp32,
                               pooling, placement, module},
                              0.1,
                              {.buckets = 5, .input_hash_size = 0, .mch = {.history_size = 999}}});
  }
  return options;
}

/// Rank 2 has no samples.
JaggedBatch batch_of(int rank, int step, bool variable, bool weighted) {
  Random random(rank, step);
  const std::int64_t samples = rank == 2 ? 0 : 3 + rank;
  JaggedBatch batch{variable ? BatchShape::variable({{samples}, {0}, {2 * samples}})
                             : BatchShape::fixed(3, samples)};
  for (std::int64_t bag = 0; bag < batch.shape.bags(); ++bag) {
    for (std::int64_t left = random.below(4); left > 0; --left) {
      batch.indices.push_back(random.between(kPruned, kRows - 1));
      if (weighted) batch.per_sample_weights.push_back(random.signed_unit());
    }
    batch.offsets.push_back(std::ssize(batch.indices));
  }
  return batch;
}

/// Its gradient is its output.
template <class Tables>
Floats step_on(Stream& stream, Tables& tables, const JaggedBatch& batch) {
  const Buffer<float> output(stream.backend(), tables.output_size(batch.view()));
  tables.forward(stream, batch.view(), output.view());
  Floats values = output.to_host(stream);
  tables.backward(stream, output.view());
  return values;
}

void check_close(const Floats& values, const Floats& expected) {
  REQUIRE(values.size() == expected.size());
  for (std::size_t i = 0; i < values.size(); ++i)
    REQUIRE(values[i] == Approx(expected[i]).margin(1e-5));
}

/// The outputs of one unsharded module, which sums all ranks' gradients before each update.
std::vector<Floats> unsharded(Pooling pooling, int ranks, bool variable) {
  const auto stream = stream_on("plain");
  const ShardedEmbeddingOptions sharded = options_of(Module::dense, Sharding::table_wise, pooling);
  EmbeddingOptions options{{sharded.tables[0].spec, sharded.tables[1].spec}, {}, sharded.optimizer};
  for (int rank = 0; rank < ranks; ++rank)
    options.feature_table_map.insert(options.feature_table_map.end(), kFeatures.begin(),
                                     kFeatures.end());
  // Each bag or id is a row of its own, by rank and feature.
  for (TableSpec& table : options.tables)
    table.pooling = pooling == Pooling::none ? Pooling::sum : pooling;
  TableBatchedEmbedding tables(*stream, options);
  std::vector<Floats> outputs(ranks);
  for (int step = 0; step < 3; ++step) {
    JaggedBatch all;
    std::vector<std::vector<std::int64_t>> sizes;
    for (int rank = 0; rank < ranks; ++rank) {
      const JaggedBatch own = batch_of(rank, step, variable, pooling == Pooling::sum);
      for (int f = 0; f < 3; ++f)
        sizes.push_back(
            {pooling == Pooling::none ? own.indices_of(f).size() : own.shape.batch_size(f, 0)});
      for (std::size_t i = 1;
           i < (pooling == Pooling::none ? own.indices.size() + 1 : own.offsets.size()); ++i)
        all.offsets.push_back(std::ssize(all.indices) + (pooling == Pooling::none
                                                             ? static_cast<std::int64_t>(i)
                                                             : own.offsets[i]));
      all.indices.insert(all.indices.end(), own.indices.begin(), own.indices.end());
      all.per_sample_weights.insert(all.per_sample_weights.end(), own.per_sample_weights.begin(),
                                    own.per_sample_weights.end());
    }
    all.shape = BatchShape::variable(sizes);
    const Floats rows = step_on(*stream, tables, all);
    for (int rank = 0; rank < ranks; ++rank) {
      const std::int64_t first = all.shape.first_bag(3 * rank);
      const std::int64_t count = all.shape.first_bag(3 * rank + 3) - first;
      for (std::int64_t r = 0; r < count; ++r) {
        const std::int64_t row =
            first + (variable || pooling == Pooling::none ? r : r % 3 * (count / 3) + r / 3);
        outputs[rank].insert(outputs[rank].end(), &rows[row * kDim], &rows[row * kDim] + kDim);
      }
    }
  }
  return outputs;
}

std::vector<Floats> trained(const std::string& backend, const ShardedEmbeddingOptions& options,
                            int ranks, bool variable) {
  return ThreadRanks::run(ranks, [&](Communicator& own) {
    const auto stream = stream_on(backend, {.threads = 1});
    ShardedEmbedding tables(*stream, own, options);
    Floats all;
    for (int step = 0; step < 3; ++step)
      std::ranges::copy(step_on(*stream, tables,
                                batch_of(own.rank(), step, variable,
                                         options.tables[0].spec.pooling == Pooling::sum)),
                        std::back_inserter(all));
    return all;
  });
}

#define EACH_SHARDING() GENERATE(Sharding::table_wise, Sharding::row_wise, Sharding::column_wise)

TEST_CASE("sharded tables train as one module does, pooled or not, with or without VBE",
          "[collection][threads]") {
  const Sharding sharding = EACH_SHARDING();
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean, Pooling::none);
  const bool variable = GENERATE(false, true);
  const int ranks = GENERATE(1, 2, 4);
  CAPTURE(sharding, pooling, variable, ranks);
  const auto expected = unsharded(pooling, ranks, variable);
  const auto outputs =
      trained("simd", options_of(Module::dense, sharding, pooling), ranks, variable);
  for (int rank = 0; rank < ranks; ++rank) check_close(outputs[rank], expected[rank]);
}

TEST_CASE("every module and backend gives the same under each sharding", "[collection]") {
  const Module module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash);
  const Pooling pooling = GENERATE(Pooling::mean, Pooling::none);
  const auto expected =
      trained("plain", options_of(module, Sharding::table_wise, pooling), 3, false);
  const std::string backend = EACH_BACKEND();
  for (const Sharding sharding : {Sharding::row_wise, Sharding::column_wise}) {
    if (sharding == Sharding::column_wise && module > Module::kv) continue;
    CAPTURE(module, pooling, backend, sharding);
    const auto outputs = trained(backend, options_of(module, sharding, pooling), 3, false);
    for (int rank = 0; rank < 3; ++rank) check_close(outputs[rank], expected[rank]);
  }
}

TEST_CASE("tables of one kind share a module, and train as they do apart", "[collection]") {
  const Module module = GENERATE(Module::kv, Module::mch, Module::hash);
  const Placement placement = GENERATE(Placement::device, Placement::cached);
  const DType dtype = GENERATE(DType::fp32, DType::fp16);
  CAPTURE(module, placement, dtype);
  const auto stream = stream_on(EACH_BACKEND());
  const auto train = [&](bool apart, std::size_t modules) {
    ShardedEmbeddingOptions options{.tables = {}, .sharding = {.one_tbe_per_table = apart}};
    for (const char* name : {"a", "b", "c"}) {
      TableSpec spec{.name = name, .rows = 16, .dim = 4, .dtype = dtype, .placement = placement};
      spec.module = module;
      options.tables.push_back({.spec = spec, .collision = {.buckets = 2}});
    }
    ShardedEmbedding tables(*stream, one_rank(), options);
    CHECK(tables.state().modules.size() == modules);
    for (const RawId id : {5, 1000, 77}) {
      step_on(*stream, tables, {BatchShape::fixed(3, 1), {id, 9, id, id + 1, 9}, {0, 2, 3, 5}});
    }
    return tables.weights_digest(*stream);
  };
  CHECK(train(false, 1) == train(true, 3));
}

TEST_CASE("a row-wise mean divides by the whole bag", "[collection]") {
  const Scratch folder;
  const auto stream = stream_on("simd");
  const TableSpec spec{.name = "t", .rows = 4, .dim = 1, .pooling = Pooling::mean};
  TableBatchedEmbedding whole(*stream, {{spec}});
  const Floats rows{1, 3, 8, 0};
  whole.load(*stream, 0, {rows});
  CheckpointWriter writer(folder / "m.h5");
  whole.save(*stream, writer);
  writer.finish();
  const auto outputs = ThreadRanks::run(2, [&](Communicator& own) {
    const auto own_stream = stream_on("simd");
    ShardedEmbedding tables(*own_stream, own,
                            {.tables = {{spec}}, .sharding = {.sharding = Sharding::row_wise}});
    tables.load(*own_stream, Checkpoint(folder / "m.h5"));
    return step_on(*own_stream, tables, {BatchShape::fixed(1, 1), {0, 1, 2}, {0, 3}});
  });
  check_close(outputs[1], {4});
}

TEST_CASE("a checkpoint of any sharding goes on under any other, and is served on ranks",
          "[collection][threads]") {
  const Module module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash);
  const Sharding from = EACH_SHARDING();
  const Sharding to = EACH_SHARDING();
  if (module > Module::kv && (from == Sharding::column_wise || to == Sharding::column_wise)) return;
  CAPTURE(module, from, to);
  const Scratch folder;
  const auto run = [&](Sharding sharding, int ranks, bool saves) {
    return ThreadRanks::run(ranks, [&](Communicator& own) {
      const auto stream = stream_on("simd", {.threads = 1});
      ShardedEmbedding tables(*stream, own, options_of(module, sharding));
      if (saves) {
        step_on(*stream, tables, batch_of(own.rank(), 0, false, false));
        auto writer =
            own.rank() == 0 ? std::make_unique<CheckpointWriter>(folder / "m.h5") : nullptr;
        tables.save(*stream, writer.get());
        if (writer) writer->finish();
      } else {
        tables.load(*stream, Checkpoint(folder / "m.h5"));
      }
      step_on(*stream, tables, batch_of(own.rank(), 1, false, false));
      return step_on(*stream, tables, batch_of(own.rank(), 2, false, false));
    })[1];
  };
  const Floats expected = run(from, 2, /*saves=*/true);
  check_close(run(to, 3, /*saves=*/false), expected);
  CHECK(Checkpoint(folder / "m.h5").tables()[1].pooling == Pooling::mean);

  const auto serve = [&](Communicator* ranks, int rank) {
    const auto stream = stream_on("simd", {.threads = 1});
    QuantizedCollection served(*stream, Checkpoint(folder / "m.h5"),
                               {.feature_table_map = kFeatures, .shards = 3, .ranks = ranks});
    const JaggedBatch batch = batch_of(rank, 0, false, false);
    Floats output(served.output_size(batch.view()));
    served.forward(*stream, batch.view(), output);
    return output;
  };
  const auto outputs =
      ThreadRanks::run(3, [&](Communicator& own) { return serve(&own, own.rank()); });
  for (int rank = 0; rank < 3; ++rank) CHECK(outputs[rank] == serve(nullptr, rank));
}

TEST_CASE("ids go to the same shards from the host's memory and a backend's", "[collection]") {
  const auto stream = stream_on(EACH_BACKEND());
  // Blocks of rows, buckets that do not divide among the shards, and buckets by remainder.
  Router router(
      {Routing::by_blocks(kRows, 3), {Buckets::over(40, 5), 3}, {Buckets::over(0, 2), 3}});
  const std::vector<IdRun> runs{{0, 0, 50}, {1, 50, 70}, {0, 120, 0}, {2, 120, 30}};
  std::vector<RawId> ids(150);
  for (Random random(1); RawId & id : ids) id = random.between(-3, 60);

  // For each run and shard, the positions in the batch of the ids that the shard gets, in order.
  const auto route = [&](ConstRawIdView given) {
    RoutedIds routed(stream->backend());
    router.route(*stream, given, runs, routed);
    const std::vector<RawId> sorted = routed.ids.to_host(*stream);
    std::vector<std::int64_t> positions(ids.size());
    for (std::int64_t i = 0; const std::int64_t place : routed.places.to_host(*stream)) {
      REQUIRE(sorted.at(place) == ids[i]);
      positions[place] = i++;
    }
    std::vector<std::vector<std::int64_t>> pieces;
    for (std::size_t run = 0; run < runs.size(); ++run) {
      for (const auto [first, count] : router.pieces(run))
        pieces.emplace_back(positions.begin() + first, positions.begin() + first + count);
    }
    return pieces;
  };
  const auto from_host = route(ids);
  CHECK(route(upload(*stream, ids).view()) == from_host);
  REQUIRE(from_host.size() == 3 * runs.size());
  // Only the run without ids has empty pieces, and the third shard of the table with two buckets.
  CHECK(std::ranges::count(from_host, std::vector<std::int64_t>()) == 4);
}

/// A single rank, which counts the calls that would move data.
struct CountingRank final : Communicator {
  int rank() const override { return 0; }
  int ranks() const override { return 1; }
  void all_to_all(Divided<const std::byte> /*sent*/, Divided<std::byte> /*received*/) override {
    ++calls;
  }
  void send(int /*to*/, std::span<const std::byte> /*message*/) override { ++calls; }
  std::vector<std::byte> receive(int /*from*/) override {
    ++calls;
    return {};
  }

  int calls = 0;
};

TEST_CASE("a single rank exchanges nothing", "[collection]") {
  const auto stream = stream_on(EACH_BACKEND());
  const Scratch folder;
  const JaggedBatch batch = batch_of(0, 0, false, false);
  CountingRank alone;
  ShardedEmbedding tables(*stream, alone, options_of(Module::dense, Sharding::row_wise));
  step_on(*stream, tables, batch);
  tables.weights_digest(*stream);
  CHECK(tables.collective_bytes().exchange_ids > 0);
  CheckpointWriter writer(folder / "m.h5");
  tables.save(*stream, &writer);
  writer.finish();

  QuantizedCollection served(*stream, Checkpoint(folder / "m.h5"),
                             {.feature_table_map = kFeatures, .ranks = &alone});
  const Buffer<float> output(stream->backend(), served.output_size(batch.view()));
  served.forward(*stream, batch.view(), output.view());
  CHECK(served.shard_lookups()[0] == std::ssize(batch.indices));
  CHECK(alone.calls == 0);
}

TEST_CASE("a collection refuses what it cannot shard, and a bad id", "[collection]") {
  CHECK_ERROR(trained("simd", options_of(Module::mch, Sharding::column_wise), 2, false),
              "maps cannot do");
  ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::column_wise);
  options.optimizer.type = OptimizerType::exact_row_wise_adagrad;
  CHECK_ERROR(trained("simd", options, 2, false), "works on whole rows");
  options.tables[1].spec.rows = 2;
  CHECK_ERROR(trained("simd", options, 1, false), R"(but table "b" has 2 rows)");
  options.tables[1].spec.pooling = Pooling::none;
  CHECK_ERROR(trained("simd", options, 1, false), "whether it pools");
}

}  // namespace
}  // namespace embsim::test
