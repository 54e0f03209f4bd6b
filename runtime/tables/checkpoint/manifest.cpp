#include "runtime/tables/checkpoint/manifest.h"

#include <zlib.h>

#include <array>

#include "core/base/fields.h"
#include "core/base/text.h"

namespace embsim::checkpoint {
namespace {

const char* name_of(Array array) {
  constexpr std::array kArrayNames{"weight",    "momentum1",      "momentum2",
                                   "weight_id", "metadata",       "bucket",
                                   "history",   "history_bucket", "paused_until"};
  return kArrayNames[static_cast<std::size_t>(array)];
}

Fields digest_fields(Digest& digest) {
  return {Field("bytes", digest.bytes, "").within(0).required(),
          Field("crc32", digest.crc32, "").required()};
}

Fields entry_fields(SavedTable& table) {
  return {Field("table", table.spec, "").required(),
          Field("optimizer", table.optimizer, "").required(),
          Field("step", table.step, "").within(0).required(),
          Field("buckets", table.buckets, "").within(1, Buckets::kMost),
          Field("input_hash_size", table.input_hash_size, "").within(0),
          Field("map_step", table.map_step, "").within(0),
          Field("max_probe", table.max_probe, "").within(0),
          {"disable_fallback", table.disable_fallback, ""},
          Field("pauses", table.pauses, "").when(table.pauses),
          Field("has_scores", table.has_scores, "").when(table.has_scores)};
}

Entry entry_from(const Value& given) {
  Entry entry{};
  read_fields(given, entry_fields(entry.table), {"arrays"});
  for (const auto& [array, type] : entry.table.arrays())
    read_fields(given["arrays"][name_of(array)], digest_fields(entry.digests[array]));
  return entry;
}

}  // namespace

void SavedTable::set_map(const MapConfig& config) {
  buckets = config.options.buckets;
  input_hash_size = config.input_hash_size();
  if (spec.module != Module::hash) return;
  max_probe = config.options.hash.max_probe;
  disable_fallback = config.options.hash.disable_fallback;
}

MapConfig SavedTable::map_config(const Part& part) const {
  return {spec.module,
          spec.rows,
          {buckets,
           input_hash_size,
           {},
           {.max_probe = max_probe, .disable_fallback = disable_fallback}},
          part};
}

std::map<Array, hdf5::RowType> SavedTable::arrays() const {
  const auto [first, second] = state_widths(optimizer, spec.dim);
  const int keyed = spec.module == Module::dense ? 0 : 1;
  const int history = spec.module == Module::mch ? 2 : 0;
  std::map<Array, hdf5::RowType> all{
      {Array::weight, {spec.dtype, spec.dim}},
      {Array::momentum1, {DType::fp32, first}},
      {Array::momentum2, {DType::fp32, second}},
      {Array::weight_id, {DType::int64, keyed}},
      {Array::metadata, {DType::int64, 2 * keyed}},
      {Array::bucket, {DType::int64, spec.module == Module::kv ? 1 : 0}},
      {Array::history, {DType::int64, history}},
      {Array::history_bucket, {DType::int64, history}},
      {Array::paused_until, {DType::int64, pauses ? 1 : 0}}};
  std::erase_if(all, [](const auto& array) { return array.second.width == 0; });
  return all;
}

void Digest::add(View<const std::byte> more) {
  if (more.empty()) return;  // Given no data, zlib starts again.
  bytes += more.size();
  crc32 = crc32_z(crc32, reinterpret_cast<const Bytef*>(more.data()), more.size());
}

std::string path_of(std::size_t table, Array array) {
  return fmt::format("table_{}/{}", table, name_of(array));
}

std::string manifest_to_json(const Manifest& manifest) {
  const auto value_of = [](Digest digest) { return Value::of(digest_fields(digest)); };
  std::vector<Value> tables;
  for (auto [table, digests] : manifest.tables) {
    Fields arrays;
    for (const auto& [array, digest] : digests)
      arrays.emplace_back(name_of(array), value_of(digest), "");
    tables.push_back(Value::of(entry_fields(table) + Fields{{"arrays", Value::of(arrays), ""}}));
  }
  Fields all{{"tables", std::move(tables), ""}};
  if (const auto& training = manifest.training) {
    const Fields own{{"state", training->state, ""},
                     {"values", value_of(manifest.training_digest), ""}};
    all.emplace_back("training", Value::of(own), "");
  }
  return Value::of(all).spelling();
}

Manifest manifest_from_json(const std::string& text) {
  const Value root =
      Value::parse_json(text, {"manifest", "see docs/reference/checkpoints.md for the format"});
  root.allow_keys({"tables", "training"});
  Manifest manifest;
  for (const Value& table : root["tables"].items()) manifest.tables.push_back(entry_from(table));
  if (const auto training = root.find("training")) {
    training->allow_keys({"state", "values"});
    (*training)["state"].read(manifest.training.emplace().state);
    read_fields((*training)["values"], digest_fields(manifest.training_digest));
  }
  return manifest;
}

}  // namespace embsim::checkpoint
