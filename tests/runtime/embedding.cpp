#include "embsim/embedding.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "core/host_array.h"
#include "tests/support/support.h"

namespace embsim::test {
namespace {

using Floats = std::vector<float>;
using Ids = std::vector<std::int64_t>;

JaggedBatch one_bag(const Ids& ids) { return {BatchShape::fixed(1, 1), ids, {0, std::ssize(ids)}}; }

Ids ids_from(Row first, int count) {
  Ids ids(count);
  std::iota(ids.begin(), ids.end(), first);
  return ids;
}

/// 100 rows of width 1 behind one set, trained by SGD at rate 1.
EmbeddingOptions one_set(CacheOptions cache = {}) {
  cache.sets = 1;
  return {.tables = {{"t", 100, 1}}, .optimizer = {.learning_rate = 1}, .cache = cache};
}

/// A module whose row r of table t starts as 1000 t + r.
struct Rig {
  Rig(const std::string& backend, const EmbeddingOptions& options)
      : stream(stream_on(backend)), module(*stream, options), specs(options.tables) {
    for (int t = 0; t < std::ssize(specs); ++t) {
      fill(t, [&](Row row) { return static_cast<float>(1000 * Row{t} + row); });
    }
  }

  void fill(int t, const std::function<float(Row)>& value_of) {
    HostArray values(specs[t].dtype, {specs[t].rows, specs[t].dim});
    for (Row i = 0; i < values.size(); ++i) values.set_number(i, value_of(i / specs[t].dim));
    module.load(*stream, t, {values.view()});
  }

  Floats forward(const JaggedBatch& batch) {
    const Buffer<float> output(stream->backend(), module.output_size(batch.view()));
    module.forward(*stream, batch.view(), output.view());
    return output.to_host(*stream);
  }

  void prefetch(const JaggedBatch& batch) { module.prefetch(*stream, batch.view()); }

  void backward(const Floats& grad) {
    const Buffer<float> on_backend = upload(*stream, grad);
    module.backward(*stream, on_backend.view());
    stream->synchronize();
  }

  Floats flushed(int t) {
    module.flush(*stream);
    const ConstAnyView weights = module.table(t).weights;
    HostArray copy(weights.dtype(), {weights.size()});
    stream->copy(weights, {copy.bytes().data(), copy.size(), copy.dtype()});
    Floats values;
    for (std::int64_t i = 0; i < copy.size(); ++i) values.push_back(copy.number(i));
    return values;
  }

  bool holds(LinearId id) const { return std::ranges::count(module.cache_state(*stream), id) == 1; }

  std::unique_ptr<Stream> stream;
  TableBatchedEmbedding module;
  std::vector<TableSpec> specs;
};

TEST_CASE("a prefetch evicts no row that is in flight", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set({.prefetch_pipeline = true}));
  CHECK(rig.forward(one_bag(ids_from(0, 32))) == Floats{496});
  const auto full = rig.module.cache_state(*rig.stream);
  rig.prefetch(one_bag({50, 3}));
  CHECK(rig.module.cache_state(*rig.stream) == full);
  rig.backward({1});
  CHECK(rig.forward(one_bag({50, 3})) == Floats{52});
  rig.backward({10});

  const Floats rows = rig.flushed(0);
  CHECK(Floats{rows[0], rows[3], rows[31], rows[32], rows[50]} == Floats{-1, -8, 30, 32, 40});
  CHECK(rig.module.locked_batches() == 0);
}

TEST_CASE("backward finds a row that a prefetch has brought in since forward", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set({.prefetch_pipeline = true}));
  rig.forward(one_bag(ids_from(0, 32)));
  rig.prefetch(one_bag({50}));
  rig.backward({0});
  CHECK(rig.forward(one_bag({50})) == Floats{50});
  REQUIRE_FALSE(rig.holds(50));
  rig.prefetch(one_bag({50}));
  REQUIRE(rig.holds(50));
  rig.backward({7});
  CHECK(rig.forward(one_bag({50})) == Floats{43});
}

TEST_CASE("batches with no backward give up their locks", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set({.prefetch_pipeline = true}));
  for (const Row first : {0, 32, 64}) {
    rig.forward(one_bag(ids_from(first, 32)));
    CHECK(rig.holds(first + 31));
    CHECK(rig.module.locked_batches() == 1);
  }
  rig.module.release();
  CHECK(rig.module.locked_batches() == 0);
  CHECK(rig.module.cache_counters(*rig.stream).uvm.num_conflict_misses == 0);
}

TEST_CASE("cached and uncached tables mix, with no conflict miss to hide behind", "[embedding]") {
  using enum Placement;
  EmbeddingOptions options = one_set();
  options.tables.clear();
  for (const Placement placement : {device, cached, host, cached}) {
    options.tables.push_back({.name = "", .rows = 10, .dim = 1, .placement = placement});
  }
  Rig rig(EACH_BACKEND(), options);
  CHECK(rig.forward({BatchShape::fixed(4, 1), {5, 6, 7, 8}, {0, 1, 2, 3, 4}}) ==
        Floats{5, 1006, 2007, 3008});
  rig.backward({1, 2, 3, 4});
  CHECK(rig.module.cache_counters(*rig.stream).uvm.num_conflict_misses == 0);
  CHECK((rig.holds(6) && rig.holds(18)));
  CHECK(Floats{rig.flushed(0)[5], rig.flushed(1)[6], rig.flushed(2)[7], rig.flushed(3)[8]} ==
        Floats{4, 1004, 2004, 3004});
}

TEST_CASE("no way through the cache drops stochastic rounding", "[embedding]") {
  using enum DType;
  const auto [table_type, line_type] =
      GENERATE(table<DType, DType>({{fp16, fp16}, {fp16, fp32}, {fp32, fp16}}));
  const bool evicted = GENERATE(false, true);
  EmbeddingOptions options = one_set({.precision = line_type});
  options.tables[0] = {"t", 100, 256, table_type};
  Rig rig(EACH_BACKEND(), options);
  rig.fill(0, [](Row /*row*/) { return 1.0F; });
  rig.forward(one_bag(ids_from(0, 32)));
  rig.backward(Floats(256, -0x1p-12F));
  if (evicted) rig.forward(one_bag(ids_from(32, 32)));

  const Floats rows = rig.flushed(0);
  const auto up = std::ranges::count(rows, 1 + 0x1p-10F);
  CHECK(up + std::ranges::count(rows, 1.0F) == std::ssize(rows));
  CHECK(std::abs(up - 2048) < 156);  // A quarter of 8,192, within four standard deviations.
}

TEST_CASE("fp32 lines keep small updates that an fp16 table would lose", "[embedding]") {
  const DType lines = GENERATE(DType::fp32, DType::fp16);
  EmbeddingOptions options = one_set({.precision = lines});
  options.tables[0].dtype = DType::fp16;
  options.optimizer.stochastic_rounding = false;
  Rig rig(EACH_BACKEND(), options);
  for (int step = 0; step < 4; ++step) {
    rig.forward(one_bag({1}));
    rig.backward({-0x1p-12F});
  }
  CHECK(rig.flushed(0)[1] == (lines == DType::fp32 ? 1 + 0x1p-10F : 1));
}

TEST_CASE("a table is never read stale, and loading one loses no other's updates", "[embedding]") {
  EmbeddingOptions options = one_set();
  options.tables.push_back(options.tables[0]);
  Rig rig(EACH_BACKEND(), options);
  const JaggedBatch batch{BatchShape::fixed(2, 1), {4, 4}, {0, 1, 2}};
  rig.forward(batch);
  rig.backward({1, 1});
  CHECK_ERROR(rig.module.table(0), "call flush first");
  rig.fill(0, [](Row /*row*/) { return 7.0F; });
  CHECK(rig.forward(batch) == Floats{7, 1003});
  CHECK_ERROR(rig.module.load(*rig.stream, 0, {Floats(99)}), "weights: has 99 elements, not 100");
  CHECK_ERROR(rig.module.table(2), "names none of the 2 tables");
}

TEST_CASE("the step counts forwards, and the learning rate can change", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set());
  rig.module.set_step(41);
  rig.module.set_learning_rate(0.5);
  rig.forward(one_bag({9}));
  rig.backward({4});
  CHECK(rig.module.step() == 42);
  CHECK(rig.flushed(0)[9] == 7);
  CHECK_ERROR(rig.module.set_learning_rate(NAN), "learning_rate");
  CHECK_ERROR(rig.module.set_step(-1), "step: -1 is negative");
}

TEST_CASE("a bad id is refused or repaired, as the mode says", "[embedding]") {
  const auto mode = static_cast<BoundsCheckMode>(GENERATE(range(0, 4)));
  EmbeddingOptions options = one_set({.prefetch_pipeline = GENERATE(false, true)});
  options.bounds_check_mode = mode;
  Rig rig(EACH_BACKEND(), options);
  const JaggedBatch bad = one_bag({5, 100, kPruned, 1'000'000});
  if (mode == BoundsCheckMode::fatal || mode == BoundsCheckMode::none) {
    CHECK_ERROR(rig.forward(bad), "indices[1]: ");
  } else {
    CHECK(rig.forward(bad) == Floats{5});
    CHECK(rig.module.bounds_check_warnings(*rig.stream) ==
          (mode == BoundsCheckMode::warning ? 2 : 0));
  }

  CHECK(rig.forward(one_bag({5, 6})) == Floats{11});
  rig.backward({1});
  CHECK(rig.flushed(0)[6] == 5);
  CHECK(rig.module.locked_batches() == 0);
}

TEST_CASE("a module goes on after a bad prefetch", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set({.prefetch_pipeline = GENERATE(false, true)}));
  CHECK_ERROR((rig.prefetch(one_bag({1, 999})), rig.stream->synchronize()), "indices[1]: ");
  rig.module.release_all();
  CHECK(rig.module.locked_batches() == 0);
  rig.prefetch(one_bag({3}));
  CHECK(rig.forward(one_bag({3})) == Floats{3});
}

TEST_CASE("calls out of order are refused", "[embedding]") {
  Rig rig(EACH_BACKEND(), one_set());
  CHECK_ERROR(rig.backward({1}), "no forward is waiting");
  rig.prefetch(one_bag({1}));
  CHECK_ERROR(rig.forward(one_bag({1, 2})), "the next prefetched one has 1");
  CHECK_ERROR(rig.forward({BatchShape::fixed(2, 1), {}, {0, 0, 0}}), "but the module has 1");
  CHECK(rig.forward(one_bag({1})) == Floats{1});
  CHECK_ERROR(rig.backward({1, 2}), "grad_output: has 2 elements, not 1");
}

TEST_CASE("a combination that is not offered is refused by name", "[embedding]") {
  using enum CacheAlgorithm;
  const auto stream = stream_on(EACH_BACKEND());
  const auto make = [&](const EmbeddingOptions& options) {
    TableBatchedEmbedding(*stream, options);
  };
  CHECK_ERROR(make(one_set({.algorithm = direct_mapped})), "fbgemm-direct");
  CHECK_ERROR(make(one_set({.algorithm = lfu, .prefetch_pipeline = true})), "fbgemm-lfu");
  CHECK_ERROR(make(one_set({.algorithm = lfu, .multipass = {2}})), "fbgemm-lfu");
  CHECK_ERROR(make(one_set({.precision = DType::bf16})), "is fp32, which bf16 cache lines cannot");
  CHECK_ERROR(make({.tables = {{"t", 9}}, .cache = {.load_factor = -1}}), "not a positive number");
  CHECK_ERROR(make({.tables = {{"t", 9}}, .feature_table_map = {1}}),
              "is 1, which names none of the 1 table");
  CHECK_ERROR(make({.tables = {{"a", 9}, {"b", 9, 4, DType::fp32, Pooling::mean}}}),
              "pools by mean");
  CHECK_ERROR(make({.tables = {{.name = "t", .rows = 9, .module = Module::kv}}}), "module kv");
  CHECK_ERROR(make({.tables = {{"t", 0}}}), "table \"t\": cannot have 0 rows");
  CHECK_ERROR(make({.tables = {{"t", Row{1} << 40}}}), "more than this machine has");
  CHECK_ERROR(make({}), "tables: is empty");
}

}  // namespace
}  // namespace embsim::test
