#include "app/report/describe.h"
#include "app/report/describe_profile.h"

namespace embsim::report {
namespace {

bool has_store(const TablePlan& table) { return table.store.has_value(); }

bool has_load_factor(const TablePlan& table) {
  return table.placement == Placement::cached && !table.max_l1_cache_size;
}

/// A run of ranks is shown by its ends, and a long list by its length.
std::string ranks_of(const TablePlan& table) {
  const std::vector<int>& ranks = table.ranks;
  const auto has_gap = [](int rank, int next) { return next != rank + 1; };
  if (ranks.size() > 2 && std::ranges::adjacent_find(ranks, has_gap) == ranks.end())
    return fmt::format("{} to {}", ranks.front(), ranks.back());
  return ranks.size() > 8 ? pluralize(std::ssize(ranks), "rank") : joined(ranks);
}

std::string title_of(const PlanTrial& trial) {
  if (trial.name == "baseline") return "today's: " + trial.summary;
  if (trial.replay.load_factor)
    return fmt::format("{} at {}", trial.summary, *trial.replay.load_factor);
  return trial.summary + (trial.name == "one_tbe_per_table" ? ", a TBE each" : "");
}

Paragraph headline_of(const PlanResult& result) {
  const PipelineResult& simulation = result.simulation;
  const ScheduleResult& step = simulation.results.front();
  const std::string hosts = result.ranks > result.ranks_per_host
                                ? fmt::format(" with {} to a host", result.ranks_per_host)
                                : "";
  return {fmt::format(
      "The best plan found has a simulated step of {} us, on {} of {}{} and under the schedule {}. "
      "A real step is likely to take {} us. {}",
      micros(result.step_us), pluralize(result.ranks, "rank"), simulation.hardware, hosts,
      step.schedule, micros(step.range->low_us, step.range->high_us), dense_model_of(simulation))};
}

Paragraph memory_of(const PlanResult& result) {
  std::string text = fmt::format("The tables take at most {} of the {} that a rank has for them",
                                 bytes(result.bytes), bytes(result.budget));
  if (result.dram_bytes > 0)
    text += fmt::format(", and {} of a host's DRAM", bytes(result.dram_bytes));
  if (result.ssd_bytes > 0)
    text += fmt::format(". They take {} of a host's SSDs", bytes(result.ssd_bytes));
  return {text + (result.one_tbe_per_table ? ". Give each table a TBE of its own." : ".")};
}

Table placement_of(const PlanResult& result) {
  const bool has_stores = std::ranges::any_of(result.tables, has_store);
  const bool has_factors = !has_stores || std::ranges::any_of(result.tables, has_load_factor);
  Table tables{"llllr", {"table", "sharding", "ranks", "placement"}};
  if (has_factors) tables.header.emplace_back("load factor");
  tables.header.emplace_back("HBM");
  if (has_stores) extend(tables.header, {"its weights", "store", "DRAM above SSD"});
  for (const TablePlan& table : result.tables) {
    const auto unless_shared = [&](const std::string& size) {
      return table.shares_with && table.bytes == 0 ? "with " + *table.shares_with : size;
    };
    auto& row = add_row(tables, {table.name, table.sharding, ranks_of(table), table.placement});
    if (has_factors)
      row.push_back(has_load_factor(table) ? fmt::format("{}", table.cache_load_factor) : "-");
    row.push_back(unless_shared(bytes(table.bytes)));
    if (!has_stores) continue;
    const auto& cache = table.max_l1_cache_size;
    const auto& dram = table.l2_cache_size;
    extend(row, {cache ? unless_shared(fmt::format("{} MiB", *cache)) : "-",
                 table.store ? name_of(*table.store) : "-",
                 dram ? unless_shared(fmt::format("{:.4g} GiB", *dram)) : "-"});
  }
  return tables;
}

void explain_key_value_caches(const PlanResult& result, Document& document) {
  if (std::ranges::none_of(result.tables, has_store)) return;
  const bool shares = std::ranges::any_of(
      result.tables, [](const TablePlan& table) { return table.shares_with.has_value(); });
  add_paragraph(document,
                "TorchRec sizes a key-value cache by its weights on each rank (max_l1_cache_size). "
                "HBM is that of all ranks, and adds each line's optimizer state and bookkeeping.{}",
                shares ? " Tables that share a TBE have one cache and one DRAM, which are shown "
                         "with the first of them."
                       : "");
}

Paragraph bound_of(const PlanResult& result) {
  std::vector<StageTime> stages = result.simulation.results.front().stages;
  std::ranges::stable_sort(stages, std::greater(), &StageTime::exposed_us);
  std::vector<std::string> shares;
  for (const StageTime& stage : stages) {
    if (stage.exposed_us >= 0.03 * result.step_us || stage.stage == result.bound)
      shares.push_back(
          fmt::format("{} {}", stage.stage, percent(stage.exposed_us / result.step_us, 0)));
  }
  return {fmt::format(
      "Apart from the dense model, the step is bound most by {}. The critical path is {}.",
      result.bound, joined(shares))};
}

}  // namespace

Document describe(const PlanResult& result) {
  std::vector<const PlanTrial*> ranked;
  for (const PlanTrial& trial : result.trials) ranked.push_back(&trial);
  std::ranges::stable_sort(
      ranked, {}, [](const PlanTrial* trial) { return std::pair(!trial->fits, trial->step_us); });
  Table trials{"lr", {"simulated plan: tables of each kind", "step, us", "change", "HBM a rank"}};
  const auto link_bytes = [](const PlanTrial& trial) { return trial.replay.link_bytes(); };
  const bool uses_link = std::ranges::any_of(result.trials, link_bytes);
  if (uses_link) trials.header.emplace_back("host link a batch");
  BarChart chart{"The simulated step of each plan"};
  for (const PlanTrial* trial : ranked) {
    add_row(trials, {title_of(*trial), micros(trial->step_us),
                     trial == &result.trials[result.chosen]
                         ? "chosen"
                         : signed_percent(trial->step_us / result.step_us - 1),
                     bytes(trial->bytes) + (trial->fits ? "" : " (too much)")});
    if (uses_link) trials.rows.back().push_back(bytes_per(link_bytes(*trial), result.batches));
    chart.bars.push_back({title_of(*trial), trial->step_us, micros(trial->step_us) + " us"});
  }
  Document document{headline_of(result)};
  if (result.simulation.calibration) add_calibration(*result.simulation.calibration, document);
  document.emplace_back(placement_of(result));
  explain_key_value_caches(result, document);
  document.insert(document.end(), {memory_of(result), bound_of(result), trials, chart});
  add_tier_use("this plan", result.simulation.results.front(), document);
  add_assumptions("this plan", *result.simulation.results.front().range, document);
  add_notes(result.notes, document);
  document.emplace_back(Code{result.fused_params});
  return document;
}

}  // namespace embsim::report
