#include "embsim/linearize.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

/// One below the largest int64, so that "one past the sentinel" can still be written.
constexpr std::int64_t kMaxSentinel = std::numeric_limits<std::int64_t>::max() - 1;

std::vector<std::int64_t> cumsum_of(std::span<const TableSpec> tables,
                                    std::span<const int> feature_table_map) {
  std::vector<std::int64_t> first_ids;
  std::int64_t total = 0;
  for (const TableSpec& table : tables) {
    const bool cached = table.placement == Placement::cached;
    first_ids.push_back(cached ? total : -1);
    if (!cached) continue;
    if (table.rows < 0 || table.rows > kMaxSentinel - total) {
      throw Error("table " + in_quotes(table.name),
                  fmt::format("its {} do not fit in 63 bits beside the other cached tables'",
                              pluralize(table.rows, "row")),
                  "import with `ids=dense`, or with `rows` to fold the ids");
    }
    total += table.rows;
  }
  require_feature_table_map(feature_table_map, std::ssize(tables));
  std::vector<std::int64_t> cumsum;
  for (const int table : feature_table_map) cumsum.push_back(first_ids[table]);
  cumsum.push_back(total);
  return cumsum;
}

}  // namespace

CacheSpace::CacheSpace(std::vector<std::int64_t> cache_hash_size_cumsum)
    : cumsum_(std::move(cache_hash_size_cumsum)) {
  constexpr const char* kHint =
      "give each feature its table's first linear id, or -1, and end with the total of cached rows";
  if (cumsum_.size() < 2 || sentinel() < 0 || sentinel() > kMaxSentinel) {
    throw Error("cache_hash_size_cumsum", "needs a feature and then a total of 0 or more", kHint);
  }
  std::vector<std::int64_t> starts = cumsum_;
  std::sort(starts.begin(), starts.end());
  for (std::size_t f = 0; f + 1 < cumsum_.size(); ++f) {
    if (cumsum_[f] < -1 || cumsum_[f] > sentinel()) {
      throw Error(fmt::format("cache_hash_size_cumsum[{}]", f),
                  fmt::format("is {}, outside [-1, {}]", cumsum_[f], sentinel()), kHint);
    }
    const auto next = std::upper_bound(starts.begin(), starts.end(), cumsum_[f]);
    rows_.push_back(cumsum_[f] < 0 || next == starts.end() ? 0 : *next - cumsum_[f]);
  }
}

CacheSpace::CacheSpace(std::span<const TableSpec> tables, std::span<const int> feature_table_map)
    : CacheSpace(cumsum_of(tables, feature_table_map)) {
  for (int f = 0; f < features(); ++f) {
    if (is_cached(f)) rows_[f] = tables[feature_table_map[f]].rows;
  }
}

void linearize_cache_indices(Stream& stream, const CacheSpace& space, const JaggedView& batch,
                             LinearIdView out, std::int64_t indices_base_offset) {
  const auto run =
      implementation(stream, &OperatorTable::linearize_cache_indices, "linearize_cache_indices");
  require_size(space.features() + 1, batch.shape.features() + 1, "cache_hash_size_cumsum");
  if (indices_base_offset < 0 || indices_base_offset > kMaxSentinel - batch.indices.size()) {
    throw Error("indices_base_offset", fmt::format("{} is out of range", indices_base_offset),
                "pass the position in the whole batch at which these indices start");
  }
  refuse_captured_padding(stream, batch);
  const JaggedView fitted = fitted_to(out.size(), batch);
  require_batch(stream, fitted, {indices_base_offset + fitted.indices.size(), true});
  require_view(stream, out, fitted.indices.size(), "out");
  if (!out.empty()) run(stream, space, fitted, out, indices_base_offset);
}

void linearize_cache_indices_from_row_idx(Stream& stream, const CacheSpace& space,
                                          ConstAnyView update_table_indices,
                                          ConstAnyView update_row_indices, AnyView out) {
  const auto run = implementation(stream, &OperatorTable::linearize_cache_indices_from_row_idx,
                                  "linearize_cache_indices_from_row_idx");
  for (const auto& [view, name] : {std::pair(update_row_indices, "update_row_indices"),
                                   {update_table_indices, "update_table_indices"},
                                   {out, "out"}}) {
    require_integers(view, name);
    require_view(stream, view, update_row_indices.size(), name);
  }
  if (out.dtype() == DType::int32 && space.sentinel() > std::numeric_limits<std::int32_t>::max()) {
    throw Error("out",
                fmt::format("is int32, which cannot hold linear ids up to {}", space.sentinel()),
                "use int64 rows and output");
  }
  if (out.size() > 0) run(stream, space, update_table_indices, update_row_indices, out);
}

}  // namespace embsim
