#include <cmath>

#include "app/report/views.h"
#include "core/base/text.h"
#include "sim/replay/count_fields.h"

// Programs rely on these columns: add to them, but do not rename or remove one.

namespace embsim::report {
namespace {

using Cells = std::vector<std::string>;

std::string number_cell(std::optional<double> number) {
  return number && !std::isnan(*number) ? fmt::format("{}", *number) : "";
}

/// Calls `add` with the cells for table, rank, first_batch, batches and scope, and with those
/// counts.
template <class Result, class Add>
void add_scopes(const Result& result, const Add& add) {
  add({"", "", "", "", "total"}, result);
  for (const auto& table : result.tables) add({text_cell(table.name), "", "", "", "table"}, table);
  for (std::size_t r = 0; r < result.ranks.size(); ++r)
    add({"", std::to_string(r), "", "", "rank"}, result.ranks[r]);
  for (const auto& run : result.history)
    add({"", "", std::to_string(run.first_batch), std::to_string(run.batches), "batches"}, run);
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
  Cells header{"policy",      "load_factor", "cache_rows", "table",    "rank",
               "first_batch", "batches",     "scope",      "hit_rate", "distinct_hit_rate"};
  for (const auto& [name, count] : kCountFields) header.emplace_back(name);
  std::string text = csv_line(header);
  for (const CacheResult& cache : result.results) {
    const auto add = [&](const Cells& scope, const CacheCounts& counts) {
      Cells cells{cache.policy, number_cell(cache.load_factor), std::to_string(cache.cache_rows)};
      cells.insert(cells.end(), scope.begin(), scope.end());
      cells.insert(cells.end(),
                   {number_cell(counts.hit_rate()), number_cell(counts.distinct_hit_rate())});
      for (const auto& [name, count] : kCountFields) cells.push_back(std::to_string(counts.*count));
      text += csv_line(cells);
    };
    add_scopes(cache, add);
  }
  return text;
}

std::string to_csv(const CurveResult& result) {
  std::string text = csv_line({"table", "cache_rows", "load_factor", "misses", "miss_rate",
                               "distinct_miss_rate", "worst_rank_miss_rate"});
  for (const TableCurve& table : result.tables) {
    for (const CurvePoint& point : table.points) {
      text += csv_line({text_cell(table.name), std::to_string(point.cache_rows),
                        number_cell(point.load_factor), std::to_string(point.misses),
                        number_cell(point.miss_rate), number_cell(point.distinct_miss_rate),
                        number_cell(point.worst_rank_miss_rate)});
    }
  }
  return text;
}

std::string to_csv(const ZchResult& result) {
  std::string text =
      csv_line({"module", "slots", "table", "rank", "first_batch", "batches", "scope", "lookups",
                "collisions", "evictions", "came_back", "live_ids", "bytes"});
  for (const ZchRun& run : result.results) {
    const auto add = [&](const Cells& scope, const ZchCounts& counts) {
      Cells cells{run.module, std::to_string(run.slots)};
      cells.insert(cells.end(), scope.begin(), scope.end());
      for (const std::int64_t count : {counts.lookups, counts.collisions, counts.evictions,
                                       counts.came_back, counts.live_ids, counts.bytes})
        cells.push_back(std::to_string(count));
      text += csv_line(cells);
    };
    add_scopes(run, add);
  }
  return text;
}

}  // namespace embsim::report
