#include "core/base/fields.h"
#include "core/base/text.h"
#include "core/portable/random.h"
#include "core/staging.h"
#include "embsim/embedding.h"
#include "embsim/inference.h"
#include "embsim/sharded_embedding.h"
#include "runtime/sharding/router.h"
#include "runtime/sharding/sharded_step.h"
#include "runtime/tables/checkpoint/reader.h"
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
  ShardedEmbeddingOptions options{{},
                                  kFeatures,
                                  {.type = OptimizerType::adam, .seed = 4},
                                  {.sharding = sharding, .ranks_per_host = 2}};
  for (const auto& [name, placement] :
       {std::pair("a", Placement::cached), {"b", Placement::device}}) {
    options.tables.push_back({{name, module == Module::dense ? kRows : 64, kDim, DType::fp32,
                               pooling, placement, module},
                              0.1,
                              {.buckets = 5, .input_hash_size = 0, .mch = {.history_size = 999}}});
  }
  return options;
}

/// Plans for 4 ranks on two hosts, with uneven and empty shards, and two slices on one rank.
ShardingOptions uneven_plan(int number) {
  constexpr auto kTables = std::to_array<std::pair<const char*, const char*>>({
      {"sharding = 'rw'\nrow_sizes = [3, 0, 8, 0]", "sharding = 'dp'"},
      {"sharding = 'cw'\nranks = [3, 0, 3]\ncolumn_sizes = [1, 4, 3]",
       "sharding = 'twrw'\nranks = [2, 3]\nrow_sizes = [0, 11]"},
      {"sharding = 'grid'\nranks = [2, 3, 0, 1, 2, 3]\ncolumn_sizes = [2, 1, 5]\nrow_sizes = [7, "
       "4]",
       "sharding = 'twcw'\nranks = [1, 0]"},
  });
  return {.contents = fmt::format(
              "ranks_per_host = 2\n[[table]]\nname = 'a'\n{}\n[[table]]\nname = 'b'\n{}",
              kTables.at(number).first, kTables.at(number).second)};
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
std::vector<Floats> unsharded(const ShardedEmbeddingOptions& sharded, int ranks, bool variable) {
  const auto stream = stream_on("plain");
  const Pooling pooling = sharded.tables[0].spec.pooling;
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

/// Whether the module's tables can be sharded so.
bool suits(Module module, Sharding sharding) {
  return module == Module::dense || (sharding != Sharding::data_parallel &&
                                     (module == Module::kv || !splits_columns(sharding)));
}

#define EACH_SHARDING() static_cast<Sharding>(GENERATE(range(std::size_t{0}, kShardings)))

TEST_CASE("sharded tables train as one module does, pooled or not, with or without VBE",
          "[collection][threads]") {
  const Sharding sharding = EACH_SHARDING();
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean, Pooling::none);
  const bool variable = GENERATE(false, true);
  const int ranks = GENERATE(1, 2, 4, 5);
  CAPTURE(sharding, pooling, variable, ranks);
  const ShardedEmbeddingOptions options = options_of(Module::dense, sharding, pooling);
  const auto expected = unsharded(options, ranks, variable);
  const auto outputs = trained("simd", options, ranks, variable);
  for (int rank = 0; rank < ranks; ++rank) check_close(outputs[rank], expected[rank]);
}

TEST_CASE("uneven and mixed plans train as one module does, also under row-wise Adagrad",
          "[collection]") {
  const int plan = GENERATE(0, 1, 2);
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean, Pooling::none);
  ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::table_wise, pooling);
  options.sharding = uneven_plan(plan);
  options.optimizer.type = GENERATE(OptimizerType::adam, OptimizerType::exact_row_wise_adagrad);
  if (pooling == Pooling::sum) options.optimizer.max_gradient = 0.1F;
  const std::string backend = EACH_BACKEND();
  CAPTURE(plan, pooling, options.optimizer.type, backend);
  const auto expected = unsharded(options, 4, false);
  const auto outputs = trained(backend, options, 4, false);
  for (int rank = 0; rank < 4; ++rank) check_close(outputs[rank], expected[rank]);
}

TEST_CASE("the gradients of weights come back to their ranks under every plan", "[collection]") {
  const auto gradients_under = [](const ShardingOptions& sharding) {
    ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::table_wise, Pooling::sum);
    options.optimizer.type = OptimizerType::exact_row_wise_adagrad;
    options.sharding = sharding;
    return ThreadRanks::run(4, [&](Communicator& own) {
      const auto stream = stream_on("simd", {.threads = 1});
      ShardedEmbedding tables(*stream, own, options);
      Floats gradients;
      for (int step = 0; step < 2; ++step) {
        const JaggedBatch batch = batch_of(own.rank(), step, false, true);
        Floats output(tables.output_size(batch.view()));
        tables.forward(*stream, batch.view(), output);
        gradients.resize(batch.indices.size());
        tables.backward(*stream, output, gradients);
      }
      return gradients;
    });
  };
  const auto expected = gradients_under({});
  const auto gradients = gradients_under(uneven_plan(GENERATE(0, 1, 2)));
  for (int rank = 0; rank < 4; ++rank) check_close(gradients[rank], expected[rank]);
}

TEST_CASE("replicas send no ids, and stay identical", "[collection]") {
  ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::data_parallel);
  options.tables[0].spec.dtype = DType::fp16;
  const auto results = ThreadRanks::run(4, [&](Communicator& own) {
    const auto stream = stream_on("simd", {.threads = 1});
    ShardedEmbedding tables(*stream, own, options);
    for (int step = 0; step < 3; ++step)
      step_on(*stream, tables, batch_of(own.rank(), step, false, false));
    const CollectiveBytes bytes = tables.collective_bytes();
    return std::pair(step_on(*stream, tables, batch_of(3, 9, false, false)), bytes);
  });
  // Two tables in fp32 come from each of 4 ranks in 3 steps.
  for (const auto& [output, bytes] : results) {
    CHECK(output == results[0].first);
    CHECK(bytes == CollectiveBytes{.all_reduce = kRows * kDim * 2 * 4 * 4 * 3});
  }
}

TEST_CASE("embeddings and gradients are rounded as by FBGEMM's codecs", "[collection]") {
  using enum CommDtype;
  const Floats given{0.3F, -1e5F, 1.2e-5F, 0.40625F + 0x1p-6F};
  // FBGEMM's `QuantizedCommCodec` gives these.
  const std::map<CommDtype, Floats> rounded{{fp32, given},
                                            {fp16, {0x1.334p-2F, -65504, 0x1.92p-17F, 0.421875F}},
                                            {bf16, {0x1.34p-2F, -99840, 0x1.92p-17F, 0.421875F}},
                                            {fp8, {0.3125F, -0.9375F, 0x1p-16F, 0.4375F}}};
  const auto [sharding, asked, used] = GENERATE(table<Sharding, CommDtypes, CommDtypes>({
      {Sharding::table_wise, {fp16, fp8}, {fp16, fp8}},
      {Sharding::table_wise, {fp8, bf16}, {fp8, bf16}},
      {Sharding::table_wise, {bf16, fp32}, {bf16, fp32}},
      {Sharding::row_wise, {fp8, fp8}, {fp16, bf16}},
      {Sharding::data_parallel, {fp8, fp8}, {fp32, fp32}},
  }));
  const Scratch folder;
  const TableSpec spec{.name = "t", .rows = 2, .dim = 4};
  const Optimizer descent{.learning_rate = 1};
  const auto stream = stream_on("simd");
  TableBatchedEmbedding whole(*stream, {{spec}, {}, descent});
  Floats rows = given;
  rows.resize(8);
  whole.load(*stream, 0, {rows});
  CheckpointWriter writer(folder / "m.h5");
  whole.save(*stream, writer);
  writer.finish();

  ShardedEmbeddingOptions options{{{spec}}, {}, descent, {.sharding = sharding}};
  options.sharding.comm_dtype = {asked.forward, asked.backward};
  // Rank 1 reads row 0, and gives the zeros of row 1 a gradient.
  const auto outputs = ThreadRanks::run(2, [&](Communicator& own) {
    const auto own_stream = stream_on("simd");
    ShardedEmbedding tables(*own_stream, own, options);
    tables.load(*own_stream, Checkpoint(folder / "m.h5"));
    Floats output(8);
    Floats gradient(8);
    if (own.rank() == 1) std::ranges::transform(given, gradient.begin() + 4, std::negate());
    tables.forward(*own_stream, JaggedBatch{BatchShape::fixed(1, 2), {0, 1}, {0, 1, 2}}.view(),
                   output);
    tables.backward(*own_stream, gradient);
    auto saved = own.rank() == 0 ? std::make_unique<CheckpointWriter>(folder / "n.h5") : nullptr;
    tables.save(*own_stream, saved.get());
    if (saved) saved->finish();
    return output;
  });
  whole.load(*stream, Checkpoint(folder / "n.h5"));
  CHECK(Floats(outputs[1].begin(), outputs[1].begin() + 4) == rounded.at(used.forward));
  CHECK(step_on(*stream, whole, {BatchShape::fixed(1, 1), {1}, {0, 1}}) ==
        rounded.at(used.backward));
}

TEST_CASE("a module's comm_dtype is one type, or a list of two", "[collection]") {
  const auto read = [](const char* json) {
    ShardingOptions options;
    Value::parse_json(json, {}).read(options);
    return options.comm_dtype;
  };
  CHECK(read(R"({"comm_dtype": "bf16"})") == std::vector{CommDtype::bf16});
  CHECK(read(R"({"comm_dtype": ["fp8", "fp16"]})") == std::vector{CommDtype::fp8, CommDtype::fp16});
}

TEST_CASE("every module and backend gives the same under each sharding", "[collection]") {
  const Module module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash);
  const Pooling pooling = GENERATE(Pooling::mean, Pooling::none);
  const auto expected =
      trained("plain", options_of(module, Sharding::table_wise, pooling), 4, false);
  const std::string backend = EACH_BACKEND();
  for (const Sharding sharding :
       {Sharding::row_wise, Sharding::column_wise, Sharding::table_row_wise, Sharding::grid}) {
    if (!suits(module, sharding)) continue;
    CAPTURE(module, pooling, backend, sharding);
    const auto outputs = trained(backend, options_of(module, sharding, pooling), 4, false);
    for (int rank = 0; rank < 4; ++rank) check_close(outputs[rank], expected[rank]);
  }
}

TEST_CASE("a table of raw ids leaves out the ranks that have no rows", "[collection]") {
  ShardedEmbeddingOptions options =
      options_of(GENERATE(Module::kv, Module::mch, Module::hash), Sharding::table_wise);
  const auto expected = trained("simd", options, 4, false);
  options.sharding.contents = "[[table]]\nname = 'a'\nsharding = 'rw'\nrow_sizes = [0, 40, 0, 24]";
  const auto outputs = trained("simd", options, 4, false);
  for (int rank = 0; rank < 4; ++rank) check_close(outputs[rank], expected[rank]);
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

/// Takes a step and saves it, or else loads that step. Returns rank 1's output two steps later.
Floats go_on(const ShardedEmbeddingOptions& options, int ranks, const std::filesystem::path& path,
             bool saves) {
  return ThreadRanks::run(ranks, [&](Communicator& own) {
    const auto stream = stream_on("simd", {.threads = 1});
    ShardedEmbedding tables(*stream, own, options);
    if (saves) {
      step_on(*stream, tables, batch_of(own.rank(), 0, false, false));
      auto writer = own.rank() == 0 ? std::make_unique<CheckpointWriter>(path) : nullptr;
      tables.save(*stream, writer.get());
      if (writer) writer->finish();
    } else {
      tables.load(*stream, Checkpoint(path));
    }
    step_on(*stream, tables, batch_of(own.rank(), 1, false, false));
    return step_on(*stream, tables, batch_of(own.rank(), 2, false, false));
  })[1];
}

TEST_CASE("a checkpoint of uneven shards keeps row-wise state", "[collection]") {
  const Scratch folder;
  const int from = GENERATE(0, 1, 2);
  ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::table_wise);
  options.optimizer.type = OptimizerType::exact_row_wise_adagrad;
  options.sharding = uneven_plan(from);
  const Floats expected = go_on(options, 4, folder / "m.h5", /*saves=*/true);
  CHECK(go_on(options, 4, folder / "m.h5", /*saves=*/false) == expected);
  options.sharding = uneven_plan((from + 1) % 3);
  check_close(go_on(options, 4, folder / "m.h5", /*saves=*/false), expected);
}

TEST_CASE("slices that keep their own row-wise state save that of the whole row", "[collection]") {
  const Scratch folder;
  const auto state_under = [&](const ShardingOptions& sharding, const char* file) {
    ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::table_wise);
    options.optimizer.type = OptimizerType::partial_row_wise_adam;
    options.optimizer.beta2 = 0;
    options.sharding = sharding;
    go_on(options, 4, folder / file, /*saves=*/true);
    return Checkpoint(folder / file)
        .file()
        .table("a")
        .read<float>(checkpoint::Array::momentum2, {0, kRows});
  };
  const Floats expected = state_under({}, "whole.h5");
  CHECK(std::ranges::max(expected) > 1e-3);
  check_close(state_under(uneven_plan(GENERATE(1, 2)), "sliced.h5"), expected);
}

TEST_CASE("a checkpoint of any sharding goes on under any other, and is served on ranks",
          "[collection][threads]") {
  const Module module = GENERATE(Module::dense, Module::kv, Module::mch, Module::hash);
  const Sharding from = EACH_SHARDING();
  const Sharding to = GENERATE(Sharding::table_wise, Sharding::row_wise, Sharding::column_wise,
                               Sharding::data_parallel);
  if (!suits(module, from) || !suits(module, to)) return;
  CAPTURE(module, from, to);
  const Scratch folder;
  const Floats expected = go_on(options_of(module, from), 2, folder / "m.h5", /*saves=*/true);
  check_close(go_on(options_of(module, to), 3, folder / "m.h5", /*saves=*/false), expected);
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

TEST_CASE("a pruned id adds nothing on ranks, whatever its weight", "[collection][threads]") {
  const Scratch folder;
  go_on(options_of(Module::dense, Sharding::row_wise), 2, folder / "m.h5", /*saves=*/true);
  const auto serve = [&](Communicator* ranks, float weight) {
    const auto stream = stream_on("simd", {.threads = 1});
    QuantizedCollection served(
        *stream, Checkpoint(folder / "m.h5"),
        {.feature_table_map = kFeatures, .shards = 2, .pooling = Pooling::sum, .ranks = ranks});
    JaggedBatch batch = batch_of(0, 0, false, false);
    batch.per_sample_weights.assign(batch.indices.size(), 1);
    batch.indices.at(1) = kPruned;
    batch.per_sample_weights[1] = weight;
    Floats output(served.output_size(batch.view()));
    served.forward(*stream, batch.view(), output);
    return output;
  };
  const Floats expected = serve(nullptr, 1);
  for (const Floats& output :
       ThreadRanks::run(2, [&](Communicator& own) { return serve(&own, INFINITY); }))
    CHECK(output == expected);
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
  CHECK_ERROR(trained("simd", options_of(Module::hash, Sharding::data_parallel), 2, false),
              "is data-parallel, which a table of module hash cannot be");
  ShardedEmbeddingOptions options = options_of(Module::dense, Sharding::column_wise);
  options.tables[1].spec.rows = 2;
  CHECK_ERROR(trained("simd", options, 1, false), R"(but table "b" has 2 rows)");
  options.tables[1].spec.pooling = Pooling::none;
  CHECK_ERROR(trained("simd", options, 1, false), "whether it pools");
}

}  // namespace
}  // namespace embsim::test
