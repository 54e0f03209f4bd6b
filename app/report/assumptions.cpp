#include "app/report/assumptions.h"

#include <map>
#include <set>

#include "app/report/describe.h"
#include "embsim/trace_import.h"
#include "experiments/benchmarks/suite.h"
#include "experiments/shared_fields.h"
#include "runtime/sharding/plan_file.h"
#include "runtime/tables/kv/tiers.h"

namespace embsim::report {
namespace {

constexpr const char* kFromTrace = "the trace";

/// Writes the least and the most of some numbers, as "8 to 128", or only one if they are equal.
template <class Range, class Projection = std::identity>
std::string span_of(const Range& all, const Projection& number = {}) {
  const auto [least, most] = std::ranges::minmax(all, {}, number);
  const std::string first = with_commas(std::invoke(number, least));
  const std::string last = with_commas(std::invoke(number, most));
  return first == last ? first : first + " to " + last;
}

/// Writes the values that a job tries in turn, as "1, 2 or 3".
template <class Value, class Spell>
std::string each_of(const std::vector<Value>& values, const Spell& spell) {
  std::vector<std::string> words;
  std::ranges::transform(values, std::back_inserter(words), spell);
  return listed(words, "or");
}

std::string as_share(double load_factor) { return fmt::format("{:g}%", 100 * load_factor); }

template <class Counts>
bool reaches_ssd(const std::vector<Counts>& tiers) {
  return !tiers.empty() && tiers.back().tier == Tier::ssd;
}

/// Says how many tables are of each kind, as "2 tables in HBM; 1 table in host memory".
std::string counted(const std::map<std::string_view, std::int64_t>& tables) {
  if (tables.size() == 1) return std::string(tables.begin()->first);
  std::vector<std::string> parts;
  for (const auto& [kind, count] : tables)
    parts.push_back(fmt::format("{} {}", pluralize(count, "table"), kind));
  return joined(parts, "; ");
}

/// Fills the table of a job's assumptions. It has a function for each row that several jobs share.
class Assumptions {
 public:
  explicit Assumptions(const Inputs& inputs) : inputs_(inputs) {}

  Table table() const { return table_; }
  const std::vector<TableSpec>& traced_tables() const { return inputs_.trace->schema().tables; }

  /// Names the first of the options that the user gave, or else gives `otherwise`.
  std::string given_or(std::initializer_list<std::string_view> options,
                       const std::string& otherwise) const {
    for (const std::string_view option : options) {
      if (inputs_.given.has(option)) return fmt::format("`{}`", option);
    }
    return otherwise;
  }

  /// Names the first of the options that the user gave, or else the first one's default.
  std::string from(std::initializer_list<std::string_view> options) const {
    return given_or(options, fmt::format("default of `{}`", *options.begin()));
  }

  void add(const std::string& setting, const std::string& value, const std::string& source) {
    add_row(table_, {setting, value, source});
  }

  void add_batches() {
    const std::vector<std::int64_t> starts = inputs_.trace->sample_starts();
    std::vector<std::int64_t> sizes;
    for (std::size_t b = 1; b < starts.size(); ++b) sizes.push_back(starts[b] - starts[b - 1]);
    if (sizes.empty()) return;
    // The last batch has the samples that were left over.
    if (sizes.size() > 1 && sizes.back() < sizes.front()) sizes.pop_back();
    const std::int64_t usual = ImportOptions().batch_size;
    const bool is_usual = sizes.size() == 1 ? sizes.front() <= usual : sizes.front() == usual;
    add("batch size",
        fmt::format("{} over all ranks, in {}",
                    std::ranges::max(sizes) == 1 ? "1 sample" : span_of(sizes) + " samples",
                    pluralize(inputs_.trace->batches(), "batch", "batches")),
        from_trace("batch_size", is_usual));
  }

  void add_width(const std::vector<TableSpec>& tables, const std::string& source) {
    std::set<std::string_view> types;
    for (const TableSpec& table : tables) types.insert(type_name(table));
    add("row width",
        fmt::format("{} values of {}", span_of(tables, &TableSpec::dim), listed(types, "or")),
        source);
  }

  void add_width() { add_width(traced_tables(), source_of_width()); }

  std::string source_of_width() const {
    return from_trace("dim", std::ranges::all_of(traced_tables(), [](const TableSpec& table) {
                        return table.dim == ImportOptions().dim;
                      }));
  }

  /// An imported table is cached, unless the file of tables places it otherwise.
  std::string source_of_placement() const {
    if (!inputs_.made_trace) return kFromTrace;
    const auto is_cached = [](const TableSpec& table) {
      return table.placement == Placement::cached;
    };
    return std::ranges::all_of(traced_tables(), is_cached) ? "default; change with `tables`"
                                                           : given_or({"tables"}, "the input");
  }

  /// Adds the trace's batches, and its tables' heights and widths.
  void add_trace() {
    add_batches();
    const std::vector<TableSpec>& tables = traced_tables();
    const bool inferred = std::ranges::any_of(tables, &TableSpec::rows_inferred);
    add("tables",
        fmt::format("{} of {} rows", pluralize(std::ssize(tables), "table"),
                    span_of(tables, &TableSpec::rows)),
        inferred ? "inferred from the ids" : from_trace("rows", /*is_usual=*/false));
    add_width();
  }

  void add_placement(const std::vector<TableSpec>& tables, const std::string& source,
                     bool has_ssd = false) {
    std::map<std::string_view, std::int64_t> counts;
    for (const TableSpec& table : tables) ++counts[words_for(table.placement, has_ssd)];
    add("placement", counted(counts), source);
  }

  /// Adds the ranks and, if there are several, how the tables are split. `usual` is the job's
  /// default for all but virtual tables.
  void add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual,
                 const std::string& source, int ranks_per_host = 0) {
    add("ranks", ranks_in_words(ranks, ranks_per_host), source);
    if (ranks == 1) return;
    std::map<std::string_view, std::int64_t> counts;
    for (const TableSpec& table : traced_tables())
      ++counts[words_for(
          sharding.sharding.value_or(table.is_virtual() ? Sharding::row_wise : usual))];
    add("sharding", sharding.has_plan() ? "as in the plan" : counted(counts),
        from({"sharding", "plan"}));
  }

  void add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual) {
    add_ranks(ranks, sharding, usual, from_ranks(sharding));
  }

  std::string from_ranks(const ShardingOptions& sharding) const {
    return sharding.has_plan() ? from({"ranks", "plan", "sharding"}) : from({"ranks"});
  }

  /// Adds the sizes of the caches, which are given in one of two ways, or not at all.
  void add_cache_sizes(const std::vector<double>& load_factors,
                       const std::vector<std::int64_t>& cache_rows) {
    if (!cache_rows.empty()) {
      add("cache size", each_of(cache_rows, with_commas) + " rows for each TBE, on each rank",
          from({"cache_rows"}));
    } else {
      add("cache size",
          (load_factors.empty() ? as_share(ShardingPlan::kDefaultLoadFactor)
                                : each_of(load_factors, as_share)) +
              " of the cached tables' rows",
          from({"load_factor"}));
    }
  }

  void add_optimizer(std::optional<OptimizerType> given, const ShardingOptions& sharding) {
    const std::string name(name_of(optimizer_of(given, {})));
    add("optimizer", !given && sharding.has_plan() ? "as in the plan, or else " + name : name,
        from({"optimizer"}));
  }

  void add_batch_time(double step_us) {
    add("batch time", fmt::format("{:g} ms, which turns counts into rates", step_us / 1000),
        from({"step_us"}));
  }

  /// Adds what a simulated step rests on besides the tables.
  void add_simulation(const PipelineOptions& options, const PipelineResult& result) {
    using enum PipelineResult::DenseSource;
    if (options.run) {
      add("hardware",
          fmt::format("this machine's {} backend, on which each stage is timed", result.hardware),
          from({"run"}));
    } else {
      add("hardware", result.hardware, from({"hardware"}));
    }
    const bool trains = !std::ranges::all_of(result.results, &ScheduleResult::evaluates);
    add("dense time",
        fmt::format("{} us forward{}{}", micros(result.forward_us),
                    trains ? fmt::format(" and {} us backward", micros(result.backward_us)) : "",
                    result.dense_source == assumed ? ", a guess" : ""),
        result.dense_source == profile ? from({"from_profile"})
        : result.dense_source == given ? from({"dense_us", "stage_us"})
                                       : "default of `dense_us`");
    if (result.dense_source == assumed || (trains && !options.run && !result.calibration))
      add("dense model", pluralize(result.dense_parameters, "parameter"),
          from({"dense_parameters"}));
    if (!options.postprocs.empty())
      add("postprocs", joined(options.postprocs, ", then "), from({"postproc"}));
    if (options.module == Module::kv ||
        std::ranges::count(result.tables, Module::kv, &TableSpec::module) > 0)
      add("kv tables", "hold the ids of " + pluralize(options.keep_batches, "batch", "batches"),
          from({"keep_batches"}));
  }

  static std::string ranks_in_words(int ranks, int ranks_per_host) {
    return with_commas(ranks) + (ranks == 1 || ranks_per_host == 0 ? ""
                                 : ranks <= ranks_per_host
                                     ? ", on one host"
                                     : fmt::format(", with {} on each host", ranks_per_host));
  }

 private:
  /// A trace that the command has just made has its settings from the options, or their defaults.
  std::string from_trace(std::string_view option, bool is_usual) const {
    if (!inputs_.made_trace) return kFromTrace;
    return is_usual ? from({option}) : given_or({option, "preset", "tables"}, "the input");
  }

  const Inputs& inputs_;
  Table table_{"l", {"setting", "assumed", "from"}};
};

template <class T>
std::vector<T> as_list(const std::optional<T>& value) {
  return value ? std::vector{*value} : std::vector<T>();
}

/// Adds the sizes of a replay's caches, which tables share them, and how they start.
void add_caches(const ReplayOptions& options, const ReplayResult& result, Assumptions& assumed) {
  const CacheResult& first = result.results.front();
  if (first.load_factor || !options.cache_rows.empty()) {
    assumed.add_cache_sizes(options.load_factors, options.cache_rows);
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
  add_caches(options, result, assumed);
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
    assumed.add("optimizer", std::string(name_of(optimizer_of(options.optimizer, plan))),
                plan.optimizer ? assumed.from({"optimizer", "plan", "sharding"})
                               : assumed.from({"optimizer"}));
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
  assumed.add("optimizer", std::string(name_of(result.optimizer)), assumed.from({"optimizer"}));
  assumed.add("schedule", result.simulation.results.front().schedule,
              assumed.from({"schedule", "prefetch_pipeline"}));
  assumed.add_simulation(options.simulation, result.simulation);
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
  assumed.add("optimizer", std::string(name_of(options.optimizer)), assumed.from({"optimizer"}));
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
  if (std::ranges::count(result.tables, Placement::cached, &TableSpec::placement) > 0) {
    if (sharding.has_plan() && !options.load_factor && !options.cache_rows) {
      assumed.add("cache size",
                  fmt::format("as in the plan, or else {} of the rows",
                              as_share(ShardingPlan::kDefaultLoadFactor)),
                  assumed.from({"plan", "sharding"}));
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
  assumed.add_optimizer(options.optimizer, sharding);
  assumed.add_simulation(options, result);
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
