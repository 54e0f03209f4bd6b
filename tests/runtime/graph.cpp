#include "embsim/graph.h"

#include "core/portable/random.h"
#include "core/staging.h"
#include "embsim/backends.h"
#include "embsim/embedding.h"
#include "embsim/key_value.h"
#include "embsim/managed_collision.h"
#include "embsim/postproc.h"
#include "tests/support/catch.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

constexpr int kBags = 6;
constexpr Row kRows = 150;

std::vector<std::string> gpu_backends() {
  std::vector<std::string> names = backend_names();
  std::erase_if(
      names, [](const std::string& name) { return find_backend(name).memory() == Memory::host; });
  return names;
}

/// Two cached tables with far more rows than the cache has lines. Their rows are rounded at random,
/// by the optimizer and on their way out of the cache.
EmbeddingOptions small_tables(OptimizerType type = OptimizerType::adam, CacheOptions cache = {}) {
  cache.sets = 1;
  cache.precision = DType::fp32;
  return {.tables = {{"a", kRows, 8, DType::fp16}, {"b", kRows, 4, DType::bf16}},
          .optimizer = {.type = type, .learning_rate = 0.1F, .seed = 7},
          .cache = cache};
}

/// A module, with the arrays that its steps read and write.
struct Trainer {
  Trainer(const std::string& backend, const EmbeddingOptions& options)
      : stream(stream_on(backend)), module(*stream, options) {}

  /// Draws new ids and gradients into the arrays.
  void feed(int ids_in_bag = 4) {
    JaggedBatch host{BatchShape::fixed(2, kBags)};
    for (int bag = 0; bag < 2 * kBags; ++bag) {
      for (int i = 0; i < ids_in_bag; ++i) host.indices.push_back(random.between(0, kRows - 1));
      host.offsets.push_back(std::ssize(host.indices));
    }
    batch.assign(*stream, host);
    std::vector<float> values(module.output_size(host.view()));
    for (float& value : values) value = random.signed_unit();
    gradients.assign(*stream, values);
    output.resize(gradients.size());
  }

  void step() {
    module.forward(*stream, batch.view(), output.view());
    module.backward(*stream, gradients.view());
  }

  void keep(ConstAnyView values) {
    const View bytes(static_cast<const std::byte*>(values.data()), values.bytes(), values.memory());
    std::ranges::copy(to_host(*stream, bytes), std::back_inserter(results));
  }

  /// Returns all that was kept, followed by the tables, their state and the cache's.
  std::vector<std::byte> finish() {
    module.flush(*stream);
    for (const int index : {0, 1}) {
      const auto [weights, momentum1, momentum2] = module.table(index);
      for (const ConstAnyView part : {weights, ConstAnyView(momentum1), ConstAnyView(momentum2)})
        keep(part);
    }
    const CacheCounters counters = module.cache_counters(*stream);
    std::vector<std::int64_t> numbers = module.cache_state(*stream);
    numbers.insert(numbers.end(), {module.step(), counters.misses, counters.uvm.num_calls});
    keep(numbers);
    return results;
  }

  std::unique_ptr<Stream> stream;
  TableBatchedEmbedding module;
  Random random{1};
  BackendBatch batch{stream->backend()};
  Buffer<float> output{stream->backend()}, gradients{stream->backend()};
  std::vector<std::byte> results;
};

/// Trains by a script with a letter for each action. With `replays`, each 'g' is a replay of one
/// graph, and otherwise it is a plain step like 'p'.
std::vector<std::byte> follow(Trainer& trainer, std::string_view script, bool replays) {
  std::optional<Graph> graph;
  for (const char action : script) {
    if (action == 'l') trainer.module.set_learning_rate(0.3F);
    if (action == 'q') trainer.module.set_learning_rate(*trainer.stream, 0.02F);
    if (action == 's') trainer.module.set_step(1000);
    if (action == 'f') trainer.module.flush(*trainer.stream);
    if (action != 'g' && action != 'p') continue;
    trainer.feed();
    if (action == 'g' && replays) {
      if (!graph) graph.emplace(*trainer.stream, [&] { trainer.step(); });
      graph->replay();
    } else {
      trainer.step();
    }
    trainer.keep(trainer.output.view());
  }
  return trainer.finish();
}

void check_script(const std::string& backend, const EmbeddingOptions& options,
                  std::string_view script) {
  Trainer replayed(backend, options);
  Trainer plain(backend, options);
  const bool is_same = follow(replayed, script, true) == follow(plain, script, false);
  CHECK(is_same);
}

TEST_CASE("a replayed step gives the bits of plain steps, for every optimizer", "[graph]") {
  const std::string backend = GENERATE(from_range(gpu_backends()));
  const int type = GENERATE(range(0, static_cast<int>(OptimizerType::lars_sgd) + 1));
  INFO(backend << ", optimizer " << type);
  EmbeddingOptions options = small_tables(static_cast<OptimizerType>(type));
  options.tables[1].placement = Placement::device;
  check_script(backend, options, "pgglgqg");
}

TEST_CASE("replays mix with plain steps, flushes and a new step, behind every cache", "[graph]") {
  const std::string backend = GENERATE(from_range(gpu_backends()));
  const CacheOptions cache = GENERATE(CacheOptions{}, CacheOptions{CacheAlgorithm::lfu},
                                      CacheOptions{.prefetch_pipeline = true, .multipass = {2, 1}});
  check_script(backend, small_tables(OptimizerType::adam, cache), "pgpfgsgqpg");
}

TEST_CASE("a graph stays right when plain steps grow the buffers and come in between", "[graph]") {
  const std::string backend = GENERATE(from_range(gpu_backends()));
  const auto train = [&](bool replays) {
    Trainer trainer(backend, small_tables());
    Stream& stream = *trainer.stream;
    trainer.feed();
    trainer.step();
    std::optional<Graph> graph;
    if (replays) graph.emplace(stream, [&] { trainer.step(); });

    // A longer batch is looked up before a replay, which evicts its rows, and is updated after it.
    BackendBatch own = std::exchange(trainer.batch, BackendBatch(stream.backend()));
    trainer.feed(/*ids_in_bag=*/12);
    const BatchContext longer = trainer.module.prefetch(stream, trainer.batch.view());
    trainer.module.forward(stream, longer, trainer.output.view());
    trainer.batch = std::move(own);
    trainer.feed();
    graph ? graph->replay() : trainer.step();
    trainer.module.backward(stream, longer, trainer.gradients.view());
    trainer.feed();
    graph ? graph->replay() : trainer.step();
    return trainer.finish();
  };
  const bool is_same = train(true) == train(false);
  CHECK(is_same);
}

TEST_CASE("a module knows of its replays when it is read or saved", "[graph]") {
  const std::string backend = GENERATE(from_range(gpu_backends()));
  Trainer trainer(backend, small_tables());
  Stream& stream = *trainer.stream;
  trainer.feed();
  trainer.step();
  const Graph graph(stream, [&] { trainer.step(); });
  CHECK(trainer.module.step() == 1);
  trainer.module.flush(stream);
  CHECK_NOTHROW(trainer.module.table(0));
  graph.replay();
  graph.replay();
  CHECK_ERROR(trainer.module.table(0), "its newest rows are in the cache");

  const Scratch scratch;
  CheckpointWriter writer(scratch / "saved.h5");
  trainer.module.save(stream, writer);
  writer.finish();
  Trainer loaded(backend, small_tables());
  loaded.module.load(*loaded.stream, Checkpoint(scratch / "saved.h5"));
  CHECK(loaded.module.step() == 3);
  for (Trainer* one : {&trainer, &loaded}) one->keep(one->module.table(0).weights);
  CHECK(loaded.results == trainer.results);
}

TEST_CASE("a replay's bad id is reported by the next synchronize", "[graph]") {
  Trainer trainer(GENERATE(from_range(gpu_backends())), small_tables());
  trainer.feed();
  trainer.step();
  const Graph graph(*trainer.stream, [&] { trainer.step(); });
  trainer.stream->copy({&kRows, 1}, trainer.batch.indices.view().subview(5, 1));
  graph.replay();
  CHECK_ERROR(trainer.stream->synchronize(), "indices[5]");
}

TEST_CASE("what a replay could not repeat is refused, and leaves the module as it was", "[graph]") {
  const std::string backend = GENERATE(from_range(gpu_backends()));
  const EmbeddingOptions options = small_tables(OptimizerType::adam, {.prefetch_pipeline = true});
  Trainer trainer(backend, options);
  Stream& stream = *trainer.stream;
  TableBatchedEmbedding& module = trainer.module;
  const auto capture = [&](const std::function<void()>& work) { Graph(stream, work).replay(); };
  trainer.feed();
  const JaggedBatch host = trainer.batch.to_host(stream);
  const View<float> output = trainer.output.view();

  CHECK_ERROR(capture([&] { trainer.step(); }), "allocating GPU memory: cannot be captured");
  trainer.step();
  CHECK_ERROR(capture([&] { module.forward(stream, host.view(), output); }), "the host's memory");
  CHECK_ERROR(capture([&] { trainer.feed(); }), "a copy from the host: cannot be captured");
  CHECK_ERROR(capture([&] { trainer.output.to_host(stream); }), "a copy to the host: cannot be");
  CHECK_ERROR(capture([&] { stream.synchronize(); }), "synchronize: cannot be captured");
  CHECK_ERROR(capture([&] { module.flush(stream); }), "flush: cannot be captured");
  CHECK_ERROR(capture([&] { module.set_learning_rate(stream, 1); }), "set_learning_rate: cannot");
  CHECK_ERROR(capture([&] { module.step(); }), "step and learning rate");
  CHECK_ERROR(capture([&] { capture([] {}); }), "captures do not nest");

  BackendBatch cut(stream.backend());
  const std::vector<std::int64_t> lengths(trainer.batch.shape.features(), 1);
  const auto truncate = [&] {
    truncate_bags(stream, trainer.batch.view(), lengths, Keep::last, cut);
  };
  truncate();
  CHECK_ERROR(capture([&] { module.forward(stream, cut.view(), output); }), "batch: is padded");
  CHECK_ERROR(capture(truncate), "cannot be captured");

  // Another stream has yet to make its scratch.
  const auto other = stream_on(backend);
  CHECK_ERROR(Graph(*other, [&] { module.forward(*other, trainer.batch.view(), output); }),
              "cannot be captured");
  {
    const Graph unused(stream, [&] { module.forward(stream, trainer.batch.view(), output); });
  }
  CHECK_ERROR(module.backward(stream, output), "is not in the graph in which its batch began");
  module.forward(stream, trainer.batch.view(), output);
  CHECK_ERROR(capture([&] { module.backward(stream, output); }), "its batch began before");
  module.backward(stream, trainer.gradients.view());
  CHECK(module.locked_batches() == 0);

  Trainer plain(backend, options);
  plain.feed();
  plain.step();
  plain.step();
  const bool is_same = trainer.finish() == plain.finish();
  CHECK(is_same);
}

TEST_CASE("modules that keep state on the host, and CPU streams, refuse a capture", "[graph]") {
  Trainer trainer(GENERATE(from_range(gpu_backends())), small_tables());
  Stream& stream = *trainer.stream;
  trainer.feed();
  const auto tables_of = [](Module module) {
    std::vector<TableSpec> tables{{"a", 64, 6}, {"b", 64, 6}};
    for (TableSpec& table : tables) table.module = module;
    return tables;
  };
  KeyValueEmbedding keyed(stream, {.tables = tables_of(Module::kv)});
  ManagedCollisionEmbedding mapped(stream, {{.tables = tables_of(Module::hash)}});
  for (EmbeddingModule* module : std::initializer_list<EmbeddingModule*>{&keyed, &mapped}) {
    CHECK_ERROR(
        Graph(stream,
              [&] { module->forward(stream, trainer.batch.view(), trainer.output.view()); }),
        "module: cannot be captured");
  }
  CHECK_ERROR(Graph(*stream_on("simd"), [] {}), "the simd backend runs its work at once");
}

}  // namespace
}  // namespace embsim::test
