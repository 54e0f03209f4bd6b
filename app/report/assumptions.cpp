#include "app/report/assumptions.h"

#include <set>

#include "app/report/assumption_table.h"
#include "experiments/benchmarks/suite.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim::report {
namespace {

template <class Counts>
bool reaches_ssd(const std::vector<Counts>& tiers) {
  return !tiers.empty() && tiers.back().tier == Tier::ssd;
}

/// Adds what a simulated step rests on besides the tables.
void add_simulation(const PipelineOptions& options, const PipelineResult& result,
                    Assumptions& assumed) {
  using Source = PipelineResult::DenseSource;
  if (options.run) {
    assumed.add(
        "hardware",
        fmt::format("this machine's {} backend, on which each stage is timed", result.hardware),
        assumed.from({"run"}));
  } else {
    assumed.add("hardware", result.hardware, assumed.from({"hardware"}));
  }
  const bool trains = !std::ranges::all_of(result.results, &ScheduleResult::evaluates);
  assumed.add(
      "dense time",
      fmt::format("{} us forward{}{}", micros(result.forward_us),
                  trains ? fmt::format(" and {} us backward", micros(result.backward_us)) : "",
                  result.dense_source == Source::assumed ? ", a guess" : ""),
      result.dense_source == Source::profile ? assumed.from({"from_profile"})
      : result.dense_source == Source::given ? assumed.from({"dense_us", "stage_us"})
                                             : "default of `dense_us`");
  if (result.dense_source == Source::assumed || (trains && !options.run && !result.calibration))
    assumed.add("dense model", pluralize(result.dense_parameters, "parameter"),
                assumed.from({"dense_parameters"}));
  if (!options.postprocs.empty())
    assumed.add("postprocs", joined(options.postprocs, ", then "), assumed.from({"postproc"}));
  if (options.module == Module::kv ||
      std::ranges::count(result.tables, Module::kv, &TableSpec::module) > 0)
    assumed.add("kv tables",
                "hold the ids of " + pluralize(options.keep_batches, "batch", "batches"),
                assumed.from({"keep_batches"}));
}

template <class T>
std::vector<T> as_list(const std::optional<T>& value) {
  return value ? std::vector{*value} : std::vector<T>();
}

/// Adds the sizes of a replay's caches, which tables share them, and how they start.
void add_caches(const ReplayOptions& options, const ShardingPlan& plan, const ReplayResult& result,
                Assumptions& assumed) {
  const CacheResult& first = result.results.front();
  if (first.load_factor || !options.cache_rows.empty()) {
    assumed.add_cache_sizes(options.load_factors, options.cache_rows);
    const auto is_capped = [](const ShardedTable& own) {
      return own.max_l1_cache_size.has_value();
    };
    if (options.cache_rows.empty() && std::ranges::any_of(plan.tables, is_capped))
      assumed.add("cache limit", "no cache is larger than its table's max_l1_cache_size",
                  assumed.from({"plan", "sharding"}));
  } else {
    assumed.add("cache size", pluralize(first.cache_rows, "row") + " over all tables and ranks",
                assumed.from({"plan", "sharding"}));
  }
  if (assumed.traced_tables().size() > 1 || result.caches > 1 || !options.dram_rows.empty())
    assumed.add("caches", with_commas(result.caches) + "; tables fused in one TBE share a cache",
                assumed.given_or({"one_tbe_per_table", "plan"}, "as in TorchRec"));
  assumed.add("warm-up",
              result.warmup == 0
                  ? "none: the caches start empty"
                  : pluralize(result.warmup, "batch", "batches") + ", left out of the counts",
              assumed.from({"warmup"}));
}

/// Says what placed a simulation's tables. Without a plan, three options can move a trace's tables.
std::string source_of_placement(const PipelineOptions& options, const PipelineResult& result,
                                const Assumptions& assumed) {
  if (options.sharding.has_plan()) return assumed.from({"plan", "sharding"});
  if (std::ranges::equal(result.tables, assumed.traced_tables(), {}, &TableSpec::placement,
                         &TableSpec::placement))
    return assumed.source_of_placement();
  if (options.sharding.sharding == Sharding::data_parallel) return assumed.from({"sharding"});
  return assumed.from({options.module == Module::kv ? "module" : "from_profile"});
}

}  // namespace

Table assumptions_of(const Inputs& inputs) {
  Assumptions assumed(inputs);
  assumed.add_trace();
  assumed.add_placement(assumed.traced_tables(), assumed.source_of_placement());
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const GenerateOptions& options) {
  Assumptions assumed(inputs);
  const std::vector<TableSpec>& tables = assumed.traced_tables();
  assumed.add_batches();
  assumed.add("tables", with_commas(std::ssize(tables)), assumed.from({"tables", "preset"}));
  assumed.add("table height", span_of(tables, &TableSpec::rows) + " rows",
              assumed.from({"rows", "preset"}));
  assumed.add_width();
  assumed.add_placement(tables, "the generator");
  if (options.preset.empty() && options.vbe_ranks == 0)
    assumed.add(
        "bag size",
        pluralize(inputs.trace->lookups() / inputs.trace->samples() / std::ssize(tables), "id"),
        assumed.from({"pooling"}));
  if (options.preset.starts_with("meta")) {
    assumed.add("ids", "reused as in " + options.preset, assumed.from({"preset"}));
  } else {
    assumed.add("ids",
                options.zipf == 0 ? "uniform: none is more popular than another"
                                  : fmt::format("Zipf, with the exponent {:g}", options.zipf),
                assumed.from({"zipf"}));
  }
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const ReplayOptions& options,
                     const ReplayResult& result) {
  Assumptions assumed(inputs);
  const ShardingOptions& sharding = options.sharding;
  const std::vector<TierCounts>& tiers = result.results.front().tiers;
  assumed.add_trace();
  std::vector<TableSpec> tables = assumed.traced_tables();
  read_modules(sharding, tables);
  const ShardingPlan plan = make_sharding_plan(tables, sharding, options.prefetch_depth > 0);
  std::ranges::transform(plan.tables, tables.begin(), &ShardedTable::spec);
  assumed.add_placement(
      tables,
      sharding.has_plan() ? assumed.from({"plan", "sharding"}) : assumed.source_of_placement(),
      reaches_ssd(tiers));
  assumed.add_ranks(result.ranks, sharding, Sharding::table_wise);
  if (result.caches == 0) return assumed.table();
  add_caches(options, plan, result, assumed);
  if (options.prefetch_depth > 0)
    assumed.add("prefetch", pluralize(options.prefetch_depth, "batch", "batches") + " ahead",
                assumed.from({"prefetch_depth"}));
  if (!options.dram_rows.empty())
    assumed.add("DRAM",
                each_of(options.dram_rows, with_commas) + " rows for each TBE, on each rank",
                assumed.from({"dram_rows"}));
  if (!options.dram_bytes.empty())
    assumed.add("DRAM", each_of(options.dram_bytes, bytes) + " for each rank",
                assumed.from({"dram"}));
  if (options.explain || !tiers.empty())
    assumed.add_optimizer(optimizer_of(options.optimizer, plan), plan.optimizer.has_value());
  if (reaches_ssd(tiers)) assumed.add_batch_time(result.step_us);
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const CurveOptions& options, const CurveResult& result) {
  Assumptions assumed(inputs);
  assumed.add_trace();
  assumed.add("placement", "each table, or block of its rows, has an LRU cache", "always");
  assumed.add_ranks(result.ranks, options.sharding, Sharding::table_wise);
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const PlanOptions& options, const PlanResult& result) {
  Assumptions assumed(inputs);
  assumed.add_trace();
  assumed.add("ranks", Assumptions::ranks_in_words(result.ranks, result.ranks_per_host),
              assumed.from({"ranks", "plan", "from_profile"}));
  assumed.add("memory", bytes(result.budget) + " of each rank's HBM for the tables",
              assumed.from({"budget"}));
  assumed.add_optimizer(result.optimizer);
  assumed.add("schedule", result.simulation.results.front().schedule,
              assumed.from({"schedule", "prefetch_pipeline"}));
  add_simulation(options.simulation, result.simulation, assumed);
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const ZchOptions& options, const ZchResult& result) {
  Assumptions assumed(inputs);
  assumed.add_batches();
  assumed.add_width();
  assumed.add("table size",
              options.slots.empty()
                  ? each_of(options.budgets, bytes) + " on each rank, for all tables"
                  : each_of(options.slots, with_commas) + " slots for each table, over all ranks",
              assumed.from({"slots", "budget"}));
  assumed.add_ranks(result.ranks, options.sharding, Sharding::row_wise);
  assumed.add_optimizer(options.optimizer);
  if (std::ranges::count(options.modules, "kv") > 0)
    assumed.add("kv evicts",
                options.kv.rule == EvictionRule::oldest ? "the least recently used ids"
                : options.kv.rule == EvictionRule::none
                    ? "nothing"
                    : fmt::format("by the rule {}", name_of(options.kv.rule)),
                assumed.from({"kv_eviction"}));
  if (options.dram_rows) {
    assumed.add("DRAM", pluralize(*options.dram_rows, "row") + " for each table, over all ranks",
                assumed.from({"dram_rows"}));
    assumed.add("cache size",
                options.cache_rows
                    ? pluralize(*options.cache_rows, "row") + " for each table, over all ranks"
                    : as_share(ShardingPlan::kDefaultLoadFactor) + " of the rows in DRAM",
                assumed.from({"cache_rows"}));
    assumed.add_batch_time(result.step_us);
  }
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const PipelineOptions& options,
                     const PipelineResult& result) {
  Assumptions assumed(inputs);
  const ShardingOptions& sharding = options.sharding;
  assumed.add_trace();
  assumed.add_placement(result.tables, source_of_placement(options, result, assumed),
                        reaches_ssd(result.results.front().tiers));
  if (options.module)
    assumed.add("module", std::string(name_of(*options.module)), assumed.from({"module"}));
  const bool is_dense = options.module.value_or(Module::dense) == Module::dense;
  assumed.add_ranks(result.ranks, sharding, is_dense ? Sharding::table_wise : Sharding::row_wise,
                    result.calibration && !sharding.has_plan()
                        ? assumed.from({"ranks", "from_profile"})
                        : assumed.from_ranks(sharding),
                    result.ranks_per_host);
  if (result.cache_rows > 0) {
    if (sharding.has_plan() && !options.cache_rows) {
      assumed.add("cache size",
                  fmt::format("about {} over all tables and ranks",
                              pluralize(static_cast<std::int64_t>(result.cache_rows), "row")),
                  assumed.given_or({"load_factor"}, assumed.from({"plan", "sharding"})));
    } else {
      assumed.add_cache_sizes(as_list(options.load_factor), as_list(options.cache_rows));
    }
  }
  if (options.dram_rows || options.l2_cache_size)
    assumed.add("DRAM",
                (options.dram_rows ? pluralize(*options.dram_rows, "row")
                                   : fmt::format("{:g} GiB", options.l2_cache_size.value_or(0))) +
                    " for each TBE, on each rank",
                assumed.from({"dram_rows", "l2_cache_size"}));
  assumed.add_optimizer(result.optimizer, result.plan_names_optimizer);
  add_simulation(options, result, assumed);
  assumed.add(
      "steps",
      with_commas(result.steps) + (options.run ? ""
                                               : ", on the ids of the last " +
                                                     pluralize(result.batches, "batch", "batches")),
      assumed.from({"steps"}));
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const ProfileOptions& /*options*/,
                     const ProfileResult& result) {
  Assumptions assumed(inputs);
  assumed.add("ranks", with_commas(std::ssize(result.ranks)), "the files");
  assumed.add("steps", with_commas(result.steps), "the profiler's step marks");
  if (result.scales.empty()) assumed.add("kernel times", "as recorded", assumed.from({"scale"}));
  for (const auto& scale : result.scales)
    assumed.add("kernel times",
                fmt::format("multiplied by {} for the {} matching {}", scale.factor,
                            pluralize(scale.kernels, "kernel"), in_quotes(scale.pattern)),
                assumed.from({"scale"}));
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const TrainOptions& options, const TrainResult& result) {
  Assumptions assumed(inputs);
  std::vector<TableSpec> tables;
  for (const TrainResult::Table& table : result.tables) tables.push_back(table.spec);
  assumed.add("batch size", pluralize(result.batch_size, "sample") + " over all ranks",
              assumed.given_or({"batch_size"},
                               inputs.made_trace ? assumed.from({"batch_size"}) : kFromTrace));
  const bool as_traced = tables.front().dim == assumed.traced_tables().front().dim;
  assumed.add_width(tables,
                    assumed.given_or({"dim"}, as_traced ? assumed.source_of_width() : "`model`"));
  assumed.add_placement(tables,
                        assumed.given_or({"load_factor", "plan", "store", "dram_rows", "model"},
                                         "default; `load_factor` adds a cache"),
                        reaches_ssd(result.tiers));
  if (result.cache_rows > 0)
    assumed.add("cache size", pluralize(result.cache_rows, "row") + " over all tables and ranks",
                assumed.from({"load_factor", "plan", "model"}));
  if (options.tables.dram_rows)
    assumed.add("DRAM", pluralize(*options.tables.dram_rows, "row") + " for each shard of a table",
                assumed.from({"dram_rows"}));
  assumed.add("ranks", with_commas(result.ranks), result.ranks > 1 ? "mpirun" : "one process");
  assumed.add("backend", options.backend, assumed.from({"backend"}));
  assumed.add("schedule", result.schedule, assumed.from({"schedule"}));
  assumed.add("optimizer", std::string(name_of(result.optimizer)),
              assumed.from({"optimizer", "plan"}));
  assumed.add("learning rate", fmt::format("{:.3g}", result.learning_rate),
              assumed.from({"learning_rate"}));
  assumed.add("labels", result.teacher ? "made up by a seeded teacher model" : "as recorded",
              assumed.given_or({"teacher"}, result.teacher ? "the trace has none" : kFromTrace));
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const InferOptions& /*options*/,
                     const InferResult& result) {
  Assumptions assumed(inputs);
  const std::optional<RowFormat>& format = result.format;
  assumed.add_batches();
  assumed.add("served",
              fmt::format("batches {} to {}", with_commas(result.first_batch),
                          with_commas(result.first_batch + result.batches - 1)),
              assumed.from({"batches", "first_batch", "holdout"}));
  assumed.add("row format",
              !format ? "as saved"
              : format->bits == 16
                  ? "fp16"
                  : fmt::format("int{}, in the {} layout", format->bits, name_of(format->layout)),
              assumed.from({"bits"}));
  assumed.add(
      "shards", with_commas(result.shards),
      result.shards > 1 ? assumed.given_or({"shards"}, "mpirun") : assumed.from({"shards"}));
  assumed.add("backend", result.backend, assumed.from({"backend"}));
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const CheckOptions& options, const CheckResult& result) {
  Assumptions assumed(inputs);
  if (inputs.trace != nullptr) assumed.add_trace();
  if (std::ranges::count(result.checks, "shapes", &Check::source) > 0)
    assumed.add("shapes", "random edge cases, such as empty bags and odd widths",
                assumed.given_or({"shapes"}, "no trace or case given"));
  std::set<std::string> backends;
  for (const Check& check : result.checks) backends.insert(check.backend);
  assumed.add("checked", listed(backends), assumed.from({"backend"}));
  assumed.add("seed", std::to_string(options.stream.seed), assumed.from({"seed"}));
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const BenchOptions& options, const BenchResult& result) {
  Assumptions assumed(inputs);
  if (inputs.trace != nullptr) {
    assumed.add_trace();
  } else {
    const WorkloadShape shape = options.shape.empty() ? WorkloadShape() : read_shape(options.shape);
    assumed.add("batch size",
                fmt::format("{}, with {} in a bag", pluralize(shape.batch_size, "sample"),
                            pluralize(shape.bag, "id")),
                assumed.from({"shape"}));
    assumed.add(
        "tables",
        fmt::format("{} of {}{}", pluralize(shape.tables, "table"), pluralize(shape.rows, "row"),
                    options.shape.empty() ? ", unless a benchmark has its own"
                                          : fmt::format(", {} wide", shape.dim)),
        assumed.from({"shape"}));
  }
  const std::string cpu = result.fact("cpu");
  assumed.add("CPU",
              fmt::format("{} ({})", cpu.empty() ? "unknown" : cpu, result.fact("instruction_set")),
              "this machine");
  assumed.add("threads", with_commas(result.threads), assumed.from({"threads"}));
  if (const std::string gpu = result.fact("gpu"); !gpu.empty())
    assumed.add("GPU", gpu, "this machine");
  for (const auto& [name, what] :
       {std::pair(kMemoryLimit, "reads of memory"), {kGpuMemoryLimit, "copies on the GPU"}}) {
    if (!result.limits.contains(name)) continue;
    assumed.add("limit",
                fmt::format("{:.1f} GB/s in {}", quantile(result.limits.at(name), 0.5) / 1e9, what),
                "measured in this run");
  }
  return assumed.table();
}

Table assumptions_of(const Inputs& inputs, const CompareOptions& options,
                     const BenchComparison& result) {
  Assumptions assumed(inputs);
  assumed.add(
      "compared",
      result.interleaved ? "two builds, timed in turns" : "two runs, made at different times",
      "the files");
  assumed.add("threshold", fmt::format("changes up to {:.3g}% pass", 100 * options.threshold),
              assumed.from({"threshold"}));
  if (options.noise)
    assumed.add("noise", fmt::format("up to {:.3g}% of a single time", 100 * *options.noise),
                assumed.from({"noise"}));
  return assumed.table();
}

}  // namespace embsim::report
