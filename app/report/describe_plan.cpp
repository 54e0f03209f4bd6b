#include <absl/strings/str_split.h>

#include <map>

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
  return trial.summary + (trial.name == "one_tbe_per_table" ? ", one TBE per table" : "");
}

Paragraph answer_of(const PlanResult& result) {
  const ScheduleResult& step = result.simulation.results.front();
  std::map<std::string_view, std::int64_t> shardings;
  std::map<std::string_view, std::int64_t> placements;
  for (const TablePlan& table : result.tables) {
    ++shardings[words_for(table.sharding)];
    ++placements[words_for(table.placement, table.store && uses_ssd(*table.store))];
  }
  const auto in_words = [](const auto& counts) {
    std::vector<std::string> parts;
    for (const auto& [kind, count] : counts)
      parts.push_back(fmt::format(
          "{} {}", parts.empty() ? pluralize(count, "table") : with_commas(count), kind));
    return listed(parts);
  };
  std::string text = fmt::format(
      "The best plan found takes {} microseconds (us) a step, as simulated on {} of {}. A real "
      "step probably takes {} us. The plan {}keeps {}.",
      micros(result.step_us), pluralize(result.ranks, "rank"), result.simulation.hardware,
      micros(step.range->low_us, step.range->high_us),
      result.ranks > 1 ? fmt::format("shards {}. It ", in_words(shardings)) : "",
      in_words(placements));
  const auto today = std::ranges::find(result.trials, "baseline", &PlanTrial::name);
  if (today != result.trials.end())
    text += fmt::format(" Today's plan takes {} us.", micros(today->step_us));
  return {text};
}

/// Spells out the short names of the shardings that the plans which were tried have.
std::string sharding_legend(const PlanResult& result) {
  std::vector<std::string> parts;
  for (std::size_t s = 0; s < kNames<Sharding>.size(); ++s) {
    const auto uses_it = [&](const PlanTrial& trial) {
      const std::vector<std::string> words = absl::StrSplit(trial.summary, absl::ByAnyChar(" ,;"));
      return std::ranges::count(words, kNames<Sharding>[s]) > 0;
    };
    if (std::ranges::any_of(result.trials, uses_it))
      parts.push_back(
          fmt::format("{} is {}", kNames<Sharding>[s], words_for(static_cast<Sharding>(s))));
  }
  return parts.empty() ? "" : fmt::format(" Among shardings, {}.", listed(parts));
}

Paragraph memory_of(const PlanResult& result) {
  std::string text = fmt::format("On the fullest rank, the tables take {} of HBM, out of {}",
                                 bytes(result.bytes), bytes(result.budget));
  if (result.dram_bytes > 0)
    text += fmt::format(". They take {} of a host's DRAM", bytes(result.dram_bytes));
  if (result.ssd_bytes > 0)
    text += fmt::format(". On a host's SSDs they take {}", bytes(result.ssd_bytes));
  return {text + (result.one_tbe_per_table ? ". Give each table a TBE of its own." : ".")};
}

Table placement_of(const PlanResult& result) {
  const bool has_stores = std::ranges::any_of(result.tables, has_store);
  const bool has_factors = !has_stores || std::ranges::any_of(result.tables, has_load_factor);
  Table tables{"llllr", {"table", "sharding", "ranks", "placement"}};
  if (has_factors) tables.header.emplace_back("load factor");
  tables.header.emplace_back("HBM");
  if (has_stores) extend(tables.header, {"cached weights", "store", "DRAM above SSD"});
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
                "Cached weights is TorchRec's max_l1_cache_size, for each rank. HBM is summed over "
                "all ranks, and includes the cache's optimizer state and bookkeeping.{}",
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
          fmt::format("{} ({})", stage.stage, percent(stage.exposed_us / result.step_us, 0)));
  }
  return {fmt::format(
      "The step's time goes to {}. Of the stages that a plan can change, {} costs most.",
      listed(shares), result.bound)};
}

}  // namespace

Document describe(const PlanResult& result) {
  std::vector<const PlanTrial*> ranked;
  for (const PlanTrial& trial : result.trials) ranked.push_back(&trial);
  std::ranges::stable_sort(
      ranked, {}, [](const PlanTrial* trial) { return std::pair(!trial->fits, trial->step_us); });
  Table trials{"lr", {"tables of each kind", "step (us)", "change", "HBM per rank"}};
  const auto link_bytes = [](const PlanTrial& trial) { return trial.replay.link_bytes(); };
  const bool uses_link = std::ranges::any_of(result.trials, link_bytes);
  if (uses_link) trials.header.emplace_back("host traffic per batch");
  BarChart chart{.title = "The simulated step of each plan", .x_label = "microseconds"};
  for (const PlanTrial* trial : ranked) {
    add_row(trials, {title_of(*trial), micros(trial->step_us),
                     trial == &result.trials[result.chosen]
                         ? "chosen"
                         : signed_percent(trial->step_us / result.step_us - 1),
                     bytes(trial->bytes) + (trial->fits ? "" : " (too much)")});
    if (uses_link) trials.rows.back().push_back(bytes_per(link_bytes(*trial), result.batches));
    chart.bars.push_back({title_of(*trial), trial->step_us, micros(trial->step_us) + " us"});
  }
  Document document{answer_of(result)};
  if (result.simulation.calibration) add_calibration(*result.simulation.calibration, document);
  document.emplace_back(placement_of(result));
  explain_key_value_caches(result, document);
  document.insert(document.end(), {memory_of(result), bound_of(result)});
  add_paragraph(document, "These plans were simulated in full.{}", sharding_legend(result));
  document.insert(document.end(), {trials, chart});
  add_tier_use("this plan", result.simulation.results.front(), document);
  add_uncertainty("this plan", *result.simulation.results.front().range, document);
  add_notes(result.notes, document);
  add_paragraph(document, "This Python gives the plan to TorchRec:");
  document.emplace_back(Code{result.fused_params});
  return document;
}

}  // namespace embsim::report
