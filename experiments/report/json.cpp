#include <nlohmann/json.hpp>

#include "core/names.h"
#include "experiments/report/views.h"

// Programs rely on these keys: add to them, but do not rename or remove one.

namespace embsim::report {
namespace {

using Json = nlohmann::ordered_json;

Json json_of(const TraceStats& stats) {
  Json json{{"samples", stats.samples}, {"batches", stats.batches}, {"tables", Json::array()}};
  for (const TableStats& entry : stats.tables) {
    const TableSpec& table = entry.table;
    json["tables"].push_back({{"name", table.name},
                              {"rows", table.rows},
                              {"rows_inferred", table.rows_inferred},
                              {"dim", table.dim},
                              {"dtype", name_of(table.dtype)},
                              {"pooling", name_of(table.pooling)},
                              {"placement", name_of(table.placement)},
                              {"module", name_of(table.module)},
                              {"ids", name_of(table.ids)},
                              {"bags", entry.bags},
                              {"lookups", entry.lookups},
                              {"distinct_ids", entry.distinct_ids}});
  }
  return json;
}

Json json_of(const std::optional<WrongValue>& value) {
  if (!value) return {};
  return {{"output", value->output},
          {"position", value->position},
          {"place", value->place},
          {"difference", value->difference},
          {"error_over_bound", value->error_over_bound}};
}

Json json_of(const CheckResult& result) {
  Json json{{"passed", result.passed()},
            {"checks", Json::array()},
            {"notes", result.notes},
            {"warnings", result.warnings}};
  for (const Check& check : result.checks) {
    json["checks"].push_back(
        {{"source", check.source},
         {"op", check.op},
         {"backend", check.backend},
         {"passed", check.passed()},
         {"values_compared", check.values_compared},
         {"values_wrong", check.values_wrong},
         {"worst_error_over_bound", check.worst_error_over_bound},
         {"failure", check.passed() ? Json() : Json(check.failure)},
         {"first_wrong", json_of(check.first_wrong)},
         {"worst_wrong", json_of(check.worst_wrong)},
         {"fbgemm_departures", check.fbgemm_departures},
         {"shrunk_case", check.shrunk_case.empty() ? Json() : Json(check.shrunk_case.string())}});
  }
  return json;
}

Json json_of(const CacheResult& cache) {
  Json json{{"policy", cache.policy},
            {"load_factor", cache.load_factor ? Json(*cache.load_factor) : Json()},
            {"cache_rows", cache.cache_rows},
            {"lookups", cache.lookups},
            {"misses", cache.misses},
            {"hit_rate", cache.hit_rate()},
            {"distinct_lookups", cache.distinct_lookups},
            {"distinct_misses", cache.distinct_misses},
            {"distinct_hit_rate", cache.distinct_hit_rate()}};
  if (cache.uvm_cache_stats) {
    json["cache_sets"] = cache.cache_sets;
    const auto values = cache.uvm_cache_stats->values();
    for (std::size_t i = 0; i < values.size(); ++i) {
      json["uvm_cache_stats"][std::string(UvmCacheStats::kNames[i])] = values[i];
    }
  }
  return json;
}

Json json_of(const ReplayResult& result) {
  Json json{{"backend", result.backend},
            {"batches", result.batches},
            {"cached_rows", result.cached_rows},
            {"results", Json::array()},
            {"warnings", result.warnings}};
  for (const CacheResult& cache : result.results) json["results"].push_back(json_of(cache));
  return json;
}

/// A path need not be UTF-8, but JSON must.
std::string dump(const Json& json) {
  return json.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

}  // namespace

std::string to_json(const TraceStats& stats) { return dump(json_of(stats)); }
std::string to_json(const CheckResult& result) { return dump(json_of(result)); }
std::string to_json(const ReplayResult& result) { return dump(json_of(result)); }

std::string to_json(const DemoResult& result) {
  return dump({{"trace", json_of(result.trace)},
               {"check", json_of(result.check)},
               {"replay", json_of(result.replay)}});
}

}  // namespace embsim::report
