#include "runtime/tables/checkpoint/manifest.h"

#include <zlib.h>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "traces/json_fields.h"

namespace embsim::checkpoint {
namespace {

const char* name_of(Array array) {
  constexpr std::array kArrayNames{"weight",   "momentum1", "momentum2", "weight_id",
                                   "metadata", "bucket",    "history",   "history_bucket"};
  return kArrayNames[static_cast<std::size_t>(array)];
}

JsonFields::Json json_of(const Digest& digest) {
  return {{"bytes", digest.bytes}, {"crc32", digest.crc32}};
}

Digest digest_from(const JsonFields& fields) {
  return {fields.integer<std::int64_t>("bytes"), fields.integer<std::uint32_t>("crc32")};
}

Entry entry_from(const JsonFields& fields) {
  fields.allow_keys({"table", "optimizer", "step", "buckets", "input_hash_size", "map_step",
                     "max_probe", "disable_fallback", "arrays"});
  SavedTable table(table_from(fields.object("table")),
                   parse_name<OptimizerType>(fields.text("optimizer"), "optimizer"),
                   fields.integer<std::int64_t>("step"));
  fields.optional("buckets", table.buckets);
  fields.optional("input_hash_size", table.input_hash_size);
  fields.optional("map_step", table.map_step);
  fields.optional("max_probe", table.max_probe);
  fields.optional("disable_fallback", table.disable_fallback);
  require_count(table.spec.dim, kMaxDim, "dim");
  require_count(table.buckets, Buckets::kMost, "buckets");
  parse_float_dtype(embsim::name_of(table.spec.dtype), "dtype");

  Entry entry{table};
  for (const auto& [array, type] : table.arrays())
    entry.digests[array] = digest_from(fields.object("arrays").object(name_of(array)));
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
      {Array::history_bucket, {DType::int64, history}}};
  std::erase_if(all, [](const auto& array) { return array.second.width == 0; });
  return all;
}

void Digest::add(View<const std::byte> more) {
  if (more.empty()) return;  // Given no data, zlib starts again.
  bytes += more.size();
  crc32 = crc32_z(crc32, reinterpret_cast<const Bytef*>(more.data()), more.size());
}

Digest digest_of(const std::string& text) {
  Digest digest;
  digest.add({reinterpret_cast<const std::byte*>(text.data()), std::ssize(text)});
  return digest;
}

std::string path_of(std::size_t table, Array array) {
  return fmt::format("table_{}/{}", table, name_of(array));
}

std::string manifest_to_json(const Manifest& manifest) {
  JsonFields::Json json;
  for (const auto& [table, digests] : manifest.tables) {
    JsonFields::Json entry{{"table", json_of(table.spec)},
                           {"optimizer", embsim::name_of(table.optimizer)},
                           {"step", table.step},
                           {"buckets", table.buckets},
                           {"input_hash_size", table.input_hash_size},
                           {"map_step", table.map_step},
                           {"max_probe", table.max_probe},
                           {"disable_fallback", table.disable_fallback}};
    for (const auto& [array, digest] : digests) entry["arrays"][name_of(array)] = json_of(digest);
    json["tables"].push_back(entry);
  }
  if (manifest.training)
    json["training"] = {{"state", manifest.training->state},
                        {"values", json_of(manifest.training->digest)}};
  return json.dump();
}

Manifest manifest_from_json(const std::string& text) {
  const JsonFields fields =
      JsonFields::parse(text, "manifest", "see docs/checkpoints.md for the format");
  fields.allow_keys({"tables", "training"});
  Manifest manifest;
  for (const JsonFields& table : fields.objects("tables"))
    manifest.tables.push_back(entry_from(table));
  if (fields.has("training")) {
    const JsonFields training = fields.object("training");
    training.allow_keys({"state", "values"});
    manifest.training = {training.object("state").texts(), digest_from(training.object("values"))};
  }
  return manifest;
}

}  // namespace embsim::checkpoint
