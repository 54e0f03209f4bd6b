#include "traces/format.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/portable/buckets.h"
#include "traces/hdf5_file.h"
#include "traces/recording/recording.h"
#include "traces/xxh3.h"

namespace embsim {

Fields fields_of(FeatureSpec& feature) {
  return {
      Field("name", feature.name, "the feature's key").required(),
      Field("table", feature.table, "the number of the table that it reads").within(0).required()};
}

Fields fields_of(TraceSchema& schema) {
  return {Field("tables", schema.tables, "the tables").required(),
          Field("features", schema.features, "the features, in the order of a batch").required(),
          Field("vbe_ranks", schema.vbe_ranks, "the ranks of a variable batch, or 0").within(0),
          {"has_weights", schema.has_weights, "whether each id has a weight"},
          {"has_timestamps", schema.has_timestamps, "whether each sample has a time"},
          {"has_labels", schema.has_labels, "whether each sample has a label"},
          Field("dense_features", schema.dense_features, "how many each sample has").within(0)};
}

std::vector<int> TraceSchema::feature_table_map() const {
  std::vector<int> map;
  for (const FeatureSpec& feature : features) map.push_back(feature.table);
  return map;
}

namespace trace_format {
namespace {

void require_table(const TableSpec& table, bool may_infer_rows) {
  const std::string place = "table " + in_quotes(table.name);
  const bool inferred = may_infer_rows && table.rows == 0;
  if (inferred && (table.ids == IdMode::modulo || table.ids == IdMode::checked)) {
    throw Error(place,
                table.ids == IdMode::modulo ? "folds its ids by modulo, but has no height"
                                            : "checks its ids, but has no height",
                "give it one with `rows`");
  }
  if (table.buckets < 0 || table.buckets > Buckets::kMost) {
    throw Error(place, fmt::format("cannot have {} buckets", table.buckets),
                "give from 1 to 65,536");
  }
  if (!inferred && (table.rows < 1 || table.rows > kMaxRows)) {
    throw Error(place, fmt::format("cannot have {} rows", table.rows),
                "heights run from 1 to 2^62");
  }
  if (table.dim < 1 || table.dim > kMaxDim) {
    throw Error(place, fmt::format("cannot have rows of width {}", table.dim),
                fmt::format("widths run from 1 to {}", kMaxDim));
  }
  if (!is_float(table.dtype)) throw Error(place, "holds integers", "choose fp32, fp16 or bf16");
}

template <class Spec>
void require_names(const std::vector<Spec>& specs, const char* kind) {
  if (specs.empty() || std::ssize(specs) > kMaxFeatures) {
    throw Error("schema", fmt::format("has {}", pluralize(std::ssize(specs), kind)),
                fmt::format("a trace has from 1 to {}", with_commas(kMaxFeatures)));
  }
  std::set<std::string_view> seen;
  for (const Spec& spec : specs) {
    const std::string place = fmt::format("{} {}", kind, in_quotes(spec.name));
    if (!is_utf8(spec.name)) throw Error(place, "its name is not UTF-8", "save the file as UTF-8");
    if (!seen.insert(spec.name).second) throw Error(place, "appears twice", "name it once");
  }
}

template <class T>
std::uint64_t sum_of_bits(const std::vector<T>& values) {
  using Bits = std::conditional_t<sizeof(T) == 8, std::uint64_t, std::uint32_t>;
  std::uint64_t sum = 0;
  for (const T value : values) sum += std::bit_cast<Bits>(value);
  return sum;
}

}  // namespace

std::string schema_to_json(const TraceSchema& schema) { return Value::of(schema).spelling(); }

TraceSchema schema_from_json(const std::string& text) {
  return Value::parse_json(text, {"schema", "see docs/reference/traces.md for the format"})
      .as<TraceSchema>();
}

void require_schema(const TraceSchema& schema, bool may_infer_rows) {
  require_names(schema.tables, "table");
  require_names(schema.features, "feature");
  for (const TableSpec& table : schema.tables) {
    require_table(table, may_infer_rows);
    if (!table.padding_idx) continue;
    throw Error("table " + in_quotes(table.name),
                "has a padding_idx, but every id of a trace counts as a lookup",
                "leave the padding out of the batches, and padding_idx out of the table");
  }
  for (const FeatureSpec& feature : schema.features) {
    if (feature.table >= 0 && feature.table < std::ssize(schema.tables)) continue;
    throw Error("feature " + in_quotes(feature.name),
                fmt::format("reads table {}, which does not exist", feature.table),
                "tables are numbered from 0");
  }
  for (const auto& [name, value] :
       {std::pair("vbe_ranks", schema.vbe_ranks), {"dense_features", schema.dense_features}}) {
    if (value >= 0 && value <= kMaxRanks) continue;
    throw Error(name, fmt::format("is {}", value),
                fmt::format("it runs from 0 to {}", with_commas(kMaxRanks)));
  }
}

void require_batch(const TraceSchema& schema, const TraceBatch& batch,
                   std::optional<int> vbe_ranks) {
  const JaggedBatch& sparse = batch.sparse;
  const BatchShape& shape = sparse.shape;
  const std::int64_t lookups = std::ssize(sparse.indices);
  if (batch.samples < 0 || std::max({batch.samples, shape.bags(), lookups}) > kMaxPerBatch) {
    throw Error("size", "is out of range", "a batch has fewer than 2^31 samples, bags and ids");
  }
  if (shape.features() != std::ssize(schema.features) ||
      (shape.is_variable() ? shape.ranks() : 0) != vbe_ranks.value_or(schema.vbe_ranks) ||
      (!shape.is_variable() && shape.batch_size(0, 0) != batch.samples)) {
    throw Error("shape", "does not match the schema",
                "give every feature a bag for each sample, or a batch size for each VBE rank");
  }
  if (std::ssize(sparse.offsets) != shape.bags() + 1) {
    throw Error(
        "offsets",
        fmt::format("has {}, but its {} make {}", pluralize(std::ssize(sparse.offsets), "element"),
                    shape.is_variable() ? "batch sizes" : "samples and features",
                    pluralize(shape.bags(), "bag")),
        "give each batch an offset for each bag, and one more");
  }
  require_offsets(sparse.offsets, {lookups});
  require_size(std::ssize(sparse.per_sample_weights), schema.has_weights ? lookups : 0, "weights");
  require_size(std::ssize(batch.timestamps), schema.has_timestamps ? batch.samples : 0,
               "timestamps");
  require_size(std::ssize(batch.labels), schema.has_labels ? batch.samples : 0, "labels");
  require_size(std::ssize(batch.dense), schema.dense_features * batch.samples, "dense");
  require_rows(schema, sparse, IdMode::identity);
}

void require_rows(const TraceSchema& schema, const JaggedBatch& batch, IdMode mode) {
  const std::int64_t low = mode == IdMode::identity ? kPruned : 0;
  for (int f = 0; f < batch.shape.features(); ++f) {
    const TableSpec& table = schema.tables[schema.features[f].table];
    const std::int64_t high = (table.rows == 0 ? kMaxRows : table.rows) - 1;
    if (table.ids != mode || all_between(batch.indices_of(f), low, high)) continue;
    std::int64_t i = batch.first_index(f);
    while (batch.indices[i] >= low && batch.indices[i] <= high) ++i;
    throw Error(
        fmt::format("ids[{}]", i),
        fmt::format("feature {} has id {}, but table {} has {}", in_quotes(schema.features[f].name),
                    batch.indices[i], in_quotes(table.name),
                    table.rows == 0 ? "rows in [0, 2^62)" : pluralize(table.rows, "row")),
        "make the table taller, or set its ids to modulo to fold them into it");
  }
}

bool all_between(View<const std::int64_t> ids, std::int64_t low, std::int64_t high) {
  std::uint64_t signs = 0;
  for (const std::uint64_t id : ids) signs |= (id - low) | (high - id);
  return signs >> 63 == 0;
}

OutputKind output_kind() {
  return {"a trace that embsim wrote", [](const std::filesystem::path& path) {
            return hdf5::has_format(path, kName, "checksums") || recording::is_pointer(path);
          }};
}

std::int64_t checksum(const TraceBatch& batch, View<const std::int64_t> ids) {
  const JaggedBatch& sparse = batch.sparse;
  Xxh3 hash;
  hash.add(std::array{batch.samples}, batch_sizes(sparse.shape), sparse.offsets, ids,
           batch.timestamps, sparse.per_sample_weights, batch.labels, batch.dense);
  return static_cast<std::int64_t>(hash.value());
}

std::vector<std::int64_t> batch_sizes(const BatchShape& shape) {
  std::vector<std::int64_t> sizes;
  for (int f = 0; shape.is_variable() && f < shape.features(); ++f) {
    for (int r = 0; r < shape.ranks(); ++r) sizes.push_back(shape.batch_size(f, r));
  }
  return sizes;
}

BatchShape shape_of(int features, std::int64_t samples, const std::vector<std::int64_t>& sizes) {
  if (sizes.empty()) return BatchShape::fixed(features, samples);
  const std::int64_t ranks = std::ssize(sizes) / features;
  std::vector<std::vector<std::int64_t>> by_feature;
  for (int f = 0; f < features; ++f)
    by_feature.emplace_back(sizes.begin() + f * ranks, sizes.begin() + (f + 1) * ranks);
  return BatchShape::variable(by_feature);
}

std::int64_t checksum_v1(const TraceBatch& batch) {
  const JaggedBatch& sparse = batch.sparse;
  const auto sum = [](const auto&... arrays) { return (sum_of_bits(arrays) + ...); };
  return static_cast<std::int64_t>(sum(sparse.indices, sparse.offsets, batch.timestamps,
                                       sparse.per_sample_weights, batch.labels, batch.dense) +
                                   batch.samples +
                                   (sparse.shape.is_variable() ? sparse.shape.bags() : 0));
}

}  // namespace trace_format
}  // namespace embsim
