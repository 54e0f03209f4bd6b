// What every kind of EmbeddingModule promises.

#include "core/staging.h"
#include "embsim/inference.h"
#include "embsim/managed_collision.h"
#include "embsim/sharded_embedding.h"
#include "embsim/train_pipeline.h"
#include "tests/support/ranks.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;
using Ids = std::vector<RawId>;

constexpr int kDim = 4;
#define EACH_KIND() \
  GENERATE(as<std::string>(), "dense", "cached", "kv", "dram", "mch", "hash", "sharded")

std::vector<TableSpec> tables_of(Module module, Placement placement = Placement::device) {
  return {{"a", 200, kDim, DType::fp32, Pooling::sum, placement, module},
          {"b", 200, kDim, DType::fp32, Pooling::sum, placement, module}};
}

std::unique_ptr<EmbeddingModule> make(Stream& stream, const std::string& kind,
                                      const Optimizer& optimizer = {.learning_rate = 1}) {
  if (kind == "dense" || kind == "cached") {
    const auto tables =
        tables_of(Module::dense, kind == "dense" ? Placement::device : Placement::cached);
    return std::make_unique<TableBatchedEmbedding>(
        stream, EmbeddingOptions{tables, {}, optimizer, {.sets = 1}});
  }
  if (kind == "kv" || kind == "dram") {
    return std::make_unique<KeyValueEmbedding>(
        stream, KeyValueOptions{.tables = tables_of(Module::kv),
                                .optimizer = optimizer,
                                .store = kind == "kv" ? Store::resident : Store::dram,
                                .cache_sets = 1,
                                .eviction = {.rule = EvictionRule::oldest, .max_rows = 250}});
  }
  if (kind != "sharded") {
    const auto tables = tables_of(kind == "mch" ? Module::mch : Module::hash, Placement::cached);
    return std::make_unique<ManagedCollisionEmbedding>(
        stream, ManagedCollisionOptions{{tables, {}, optimizer, {.sets = 1}},
                                        {{.mch = {.policy = MchPolicy::lru, .history_size = 999},
                                          .hash = {.eviction = HashEviction::lru}}}});
  }
  return std::make_unique<ShardedEmbedding>(
      stream, one_rank(),
      ShardedEmbeddingOptions{
          {{tables_of(Module::mch)[0]}, {tables_of(Module::kv)[1]}}, {}, optimizer});
}

/// Both features have a bag for each of these ids.
JaggedBatch singles(RawId first, std::int64_t count) {
  JaggedBatch batch{BatchShape::fixed(2, count)};
  for (std::int64_t i = 0; i < 2 * count; ++i) {
    batch.indices.push_back(first + i % count);
    batch.offsets.push_back(i + 1);
  }
  return batch;
}

Floats look_up(Stream& stream, EmbeddingModule& module, const JaggedBatch& batch) {
  const Buffer<float> output(stream.backend(), module.output_size(batch.view()));
  module.forward(stream, batch.view(), output.view());
  return output.to_host(stream);
}

Floats look_up(Stream& stream, EmbeddingModule& module, const BatchContext& context) {
  const Buffer<float> output(stream.backend(), context.output_size());
  module.forward(stream, context, output.view());
  return output.to_host(stream);
}

Floats evaluate(Stream& stream, EmbeddingModule& module, const JaggedBatch& batch) {
  module.eval();
  Floats output = look_up(stream, module, batch);
  module.train();
  return output;
}

TEST_CASE("evaluation reads the trained rows, and changes nothing", "[module]") {
  const auto stream = stream_on(EACH_BACKEND());
  const std::string kind = EACH_KIND();
  INFO(kind);
  const Optimizer adam{.type = OptimizerType::adam, .learning_rate = 0.5F};
  const auto evaluated = make(*stream, kind, adam);
  const auto left_alone = make(*stream, kind, adam);
  const RawId far = kind == "dense" || kind == "cached" ? 0 : 1000;
  for (int step = 0; step < 4; ++step) {
    const JaggedBatch batch = singles(10L * step, 50);
    evaluate(*stream, *evaluated, singles(far * (step + 1), 200));
    const Floats output = look_up(*stream, *left_alone, batch);
    REQUIRE(look_up(*stream, *evaluated, batch) == output);
    CHECK(evaluate(*stream, *evaluated, batch) == output);  // Between a forward and its backward.
    for (const auto& module : {evaluated.get(), left_alone.get()})
      module->backward(*stream, upload(*stream, output).view());
  }
  CHECK(evaluated->step() == 4);
  const Floats trained = evaluate(*stream, *evaluated, singles(0, 80));
  CHECK(trained == evaluate(*stream, *left_alone, singles(0, 80)));
  if (kind != "mch" && kind != "sharded")
    CHECK(trained == look_up(*stream, *left_alone, singles(0, 80)));
  evaluated->eval();
  CHECK_ERROR(evaluated->backward(*stream, upload(*stream, trained).view()), "is evaluating");
}

TEST_CASE("evaluation moves no counter, and an absent key reads zeros", "[module]") {
  const auto stream = stream_on("simd");
  const auto dense = make(*stream, "cached");
  evaluate(*stream, *dense, singles(0, 9));
  CHECK(dynamic_cast<TableBatchedEmbedding&>(*dense).cache_counters(*stream).lookups == 0);
  const auto keyed = make(*stream, GENERATE("kv", "dram"));
  CHECK(evaluate(*stream, *keyed, singles(0, 1)) == Floats(2UL * kDim));
  const KeyValueCounters counters = dynamic_cast<KeyValueEmbedding&>(*keyed).counters();
  CHECK(counters.rows + counters.distinct_lookups == 0);
}

TEST_CASE("several batches may await their backward, and get it in any order", "[module]") {
  const auto stream = stream_on(EACH_BACKEND());
  const std::string kind = EACH_KIND();
  const bool in_order = GENERATE(true, false);
  INFO(kind << in_order);
  const auto module = make(*stream, kind, {.type = OptimizerType::exact_sgd, .learning_rate = 1});
  const JaggedBatch all = singles(0, 60);
  const Floats before = look_up(*stream, *module, all);
  module->release(*stream);

  std::vector contexts{module->prefetch(*stream, singles(0, 40).view()),
                       module->prefetch(*stream, singles(20, 40).view())};
  for (const BatchContext& context : contexts) look_up(*stream, *module, context);
  if (!in_order) std::swap(contexts[0], contexts[1]);
  const auto ones = upload(*stream, Floats(contexts[0].output_size(), 1));
  for (const BatchContext& context : contexts) module->backward(*stream, context, ones.view());

  const Floats after = evaluate(*stream, *module, all);
  for (std::size_t i = 0; i < after.size(); ++i) {
    const std::size_t id = i / (2UL * kDim);
    REQUIRE(after[i] == (id >= 20 && id < 40 ? before[i] - 1 - 1 : before[i] - 1));
  }
  CHECK(module->step() == 3);
  CHECK_ERROR(module->backward(*stream, contexts[0], ones.view()), "no forward is waiting");
  CHECK_ERROR(look_up(*stream, *module, contexts[0]), "has been looked up or released");
  CHECK_ERROR(make(*stream, kind)->release(*stream, contexts[0]), "is not one of this module's");
}

TEST_CASE("a slot's new owner never gets the gradient of the id before it", "[module]") {
  const auto stream = stream_on("simd");
  ManagedCollisionEmbedding module(*stream,
                                   {{{{.name = "t", .rows = 2, .dim = 1, .module = Module::mch}},
                                     {},
                                     {.type = OptimizerType::exact_sgd, .learning_rate = 1}},
                                    {{.mch = {.policy = MchPolicy::lru}}}});
  const auto one = [](RawId id) { return JaggedBatch{BatchShape::fixed(1, 1), {id}, {0, 1}}; };
  const BatchContext first = module.prefetch(*stream, one(7).view());
  look_up(*stream, module, first);
  const BatchContext second = module.prefetch(*stream, one(8).view());
  const float fresh = look_up(*stream, module, second)[0];
  REQUIRE(module.ids(*stream, 0)[0] == 8);
  module.backward(*stream, second, Floats{1});
  module.backward(*stream, first, Floats{100});
  CHECK(evaluate(*stream, module, one(8))[0] == fresh - 1);
}

TEST_CASE("evaluation never reads the row that a slot's last owner left", "[module]") {
  const auto stream = stream_on("simd");
  ManagedCollisionEmbedding module(*stream,
                                   {{{{.name = "t", .rows = 2, .dim = 1, .module = Module::mch}}},
                                    {{.mch = {.policy = MchPolicy::lru}}}});
  const auto one = [](RawId id) { return JaggedBatch{BatchShape::fixed(1, 1), {id}, {0, 1}}; };
  const Floats of_seven = look_up(*stream, module, one(7));
  module.eval();
  const BatchContext early = module.prefetch(*stream, one(7).view());
  module.train();
  module.prefetch(*stream, one(8).view());
  CHECK(evaluate(*stream, module, one(8)) == Floats{0});
  const Floats of_eight = look_up(*stream, module, one(8));
  CHECK(of_eight != of_seven);
  CHECK(look_up(*stream, module, early) == evaluate(*stream, module, one(99)));
}

TEST_CASE("eviction waits for an earlier batch's update, and for training", "[module]") {
  const auto stream = stream_on("simd");
  KeyValueEmbedding module(*stream, {.tables = tables_of(Module::kv),
                                     .eviction = {.rule = EvictionRule::oldest, .max_rows = 2}});
  const BatchContext first = module.prefetch(*stream, singles(1, 1).view());
  const BatchContext second = module.prefetch(*stream, singles(2, 1).view());
  const Floats gradient = look_up(*stream, module, first);
  module.backward(*stream, second, look_up(*stream, module, second));
  CHECK(module.counters().evicted == 0);
  module.backward(*stream, first, gradient);
  CHECK(module.counters().evicted == 2);
  look_up(*stream, module, module.prefetch(*stream, singles(3, 1).view()));
  evaluate(*stream, module, singles(4, 1));
  CHECK(module.counters().evicted == 2);
}

TEST_CASE("the short form takes a prefetched batch, but not another one's context", "[module]") {
  const auto stream = stream_on("simd");
  const std::string kind = EACH_KIND();
  INFO(kind);
  const auto module = make(*stream, kind);
  module->prefetch(*stream, singles(1, 2).view());
  const Floats of_one = look_up(*stream, *module, singles(1, 2));
  const BatchContext held = module->prefetch(*stream, singles(1, 2).view());
  CHECK(look_up(*stream, *module, singles(5, 2)) != of_one);
  CHECK(look_up(*stream, *module, held) == of_one);
}

TEST_CASE("ranks must update the same batch, and may retry a refused one", "[module]") {
  const auto sharded = [](Stream& stream, Communicator& ranks) {
    return ShardedEmbedding(stream, ranks,
                            {{{tables_of(Module::dense)[0]}, {tables_of(Module::dense)[1]}}});
  };
  const auto steps = ThreadRanks::run(2, [&](Communicator& ranks) {
    const auto stream = stream_on("simd", {.threads = 1});
    ShardedEmbedding module = sharded(*stream, ranks);
    std::int64_t refusals = 0;
    try {
      if (ranks.rank() == 1) look_up(*stream, module, singles(999, 1));
    } catch (const Error&) {
      ++refusals;
    }
    module.backward(*stream, look_up(*stream, module, singles(0, 1)));
    return module.step() + refusals;
  });
  CHECK(steps == Ids{1, 2});

  const auto out_of_step = [&](Communicator& ranks) {
    const auto stream = stream_on("simd", {.threads = 1});
    ShardedEmbedding module = sharded(*stream, ranks);
    const std::array contexts{module.prefetch(*stream, singles(0, 1).view()),
                              module.prefetch(*stream, singles(1, 1).view())};
    for (const BatchContext& context : contexts) look_up(*stream, module, context);
    module.backward(*stream, contexts[ranks.rank()], Floats(2UL * kDim));
    return 0;
  };
  CHECK_ERROR(ThreadRanks::run(2, out_of_step), "backward of batch");
}

TEST_CASE("a context that is dropped after its forward unlocks its lines", "[module]") {
  const auto stream = stream_on("simd");
  TableBatchedEmbedding module(
      *stream, {tables_of(Module::dense, Placement::cached), {}, {}, {.prefetch_pipeline = true}});
  for (int step = 0; step < 100; ++step)
    look_up(*stream, module, module.prefetch(*stream, singles(step, 3).view()));
  CHECK(module.locked_batches() == 1);
}

TEST_CASE("the step can be set, and Adam goes by it", "[module]") {
  const auto stream = stream_on("simd");
  const std::string kind = EACH_KIND();
  const bool after_forward = GENERATE(false, true);
  const auto after_one_update = [&](std::int64_t step) {
    const auto module = make(*stream, kind, {.type = OptimizerType::adam, .learning_rate = 1});
    if (!after_forward) module->set_step(step);
    const float before = look_up(*stream, *module, singles(3, 1))[0];
    if (after_forward) module->set_step(step + 1);
    module->backward(*stream, Floats(2UL * kDim, 1));
    CHECK(module->step() == step + 1);
    return before - evaluate(*stream, *module, singles(3, 1))[0];
  };
  // With no bias left to correct, the first update is (1 - beta1) / sqrt(1 - beta2).
  CHECK(std::abs(after_one_update(0) - 1) < 1e-3);
  CHECK(std::abs(after_one_update(1'000'000) - 0.1 / std::sqrt(0.001)) < 1e-3);
}

TEST_CASE("features are found by their keys, in any order and among others", "[module]") {
  const auto stream = stream_on("simd");
  const std::string kind = EACH_KIND();
  const JaggedBatch plain{BatchShape::fixed(2, 1), {1, 2, 3}, {0, 1, 3}, {0.5F, 2, 4}};
  const JaggedBatch keyed{
      BatchShape::fixed(3, 1), {2, 3, 9, 1}, {0, 2, 3, 4}, {2, 4, 7, 0.5F}, {"b", "unused", "a"}};
  const auto by_position = make(*stream, kind);
  const auto by_key = make(*stream, kind);
  const Floats output = look_up(*stream, *by_position, plain);
  CHECK(look_up(*stream, *by_key, keyed) == output);
  Floats expected(3);
  Floats gradients(4, 9);
  by_position->backward(*stream, output, expected);
  by_key->backward(*stream, output, gradients);
  CHECK(expected[0] > 0);
  CHECK(gradients == Floats{expected[1], expected[2], 0, expected[0]});
}

TEST_CASE("tables name the features that read them, or else the first batch does", "[module]") {
  const auto stream = stream_on("simd");
  std::vector<TableSpec> tables = tables_of(Module::dense);
  const auto batch = [](Ids ids, std::vector<std::string> keys) {
    JaggedBatch made{BatchShape::fixed(static_cast<int>(ids.size()), 1),
                     std::move(ids),
                     {0},
                     {},
                     std::move(keys)};
    while (made.offsets.size() <= made.indices.size())
      made.offsets.push_back(made.offsets.back() + 1);
    return made;
  };
  TableBatchedEmbedding unnamed(*stream, {tables});
  const Floats first = look_up(*stream, unnamed, batch({1, 2}, {"x", "y"}));
  CHECK(first == look_up(*stream, unnamed, batch({1, 2}, {})));
  CHECK(first == look_up(*stream, unnamed, batch({2, 1}, {"y", "x"})));
  CHECK(first == look_up(*stream, unnamed, batch({1, 2}, {"p", "q"})));

  tables[0].features = {"clicked", "bought"};
  TableBatchedEmbedding named(*stream, {tables});
  const Floats output = look_up(*stream, named, batch({1, 2, 3}, {}));
  const JaggedBatch shuffled = batch({3, 2, 1}, {"b", "bought", "clicked"});
  CHECK(output == look_up(*stream, named, shuffled));
  CHECK_ERROR(look_up(*stream, named, batch({1, 2, 3}, {"a", "bought", "b"})),
              R"(has no feature with the key "clicked")");
  CHECK_ERROR(TableBatchedEmbedding(*stream, {tables, {0, 1}}), "has 2 features, but");

  const Scratch folder;
  CheckpointWriter writer(folder / "m.h5");
  named.save(*stream, writer);
  writer.finish();
  QuantizedCollection served(*stream, Checkpoint(folder / "m.h5"), {.format = std::nullopt});
  Floats rows(served.output_size(shuffled.view()));
  served.forward(*stream, shuffled.view(), rows);
  CHECK(rows == output);
}

TEST_CASE("padding is zeros, is never updated, and does not count in a mean", "[module]") {
  const auto stream = stream_on("simd");
  const Pooling pooling = GENERATE(Pooling::sum, Pooling::mean, Pooling::none);
  const bool is_sharded = GENERATE(false, true);
  const auto make_with =
      [&](std::optional<std::int64_t> padding) -> std::unique_ptr<EmbeddingModule> {
    const TableSpec table{.name = "t",
                          .rows = 9,
                          .dim = 1,
                          .pooling = pooling,
                          .placement = Placement::device,
                          .padding_idx = padding};
    if (!is_sharded)
      return std::make_unique<TableBatchedEmbedding>(*stream, EmbeddingOptions{{table}});
    return std::make_unique<ShardedEmbedding>(*stream, one_rank(),
                                              ShardedEmbeddingOptions{{{table}}});
  };
  const auto padded = make_with(GENERATE(8, -1));
  const auto plain = make_with(std::nullopt);
  const bool pools = pooling != Pooling::none;
  const JaggedBatch with{BatchShape::fixed(1, 2), {1, 8, 2, 8}, {0, 3, 4}};
  const JaggedBatch without{BatchShape::fixed(1, 2), pools ? Ids{1, 2} : Ids{1, -1, 2, -1},
                            pools ? Ids{0, 2, 2} : with.offsets};
  for (int step = 0; step < 2; ++step) {
    const Floats output = look_up(*stream, *plain, without);
    CHECK(look_up(*stream, *padded, with) == output);
    for (const auto& module : {padded.get(), plain.get()})
      module->backward(*stream, Floats(output.size(), 1));
  }
  if (!is_sharded)
    CHECK(static_cast<const float*>(
              dynamic_cast<TableBatchedEmbedding&>(*padded).table(0).weights.data())[8] == 0);
  if (is_sharded) {
    padded->prefetch(*stream, with.view());
    CHECK_ERROR(look_up(*stream, *padded, without), "not the next one that was prefetched");
  }
  CHECK_ERROR(make_with(9), "cannot have the padding_idx 9");
}

TEST_CASE("a pipeline trains any module as a loop does", "[module]") {
  const auto stream = stream_on("simd");
  const std::string kind = EACH_KIND();
  INFO(kind);
  const auto in_loop = make(*stream, kind);
  const auto piped = make(*stream, kind);
  for (int step = 0; step < 6; ++step)
    in_loop->backward(*stream, look_up(*stream, *in_loop, singles(20L * step, 50)));
  int step = 0;
  TrainPipeline pipeline(stream->backend(),
                         {.read =
                              [&](SampleBatch& batch) {
                                batch.samples = 50;
                                batch.sparse = singles(20L * step, 50);
                                return step++ < 6;
                              },
                          .lookups = {{piped.get()}},
                          .stages = {{"backward", [](Stream& on, PipelineBatch& batch) {
                                        on.copy(batch.lookups[0].output,
                                                batch.lookups[0].grad_output);
                                      }}}});
  while (pipeline.progress()) {
  }
  CHECK(piped->step() == 6);
  CHECK(evaluate(*stream, *piped, singles(0, 150)) == evaluate(*stream, *in_loop, singles(0, 150)));
}

TEST_CASE("sharded tables give the weight gradients of unsharded ones", "[module]") {
  const Sharding sharding =
      GENERATE(Sharding::table_wise, Sharding::row_wise, Sharding::column_wise);
  std::vector<TableSpec> tables = tables_of(Module::dense);
  tables[1].pooling = tables[0].pooling = GENERATE(Pooling::sum, Pooling::mean);
  const Optimizer sgd{.type = OptimizerType::exact_sgd};
  // The last rank has no ids.
  const auto batch_of = [](int rank) {
    if (rank == 2) return JaggedBatch{BatchShape::fixed(2, 0)};
    return JaggedBatch{
        BatchShape::fixed(2, 2), {199, rank, -1, 100, 7, 150}, {0, 3, 3, 4, 6}, {1, 2, 3, 4, 5, 6}};
  };
  const auto gradients_of = [&](Stream& stream, EmbeddingModule& module, int rank) {
    Floats gradients(batch_of(rank).indices.size(), 9);
    module.backward(stream, look_up(stream, module, batch_of(rank)), gradients);
    return gradients;
  };
  const auto sharded = ThreadRanks::run(3, [&](Communicator& ranks) {
    const auto stream = stream_on("simd", {.threads = 1});
    ShardedEmbedding module(*stream, ranks,
                            {{{tables[0]}, {tables[1]}}, {}, sgd, {.sharding = sharding}});
    return gradients_of(*stream, module, ranks.rank());
  });
  for (int rank = 0; rank < 2; ++rank) {
    const auto stream = stream_on("simd");
    TableBatchedEmbedding whole(*stream, {tables, {}, sgd});
    const Floats expected = gradients_of(*stream, whole, rank);
    CHECK(expected[0] != 0);
    for (std::size_t i = 0; i < expected.size(); ++i)
      CHECK(std::abs(sharded[rank][i] - expected[i]) < 1e-7);
  }
}

}  // namespace
}  // namespace embsim::test
