#include "app/report/assumption_table.h"

#include <map>
#include <set>

#include "embsim/trace_import.h"
#include "runtime/sharding/sharding_plan.h"

namespace embsim::report {
namespace {

/// Says how many tables are of each kind, as "2 tables in HBM; 1 table in host memory".
std::string counted(const std::map<std::string_view, std::int64_t>& tables) {
  if (tables.size() == 1) return std::string(tables.begin()->first);
  std::vector<std::string> parts;
  for (const auto& [kind, count] : tables)
    parts.push_back(fmt::format("{} {}", pluralize(count, "table"), kind));
  return joined(parts, "; ");
}

}  // namespace

std::string as_share(double load_factor) { return fmt::format("{:g}%", 100 * load_factor); }

std::string Assumptions::given_or(std::initializer_list<std::string_view> options,
                                  const std::string& otherwise) const {
  for (const std::string_view option : options) {
    if (inputs_.given.has(option)) return fmt::format("`{}`", option);
  }
  return otherwise;
}

std::string Assumptions::from(std::initializer_list<std::string_view> options) const {
  return given_or(options, fmt::format("default of `{}`", *options.begin()));
}

void Assumptions::add(const std::string& setting, const std::string& value,
                      const std::string& source) {
  add_row(table_, {setting, value, source});
}

void Assumptions::add_batches() {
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

void Assumptions::add_width(const std::vector<TableSpec>& tables, const std::string& source) {
  std::set<std::string_view> types;
  for (const TableSpec& table : tables) types.insert(type_name(table));
  add("row width",
      fmt::format("{} values of {}", span_of(tables, &TableSpec::dim), listed(types, "or")),
      source);
}

std::string Assumptions::source_of_width() const {
  return from_trace("dim", std::ranges::all_of(traced_tables(), [](const TableSpec& table) {
                      return table.dim == ImportOptions().dim;
                    }));
}

std::string Assumptions::source_of_placement() const {
  if (!inputs_.made_trace) return kFromTrace;
  const auto is_cached = [](const TableSpec& table) {
    return table.placement == Placement::cached;
  };
  return std::ranges::all_of(traced_tables(), is_cached) ? "default; change with `tables`"
                                                         : given_or({"tables"}, "the input");
}

void Assumptions::add_trace() {
  add_batches();
  const std::vector<TableSpec>& tables = traced_tables();
  const bool inferred = std::ranges::any_of(tables, &TableSpec::rows_inferred);
  add("tables",
      fmt::format("{} of {} rows", pluralize(std::ssize(tables), "table"),
                  span_of(tables, &TableSpec::rows)),
      inferred ? "inferred from the ids" : from_trace("rows", /*is_usual=*/false));
  add_width();
}

void Assumptions::add_placement(const std::vector<TableSpec>& tables, const std::string& source,
                                bool has_ssd) {
  std::map<std::string_view, std::int64_t> counts;
  for (const TableSpec& table : tables) ++counts[words_for(table.placement, has_ssd)];
  add("placement", counted(counts), source);
}

void Assumptions::add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual,
                            const std::string& source, int ranks_per_host) {
  add("ranks", ranks_in_words(ranks, ranks_per_host), source);
  if (ranks == 1) return;
  std::map<std::string_view, std::int64_t> counts;
  for (const TableSpec& table : traced_tables())
    ++counts[words_for(
        sharding.sharding.value_or(table.is_virtual() ? Sharding::row_wise : usual))];
  add("sharding", sharding.has_plan() ? "as in the plan" : counted(counts),
      from({"sharding", "plan"}));
}

void Assumptions::add_ranks(int ranks, const ShardingOptions& sharding, Sharding usual) {
  add_ranks(ranks, sharding, usual, from_ranks(sharding));
}

std::string Assumptions::from_ranks(const ShardingOptions& sharding) const {
  return sharding.has_plan() ? from({"ranks", "plan", "sharding"}) : from({"ranks"});
}

void Assumptions::add_cache_sizes(const std::vector<double>& load_factors,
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

void Assumptions::add_optimizer(OptimizerType type, bool plan_names_one) {
  add("optimizer", std::string(name_of(type)),
      plan_names_one ? from({"optimizer", "plan", "sharding"}) : from({"optimizer"}));
}

void Assumptions::add_batch_time(double step_us) {
  add("batch time", fmt::format("{:g} ms, which turns counts into rates", step_us / 1000),
      from({"step_us"}));
}

std::string Assumptions::ranks_in_words(int ranks, int ranks_per_host) {
  return with_commas(ranks) + (ranks == 1 || ranks_per_host == 0 ? ""
                               : ranks <= ranks_per_host
                                   ? ", on one host"
                                   : fmt::format(", with {} on each host", ranks_per_host));
}

std::string Assumptions::from_trace(std::string_view option, bool is_usual) const {
  if (!inputs_.made_trace) return kFromTrace;
  return is_usual ? from({option}) : given_or({option, "preset", "tables"}, "the input");
}

}  // namespace embsim::report
