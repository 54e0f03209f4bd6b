#include <cmath>

#include <nlohmann/json.hpp>
#include "app/report/views.h"
#include "core/base/fields.h"
#include "core/base/text.h"

// Programs rely on these columns: add to them, but do not rename or remove one.

namespace embsim::report {
namespace {

using Cells = std::vector<std::string>;

/// A field as a cell. Only a table's name is a user's text, and needs quoting.
std::string cell_of(const Field& field) {
  const Json& value = field.value.json();
  if (field.name == "table" && value.is_string()) return text_cell(value);
  if (!value.is_number_float()) return value.is_null() ? "" : field.value.spelling();
  return std::isnan(value.get<double>()) ? "" : fmt::format("{}", value.get<double>());
}

std::string header_of(const Fields& row) { return joined(names_of(row), ",") + "\n"; }

std::string line_of(const Fields& row) {
  Cells cells;
  for (const Field& field : row) cells.push_back(cell_of(field));
  return csv_line(cells);
}

/// Which part of a result a row counts.
struct Scope {
  std::string kind{};
  std::optional<std::string> table{};
  std::optional<std::size_t> rank{};
  std::optional<std::int64_t> first_batch{};
  std::optional<std::int64_t> batches{};
};

/// The columns for a model's quality, which are empty without one.
Fields quality_columns(const std::optional<Quality>& quality) {
  const Quality figures = quality.value_or(Quality{.log_loss = std::nan("")});
  return {{"auc", figures.auc, ""},
          {"normalized_entropy", figures.normalized_entropy, ""},
          {"log_loss", figures.log_loss, ""}};
}

/// The columns for the tiers below HBM, which are empty for a tier that is absent.
Fields tier_columns(const std::vector<TierCounts>& tiers) {
  const auto count = [&](Tier tier, std::int64_t TierCounts::*member) {
    const auto found = std::ranges::find(tiers, tier, &TierCounts::tier);
    return found == tiers.end() ? std::nullopt : std::optional((*found).*member);
  };
  return {{"dram_lookups", count(Tier::dram, &TierCounts::lookups), ""},
          {"dram_hits", count(Tier::dram, &TierCounts::hits), ""},
          {"dram_rows_read", count(Tier::dram, &TierCounts::rows_read), ""},
          {"dram_rows_written", count(Tier::dram, &TierCounts::rows_written), ""},
          {"ssd_lookups", count(Tier::ssd, &TierCounts::lookups), ""},
          {"ssd_hits", count(Tier::ssd, &TierCounts::hits), ""},
          {"ssd_rows_written", count(Tier::ssd, &TierCounts::rows_written), ""},
          {"ssd_bytes_written", count(Tier::ssd, &TierCounts::bytes_written), ""}};
}

/// Each result in all, and by table, rank and run of batches. `labels` tell the results apart.
template <class Counts, class Result, class Labels>
std::string by_scope(const std::vector<Result>& results, Labels labels) {
  const bool has_tiers =
      std::ranges::any_of(results, [](const Result& result) { return !result.tiers.empty(); });
  const auto row = [&](const Result& result, const Scope& scope, const Counts& counts) {
    const bool is_total = scope.kind == "total";
    Fields of_total;
    if constexpr (requires { result.holdout; })
      of_total = quality_columns(is_total ? result.holdout : std::nullopt);
    if (has_tiers)
      of_total = of_total + tier_columns(is_total ? result.tiers : std::vector<TierCounts>());
    return labels(result) +
           Fields{{"table", scope.table, ""},
                  {"rank", scope.rank, ""},
                  {"first_batch", scope.first_batch, ""},
                  {"batches", scope.batches, ""},
                  {"scope", scope.kind, ""}} +
           without(fields_of(counts), {"all_hit_share"}) + of_total;
  };
  std::string text = header_of(row({}, {}, {}));
  for (const Result& result : results) {
    text += line_of(row(result, {"total"}, result));
    for (const auto& table : result.tables)
      text += line_of(row(result, {"table", table.name}, table));
    for (std::size_t r = 0; r < result.ranks.size(); ++r)
      text += line_of(row(result, {.kind = "rank", .rank = r}, result.ranks[r]));
    for (const auto& run : result.history)
      text += line_of(row(result, {"batches", {}, {}, run.first_batch, run.batches}, run));
  }
  return text;
}

}  // namespace

std::string csv_line(const Cells& cells) { return joined(cells, ",") + "\n"; }

std::string text_cell(const std::string& name) {
  const std::string text = printable(name);
  const std::size_t first = text.find_first_not_of(' ');
  std::string cell =
      first != std::string::npos && text.find_first_of("=+-@") == first ? "\"'" : "\"";
  for (const char c : text) cell.append(c == '"' ? 2 : 1, c);
  return cell + '"';
}

std::string to_csv(const ReplayResult& result) {
  const bool has_dram = !result.results.empty() && result.results.front().dram_rows.has_value();
  return by_scope<CacheCounts>(result.results, [=](const CacheResult& cache) {
    const Fields labels{{"policy", cache.policy, ""},
                        {"load_factor", cache.load_factor, ""},
                        {"cache_rows", cache.cache_rows, ""}};
    return has_dram ? labels + Fields{{"dram_rows", cache.dram_rows, ""}} : labels;
  });
}

std::string to_csv(const CurveResult& result) {
  const auto row = [](const std::string& table, const CurvePoint& point) {
    return Fields{{"table", table, ""}} + fields_of(point);
  };
  std::string text = header_of(row({}, {}));
  for (const TableCurve& table : result.tables) {
    for (const CurvePoint& point : table.points) text += line_of(row(table.name, point));
  }
  return text;
}

std::string to_csv(const ZchResult& result) {
  return by_scope<ZchCounts>(result.results, [](const ZchRun& run) -> Fields {
    return {{"module", run.module, ""}, {"slots", run.slots, ""}};
  });
}

}  // namespace embsim::report
