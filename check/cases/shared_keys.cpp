#include "check/cases/shared_keys.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "core/ops/preconditions.h"
#include "core/portable/element_math.h"

namespace embsim {
namespace {

/// An element of "tables" that is an object, and not an array of floats.
struct QuantizedTable {
  HostArray bytes{};
  int dim = 0;
  RowFormat format{};

  void describe(CaseIo& io) {
    if (const auto given = io.required("dim", dim)) require_count(dim, kMaxDim, given->place());
    describe_format(io, format);
    const auto given =
        io.required("bytes", bytes, [](const Value& rows) { return read_integers(rows, 2); });
    if (!given) return;
    const std::vector<std::int64_t> shape = bytes.shape();
    if (shape[1] != format.row_bytes(dim))
      throw given->error(fmt::format("has rows of {}, but this width and format take {}",
                                     pluralize(shape[1], "byte"), format.row_bytes(dim)));
    if (bytes.dtype() == DType::uint8) return;
    const std::vector<std::int64_t> values = bytes.integers();
    if (!std::ranges::all_of(values, [](std::int64_t value) { return in_range(value, 256); }))
      throw given->error("has a value outside 0 to 255");
    bytes = converted(values, DType::uint8);
    bytes.reshape(shape);
  }
};

void add_table(const Value& given, CheckTables& tables) {
  const std::string name = std::to_string(tables.size());
  if (!given.is_object()) return tables.add(name, read_floats(given, 2));
  auto table = CaseIo::read<QuantizedTable>(given);
  tables.add(name, std::move(table.bytes), {{}, table.dim, table.format});
}

void describe_tables(CaseIo& io, CheckTables& tables) {
  if (const auto given = io.require("tables")) {
    for (const Value& table : given->items()) add_table(table, tables);
    if (tables.size() == 0) throw given->error("is empty");
  }
  for (int t = 0; io.writes() && t < tables.size(); ++t) {
    const TableView& table = tables.on_host()[t];
    const std::string path = fmt::format("tables[{}]", t);
    table.is_quantized() ? io.put(path, QuantizedTable{tables.at(t), table.dim, table.format})
                         : io.put(path, tables.at(t));
  }
}

void describe_batch_sizes(CaseIo& io, BatchShape& shape) {
  constexpr const char* kKey = "batch_size_per_feature_per_rank";
  for (int f = 0; shape.is_variable() && f < shape.features(); ++f) {
    for (int rank = 0; rank < shape.ranks(); ++rank)
      io.put(fmt::format("{}[{}][{}]", kKey, f, rank), shape.batch_size(f, rank));
  }
  if (const auto given = io.find(kKey)) shape = BatchShape::variable(read_integer_rows(*given));
}

/// Replaces each id in a tall table by `renumbered(table, id)`. The batch has not been checked yet,
/// and one that is misshapen is left for the operator to refuse.
void renumber_ids(ForwardInputs& lookup,
                  const std::function<Row(const TallTable&, Row)>& renumbered) {
  auto& [shape, indices, offsets, weights] = lookup.batch;
  const std::vector<int>& map = lookup.feature_table_map;
  const auto features = map.empty() ? lookup.tables->size() : std::ssize(map);
  if (offsets.size() != shape.bags() + 1 || shape.features() != features) return;
  for (int f = 0; f < features; ++f) {
    const TallTable* tall = lookup.tables->tall(map.empty() ? f : map[f]);
    if (tall == nullptr) continue;
    const std::int64_t end = std::min(offsets.integer(shape.first_bag(f + 1)), indices.size());
    for (auto i = std::max<Row>(0, offsets.integer(shape.first_bag(f))); i < end; ++i) {
      const Row id = indices.integer(i);
      if (id != kPruned) indices.set_integer(i, renumbered(*tall, id));
    }
  }
}

void read_tall_tables(const Value& given, ForwardInputs& lookup) {
  CheckTables& tables = *lookup.tables;
  for (const Value& item : given.items()) {
    auto tall = CaseIo::read<TallTable>(item);
    const Parts& rows = tall.rows;
    if (!in_range(tall.table, tables.size())) throw item["table"].error("names no table");
    require_size(std::ssize(rows), tables.at(tall.table).shape()[0], item["rows"].place());
    if (std::ranges::adjacent_find(rows, std::greater_equal()) != rows.end() ||
        !std::ranges::all_of(rows, [&](Row row) { return in_range(row, tall.height); }))
      throw item["rows"].error("must rise, from 0 to below the height");
    tables.make_tall(std::move(tall));
  }
  renumber_ids(lookup, [&](const TallTable& tall, Row id) {
    const auto found = std::ranges::lower_bound(tall.rows, id);
    if (found != tall.rows.end() && *found == id) return found - tall.rows.begin();
    throw given.error(
        fmt::format("does not list row {} of table {}, which is looked up", id, tall.table));
  });
}

}  // namespace

void TallTable::describe(CaseIo& io) {
  io.required("table", table);
  io.required("height", height);
  io.required("rows", rows);
}

BatchShape fixed_shape(const Value& array, std::int64_t size, std::int64_t extra,
                       std::int64_t features) {
  const std::int64_t bags = size - extra;
  if (bags >= 0 && bags % features == 0)
    return BatchShape::fixed(static_cast<int>(features), bags / features);
  throw Error(array.place(),
              fmt::format("has {}, which does not suit {}", pluralize(size, "element"),
                          pluralize(features, "feature")),
              fmt::format("it needs one for each feature and sample{}",
                          extra == 0 ? "" : ", and one more"));
}

void describe_b_offsets(CaseIo& io, BatchShape& shape) {
  std::vector<std::int64_t> starts;
  for (int f = 0; f <= shape.features(); ++f) starts.push_back(shape.first_bag(f));
  const auto given = io.optional("B_offsets", starts, shape.is_variable());
  if (!given) return;
  if (starts.size() < 2 || starts.front() != 0 || !std::ranges::is_sorted(starts))
    throw given->error("must rise from 0, with an entry for each feature and one more");
  std::vector<std::vector<std::int64_t>> sizes;
  for (std::size_t f = 1; f < starts.size(); ++f) sizes.push_back({starts[f] - starts[f - 1]});
  shape = BatchShape::variable(sizes);
}

void describe_batch(CaseIo& io, TypedBatch& batch, std::int64_t features,
                    void (*describe_shape)(CaseIo&, BatchShape&)) {
  io.required("indices", batch.indices);
  const auto offsets = io.required("offsets", batch.offsets);
  describe_shape(io, batch.shape);
  if (offsets && !batch.shape.is_variable())
    batch.shape = fixed_shape(*offsets, batch.offsets.size(), 1, features);
}

void describe_weights(CaseIo& io, const char* key, TypedBatch& batch) {
  if (!batch.per_sample_weights.empty()) io.put(key, batch.per_sample_weights);
  const auto given = io.find(key);
  if (!given) return;
  const HostArray weights = read_fp32(*given, 1);
  if (weights.size() != batch.indices.size()) throw given->error("needs one for each index");
  batch.per_sample_weights.assign(weights.as<float>().begin(), weights.as<float>().end());
}

void describe_bags(CaseIo& io, TypedBatch& batch, std::int64_t features) {
  describe_batch(io, batch, features, describe_batch_sizes);
  describe_weights(io, "per_sample_weights", batch);
}

void describe_lookup(CaseIo& io, ForwardInputs& lookup) {
  io.required("pooling", lookup.pooling);
  describe_tables(io, *lookup.tables);
  std::vector<std::int64_t> map(lookup.feature_table_map.begin(), lookup.feature_table_map.end());
  if (const auto given = io.optional("feature_table_map", map, !map.empty(), CaseIo::nonempty)) {
    for (const std::int64_t table : map) {
      if (!in_range(table, lookup.tables->size()))
        throw given->error(fmt::format("{} names no table", table));
      lookup.feature_table_map.push_back(static_cast<int>(table));
    }
  }

  // A case has the ids that a kernel gets. A problem counts only the listed rows of a tall table.
  if (io.writes())
    renumber_ids(lookup, [](const TallTable& tall, Row id) { return tall.rows[id]; });
  describe_bags(io, lookup.batch, map.empty() ? lookup.tables->size() : std::ssize(map));
  if (const auto given = io.find("tall_tables")) read_tall_tables(*given, lookup);
  for (int t = 0, written = 0; io.writes() && t < lookup.tables->size(); ++t) {
    if (const TallTable* tall = lookup.tables->tall(t))
      io.put(fmt::format("tall_tables[{}]", written++), *tall);
  }
}

void describe_step(CaseIo& io, HostArray& grad_output, Optimizer& optimizer) {
  io.required("grad_output", grad_output, [](const Value& rows) { return read_floats(rows, {}); });
  const Fields fields = without(fields_of(optimizer), {"seed"});
  if (const auto given = io.require("optimizer")) {
    optimizer.type = (*given)["name"].as<OptimizerType>();
    read_fields(*given, fields);
  }
  const Value usual = Value::of(Optimizer());
  for (const Field& field : fields) {
    const bool is_default =
        field.name != "name" && field.value.spelling() == usual[field.name].spelling();
    const std::string path = fmt::format("optimizer.{}", field.name);
    // A number goes as a float, so that a user's kernel gets just what the backends compute with.
    if (field.kind == Field::Kind::number) {
      io.put(path, field.value.json().get<float>(), is_default);
    } else {
      io.put_setting(path, field, is_default);
    }
  }
}

void describe_format(CaseIo& io, RowFormat& format) {
  const auto given = io.required("bits", format.bits);
  io.settings(without(fields_of(format), {"bits"}));
  try {
    if (given) require_row_format(format);
  } catch (const Error& error) {
    throw error.within(io.object().place());
  }
}

}  // namespace embsim
