#include "runtime/tables/features.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/int_array.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

std::vector<std::string> keys_of(const TableSpec& table) {
  return table.features.empty() ? std::vector{table.name} : table.features;
}

/// The keys that the tables give to the features, if any table gives some.
std::vector<std::string> declared_keys(const std::vector<TableSpec>& tables,
                                       const std::vector<int>& map) {
  if (std::ranges::all_of(tables, [](const TableSpec& table) { return table.features.empty(); }))
    return {};
  std::vector<std::string> keys(map.size());
  for (int t = 0; t < std::ssize(tables); ++t) {
    const std::vector<std::string> own = keys_of(tables[t]);
    if (const auto readers = std::ranges::count(map, t); readers != std::ssize(own))
      throw table_error(tables, t,
                        fmt::format("has {}, but feature_table_map gives it {}",
                                    pluralize(std::ssize(own), "feature"), readers),
                        "leave the map out");
    auto next = own.begin();
    for (std::size_t f = 0; f < map.size(); ++f) {
      if (map[f] == t) keys[f] = *next++;
    }
  }
  return keys;
}

}  // namespace

std::vector<int> spelt_out(std::vector<int> feature_table_map,
                           const std::vector<TableSpec>& tables) {
  if (feature_table_map.empty()) {
    for (int t = 0; t < std::ssize(tables); ++t)
      feature_table_map.insert(feature_table_map.end(), keys_of(tables[t]).size(), t);
  }
  require_feature_table_map(feature_table_map, std::ssize(tables));
  return feature_table_map;
}

Features::Features(const std::vector<TableSpec>& tables, std::vector<int> feature_table_map)
    : table_map_(spelt_out(std::move(feature_table_map), tables)),
      keys_(declared_keys(tables, table_map_)),
      are_declared_(!keys_.empty()) {
  for (const int t : table_map_) {
    dims_.push_back(tables[t].dim);
    poolings_.push_back(tables[t].pooling);
    paddings_.push_back(tables[t].padding_row());
    table_names_.push_back(tables[t].name);
  }
}

// Without declared keys, a feature is known by its key in the first batch, or else by its table's
// name. A batch that has neither goes by position.
std::span<const std::string> Features::keys_in(const JaggedView& batch) const {
  const auto is_key = [&](const std::string& name) {
    return std::ranges::count(batch.keys, name) > 0;
  };
  const auto names_one_feature = [&](const std::string& name) {
    return is_key(name) && std::ranges::count(table_names_, name) == 1;
  };
  if (are_declared_ || std::ranges::any_of(keys_, is_key)) return keys_;
  if (std::ranges::all_of(table_names_, names_one_feature)) return table_names_;
  for (std::size_t f = 0; f < std::min(batch.keys.size(), table_names_.size()); ++f) {
    const std::string& key = batch.keys[f];
    if (key == table_names_[f] || std::ranges::count(table_names_, key) == 0) continue;
    throw Error("batch",
                fmt::format("its key {} names one table, but by its position would read table {}",
                            in_quotes(key), in_quotes(table_names_[f])),
                "check the spelling of the other keys, or give each table its `features`");
  }
  return batch.keys;
}

void Features::remember_keys(const JaggedView& batch) {
  if (!keys_.empty()) return;
  const std::span<const std::string> keys = keys_in(batch);
  keys_.assign(keys.begin(), keys.end());
}

std::vector<int> Features::places_in(const JaggedView& batch) const {
  if (!batch.keys.empty()) require_size(std::ssize(batch.keys), batch.shape.features(), "keys");
  if (batch.keys.empty() || std::ranges::equal(batch.keys, keys_in(batch))) {
    require_features(batch.shape, std::ssize(table_map_));
    return {};
  }
  std::vector<int> places;
  for (const std::string& key : keys_in(batch)) {
    if (const auto count = std::ranges::count(batch.keys, key); count != 1)
      throw Error(
          "batch",
          fmt::format("has {} the key {}", count == 0 ? "no feature with" : "several features with",
                      in_quotes(key)),
          "give each table the `features` that read it");
    places.push_back(static_cast<int>(std::ranges::find(batch.keys, key) - batch.keys.begin()));
  }
  return places;
}

std::int64_t Features::output_size(const JaggedView& batch) const {
  const std::vector<int> places = places_in(batch);
  const BatchShape& shape = batch.shape;
  const bool pools = poolings_.front() != Pooling::none;
  if (!pools && places.empty()) return batch.length() * dims_.front();
  if (!pools) {
    if (batch.offsets.memory() != Memory::host)
      throw Error("offsets", "are not on the host, so the ids of some keys cannot be counted",
                  "take the size from the batch's context, which prefetch gives");
    require_integers(batch.offsets, "offsets");
    require_size(batch.offsets.size(), shape.bags() + 1, "offsets");
    require_offsets(batch.offsets, {batch.indices.size()});
  }
  const IntArray offsets(batch.offsets);
  std::int64_t size = 0;
  for (int f = 0; f < std::ssize(dims_); ++f) {
    const int place = places.empty() ? f : places[f];
    const std::int64_t first = shape.first_bag(place);
    const std::int64_t end = shape.first_bag(place + 1);
    size += (pools ? end - first : offsets[end] - offsets[first]) * dims_[f];
  }
  return size;
}

JaggedView Features::arrange(Stream& stream, const JaggedView& batch, ArrangedBatch& room) const {
  const std::vector<int> places = places_in(batch);
  room.is_used = !places.empty() || std::ranges::any_of(paddings_, &std::optional<Row>::has_value);
  if (!room.is_used) {
    return {batch.shape, batch.indices,       batch.offsets, batch.per_sample_weights,
            {},          batch.pending_length};
  }

  JaggedBatch given;
  copy_to_host(stream, batch, given);
  JaggedBatch& arranged = room.batch = {};
  room.positions.clear();
  std::vector<std::vector<std::int64_t>> sizes(dims_.size());
  for (int f = 0; f < std::ssize(dims_); ++f) {
    const int place = places.empty() ? f : places[f];
    for (int rank = 0; rank < given.shape.ranks(); ++rank)
      sizes[f].push_back(given.shape.batch_size(place, rank));
    for (auto bag = given.shape.first_bag(place); bag < given.shape.first_bag(place + 1); ++bag) {
      for (std::int64_t i = given.offsets[bag]; i < given.offsets[bag + 1]; ++i) {
        // Without pooling, padding keeps its row of the output, as a pruned id does.
        const bool is_padding = given.indices[i] == paddings_[f];
        if (is_padding && poolings_[f] != Pooling::none) continue;
        room.positions.push_back(i);
        arranged.indices.push_back(is_padding ? kPruned : given.indices[i]);
        if (!given.per_sample_weights.empty())
          arranged.per_sample_weights.push_back(given.per_sample_weights[i]);
      }
      arranged.offsets.push_back(std::ssize(arranged.indices));
    }
  }
  arranged.shape = given.shape.is_variable()
                       ? BatchShape::variable(sizes)
                       : BatchShape::fixed(static_cast<int>(sizes.size()), sizes[0][0]);
  return arranged.view();
}

}  // namespace embsim
