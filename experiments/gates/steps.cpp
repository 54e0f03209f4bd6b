#include <algorithm>
#include <numeric>

#include "check/timing/arena.h"
#include "core/base/text.h"
#include "core/names.h"
#include "embsim/key_value.h"
#include "embsim/managed_collision.h"
#include "embsim/train_pipeline.h"
#include "experiments/gates/gates.h"
#include "runtime/tables/zch/collision_map.h"

// The gates of whole steps: a module's forward and backward, and a pipeline's progress.

namespace embsim::gates {
namespace {

constexpr Optimizer kOptimizer{.type = kUsualOptimizer};
constexpr std::int64_t kCacheSets = 320;

/// A workload's batches on the device, which a module trains on in turn.
class Steps {
 public:
  Steps(Bench& bench, const WorkloadShape& shape)
      : data(generate_workload(shape)),
        bench_(bench),
        arena_(bench.stream, data),
        output_(arena_.array<float>(shape.tables * shape.batch_size * shape.dim)),
        gradient_(arena_.array<float>(output_.size())) {}

  std::vector<TableSpec> tables_of(Module module) const {
    std::vector tables = data.tables;
    for (TableSpec& table : tables) table.module = module;
    return tables;
  }

  Bench::Run count(const std::string& title, int warm_steps, LocalEmbedding& module) {
    return bench_.count(title, warm_steps, [&] {
      const JaggedView& batch = arena_.batches[step_++ % arena_.batches.size()].jagged;
      module.forward(bench_.stream, batch, output_);
      module.backward(bench_.stream, gradient_);
    });
  }

  const WorkloadData data;

 private:
  Bench& bench_;
  Arena arena_;
  View<float> output_, gradient_;
  std::size_t step_ = 0;
};

/// A step of tables with managed collisions, of 20,000 slots each.
Bench::Run count_managed(Bench& bench, Module module, int tables, int buckets) {
  Steps steps(bench, {tables, 1'000'000, 8, DType::fp32, Pooling::sum, 300, 20, 1.05, 4});
  std::vector specs = steps.tables_of(module);
  for (TableSpec& table : specs) {
    table.rows = 20'000;
    table.placement = Placement::device;
  }
  ManagedCollisionEmbedding embedding(
      bench.stream, {{specs, {}, kOptimizer}, {{.buckets = buckets, .input_hash_size = 0}}});
  return steps.count(fmt::format("{} tables of {} buckets", tables, buckets), 2, embedding);
}

/// Counts a step of many tables, with one bucket and with many, and holds both to one of one table.
std::array<Bench::Run, 2> count_growth(Bench& bench, const std::string& name, Module module) {
  const Bench::Run one = count_managed(bench, module, 1, 1);
  std::array runs{count_managed(bench, module, 10, 1), count_managed(bench, module, 10, 64)};
  // A sort takes another pass for each 8 bits by which its keys grow.
  constexpr int kSortPasses = 3;
  bench.at_most(name + " step: more calls with 10 tables of 1 or 64 buckets",
                std::max(runs[0].calls_beyond(one), runs[1].calls_beyond(one)), kSortPasses);
  bench.at_most(name + " step: more syncs with 10 tables of 1 or 64 buckets",
                std::max(runs[0].syncs, runs[1].syncs) - one.syncs, 0);
  return runs;
}

void count_eviction(Bench& bench, const std::string& name, KeyValueEmbedding& module) {
  const auto held = static_cast<double>(module.counters().rows);
  const Bench::Run run = bench.count(name, 0, [&] { module.evict(bench.stream); });
  bench.at_most(name + ": bytes to the host for each row held", run.bytes_to_host / held, 1);
}

void pipelined_step(Bench& bench, bool deduplicates) {
  WorkloadShape shape = kTenTables;
  shape.dim = 8;
  const WorkloadData data = generate_workload(shape);
  TableBatchedEmbedding tables(
      bench.stream, {data.tables, {}, kOptimizer, {.sets = kCacheSets, .prefetch_pipeline = true}});
  const std::vector<std::int64_t> rows(shape.tables, shape.rows), lengths(shape.tables, 16);
  using Input = const PostprocInput&;
  std::vector<Postproc> postprocs{
      {"hash", [&](Stream& on, Input in, auto& out) { hash_ids(on, in[0].view(), rows, out); }},
      {"truncate",
       [&](Stream& on, Input in, auto& out) {
         truncate_bags(on, in[0].view(), lengths, Keep::last, out);
       },
       {"hash"}},
      {"deduplicate",
       [](Stream& on, Input in, auto& out) { deduplicate_bags(on, in[0].view(), out); },
       {"truncate"}}};
  postprocs.resize(deduplicates ? 3 : 1);

  std::size_t next = 0;
  const auto read = [&](SampleBatch& batch) {
    batch.samples = shape.batch_size;
    batch.sparse = data.batches[next++ % data.batches.size()];
    return true;
  };
  const auto dense = [](Stream& on, PipelineBatch& batch) {
    on.copy(batch.lookups[0].output, batch.lookups[0].grad_output);
  };
  TrainPipeline pipeline(bench.stream.backend(), {.schedule = "prefetch",
                                                  .read = read,
                                                  .postprocs = postprocs,
                                                  .lookups = {{&tables, postprocs.back().name}},
                                                  .stages = {{"backward", dense}}});
  const std::string name = deduplicates ? "pipelined step, deduplicated" : "pipelined step";
  const Bench::Run run = bench.count(name, 6, [&] { pipeline.progress(); });
  bench.at_most(name + ": stream syncs", run.syncs - run.event_waits, 1);
  bench.at_most(name + ": pageable copies", run.pageable_copies, 0);
  bench.at_most(name + ": events created", run.events_created, 0);
}

}  // namespace

void cached_step(Bench& bench) {
  Steps steps(bench, kTenTables);
  TableBatchedEmbedding module(bench.stream,
                               {steps.data.tables, {}, kOptimizer, {.sets = kCacheSets}});
  const Bench::Run run = steps.count("cached step", 4, module);
  bench.at_most("cached step: kernels", run.kernels(), 25);
  bench.at_most("cached step: syncs", run.syncs, 0);
}

void key_value(Bench& bench) {
  Steps steps(bench, kTenTables);
  KeyValueOptions options{.tables = steps.tables_of(Module::kv),
                          .optimizer = kOptimizer,
                          .cache_sets = kCacheSets,
                          .eviction = {.rule = EvictionRule::age, .ttl = 2}};
  KeyValueEmbedding resident(bench.stream, options);
  Bench::Run run = steps.count("KV resident step", 5, resident);
  bench.at_most("KV resident step: kernels", run.kernels(), 14);
  bench.at_most("KV resident step: syncs", run.syncs, 0);

  count_eviction(bench, "KV eviction", resident);

  Steps skewed(bench, kOneTable);
  KeyValueEmbedding one_table(bench.stream, {.tables = skewed.tables_of(Module::kv)});
  run = skewed.count("KV step on one table", 1, one_table);
  bench.at_most("KV: atomics on the hottest sector, over the ids",
                run.total().hottest_sector / skewed.data.lookups(), 0.01);

  options.store = Store::dram;
  KeyValueEmbedding cached(bench.stream, options);
  run = steps.count("KV cached step", 4, cached);
  bench.at_most("KV cached step: syncs", run.syncs, 1);
  bench.at_least("KV cached step: lane use in choosing victims",
                 run.main_kernel("victims").lane_use(), 0.8);
  const ptx::KernelCounts& copies = run.main_kernel("records");
  bench.at_least("KV cached step: width of record copies",
                 std::min(bench.load_width(copies), copies.stores.usual_width()), 16);
  count_eviction(bench, "KV eviction behind a cache", cached);

  // No step reaches this limit, and a round keeps 10,000 rows.
  options.eviction = {
      .rule = EvictionRule::feature_score, .max_rows = 10'000'000, .keep_share = 0.001};
  options.admit_chance = 0.5;
  for (const auto& [store, most_syncs] : {std::pair(Store::resident, 0), {Store::dram, 1}}) {
    options.store = store;
    KeyValueEmbedding scored(bench.stream, options);
    const std::string name = fmt::format("scored KV, {}", name_of(store));
    bench.at_most(name + ": syncs", steps.count(name, 5, scored).syncs, most_syncs);
    count_eviction(bench, name + ", eviction", scored);
  }

  // One batch is repeated, so that no step that is counted has to grow a buffer.
  const auto count_small = [&](int tables, Store store) {
    Steps small(bench, {tables, 20'000, 8, DType::fp32, Pooling::sum, 400 / tables, 5, 0, 1});
    KeyValueEmbedding module(
        bench.stream, {.tables = small.tables_of(Module::kv), .store = store, .cache_sets = 32});
    return small.count(fmt::format("KV step on {} small tables", tables), 4, module);
  };
  for (const auto& [name, store] :
       {std::pair("resident", Store::resident), {"cached", Store::dram}}) {
    const Bench::Run one = count_small(1, store);
    const Bench::Run many = count_small(40, store);
    bench.at_most(fmt::format("KV {} step: more calls with 40 tables", name),
                  many.calls_beyond(one), 0);
  }
}

void mch(Bench& bench) {
  const auto [tables, buckets] = count_growth(bench, "MCH", Module::mch);
  bench.at_most("MCH step: kernels", std::max(tables.kernels(), buckets.kernels()), 60);
  bench.at_most("MCH step: syncs", std::max(tables.syncs, buckets.syncs), 1);
}

void hash_zch(Bench& bench) {
  Arena arena(bench.stream,
              generate_workload({1, 160'000, 8, DType::fp32, Pooling::sum, 1000, 20, 1.05, 10}));
  const auto map = make_collision_map(
      bench.stream, {Module::hash, 16'001, {.hash = {.eviction = HashEviction::lru, .ttl = 4}}});
  std::int64_t now = 0;
  const Bench::Run run = bench.count("hash ZCH insert", 7, [&] {
    const View ids = arena.batches[now].indices;
    map->learn(bench.stream, ids, ++now);
  });
  bench.at_most("hash ZCH insert: the worst warp's trips", run.total().longest_chain, 500);
  bench.at_least("hash ZCH insert: lane use", run.main_kernel().lane_use(), 0.5);
  bench.at_most("hash ZCH insert: syncs", run.syncs, 0);

  // The longest chains of displaced ids come when all ids are new, and outnumber the slots.
  const auto empty = make_collision_map(bench.stream, {Module::hash, 16'001});
  std::vector<RawId> distinct(20'000);
  std::iota(distinct.rbegin(), distinct.rend(), 0);
  const Bench::Run crowded =
      bench.count("crowded hash ZCH insert", 0, [&] { empty->learn(bench.stream, distinct, 1); });
  bench.at_most("hash ZCH insert, more new ids than slots: the worst warp's trips",
                crowded.total().longest_chain, 500);
  count_growth(bench, "hash ZCH", Module::hash);
}

void pipeline(Bench& bench) {
  pipelined_step(bench, false);
  pipelined_step(bench, true);
}

}  // namespace embsim::gates
