#include "embsim/inference.h"

#include <algorithm>
#include <utility>

#include "core/ops/preconditions.h"
#include "embsim/quantize.h"
#include "runtime/tables/quantized/frozen_map.h"
#include "runtime/tables/quantized/sharded_lookup.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

using checkpoint::TableReader;
using Readers = std::vector<const TableReader*>;

constexpr int kMostShards = 1024;

/// One shard's rows of one table.
class ServedPart {
 public:
  ServedPart(Stream& stream, const TableReader& reader, const Part& part,
             const InferenceOptions& options)
      : bytes_(stream.backend()), offsets_(stream.backend()) {
    const TableSpec& spec = reader.table().spec;
    const std::optional<RowFormat>& format = options.format;
    const RowRange range = reader.rows_of(part);
    // Each shard keeps the whole table's first row behind its own, so all give unseen ids the same.
    const bool falls_back = !options.unseen_reads_zeros && reader.rows_of({}).count > 0 &&
                            (spec.module == Module::dense || spec.module == Module::kv);
    map_ = make_frozen_map(stream, reader, part, falls_back ? range.count : kPruned);
    std::vector<RowRange> chunks = reader.chunks(range);
    if (falls_back) chunks.push_back({0, 1});
    const std::int64_t row_bytes =
        format ? format->row_bytes(spec.dim) : spec.dim * size_of(spec.dtype);
    const View<std::uint8_t> all = bytes_.resize((range.count + (falls_back ? 1 : 0)) * row_bytes);
    own_bytes_ = range.count * row_bytes;
    const DType dtype = format ? DType::uint8 : spec.dtype;
    table_ = {{all.data(), all.size() / size_of(dtype), dtype, all.memory()},
              spec.dim,
              format.value_or(RowFormat())};

    StagedArray staged(stream.backend());
    for (Row next = 0; const RowRange& chunk : chunks) {
      const auto saved = reader.read<std::uint8_t>(checkpoint::Array::weight, chunk);
      const View to =
          all.subview(std::exchange(next, next + chunk.count) * row_bytes, chunk.count * row_bytes);
      if (!format) {
        stream.copy(saved, to);
        continue;
      }
      try {
        quantize_rows(
            stream,
            {staged.stage(stream, {saved.data(), chunk.count * spec.dim, spec.dtype}), spec.dim},
            *format, to);
        stream.synchronize();
      } catch (const Error& error) {
        throw error.within(
            fmt::format("table {}, counting from row {}", in_quotes(spec.name), chunk.first));
      }
    }
  }

  std::int64_t bytes() const { return own_bytes_; }

  void look_up(Stream& stream, View<const RawId> ids, View<float> rows, std::int64_t& unseen) {
    const std::vector<std::int64_t> one_bag{0, ids.size()};
    const JaggedView batch{BatchShape::fixed(1, 1), map_->find(stream, ids, unseen),
                           offsets_.assign(stream, one_bag)};
    tbe_forward(stream, {{&table_, 1}, {}, batch, Pooling::none}, rows);
  }

 private:
  std::unique_ptr<FrozenMap> map_;
  Buffer<std::uint8_t> bytes_;
  std::int64_t own_bytes_ = 0;
  TableView table_;
  Buffer<std::int64_t> offsets_;
};

Readers chosen_tables(const Checkpoint& checkpoint, const InferenceOptions& options) {
  Readers readers;
  for (const std::string& name : options.tables) readers.push_back(&checkpoint.file().table(name));
  if (readers.empty()) {
    for (const TableReader& reader : checkpoint.file().tables()) readers.push_back(&reader);
  }
  if (readers.empty())
    throw Error(checkpoint.file().name(), "has no tables", "pass one that has some");
  const TableSpec& first = readers.front()->table().spec;
  for (const TableReader* reader : readers) {
    const TableSpec& spec = reader->table().spec;
    if (spec.dim == first.dim && (options.pooling || spec.pooling == first.pooling)) continue;
    throw Error("table " + in_quotes(spec.name),
                "differs in width or pooling from " + in_quotes(first.name),
                "make a collection for each width and pooling");
  }
  return readers;
}

std::vector<TableSpec> specs_of(const Readers& readers, const InferenceOptions& options) {
  std::vector<TableSpec> specs;
  for (const TableReader* reader : readers) {
    TableSpec& spec = specs.emplace_back(reader->table().spec);
    spec.pooling = options.pooling.value_or(spec.pooling);
    if (!options.feature_table_map.empty()) spec.features.clear();
  }
  return specs;
}

/// Ids stay as they are, as in training, so both find the same rows.
std::vector<ShardedLookup::Routing> routings_of(const Readers& readers, int shards) {
  std::vector<ShardedLookup::Routing> routings;
  for (const TableReader* reader : readers) {
    const checkpoint::SavedTable& table = reader->table();
    const Buckets buckets = table.spec.module == Module::dense
                                ? Buckets::over(table.spec.rows, shards)
                                : table.id_buckets();
    const bool folds = table.spec.module == Module::dense && table.spec.ids == IdMode::modulo;
    routings.push_back(
        {{buckets.size, buckets.count, /*keep_orig_idx=*/true}, folds ? table.spec.rows : 0});
  }
  return routings;
}

}  // namespace

struct QuantizedCollection::State {
  State(Stream& stream, const Readers& readers, const InferenceOptions& options)
      : backend(stream.backend()),
        features(specs_of(readers, options), options.feature_table_map),
        lookup(backend, routings_of(readers, options.shards), features.table_map(), options.shards,
               readers.front()->table().spec.dim,
               options.pooling.value_or(readers.front()->table().spec.pooling), options.ranks),
        shards(options.shards),
        unseen(readers.size()),
        shard_lookups(options.shards) {
    for (int shard = 0; shard < options.shards; ++shard) {
      if (options.ranks != nullptr && shard != options.ranks->rank()) continue;
      for (const TableReader* reader : readers)
        shards[shard].emplace_back(stream, *reader, Part{shard, options.shards}, options);
    }
  }

  const Backend& backend;
  Features features;
  ArrangedBatch arranged;
  ShardedLookup lookup;
  std::vector<std::vector<ServedPart>> shards;
  std::vector<std::int64_t> unseen;
  std::vector<std::int64_t> shard_lookups;
};

QuantizedCollection::QuantizedCollection(Stream& stream, const Checkpoint& checkpoint,
                                         const InferenceOptions& options) {
  require_count(options.shards, kMostShards, "shards");
  if (options.ranks != nullptr && options.ranks->ranks() != options.shards)
    throw Error("shards",
                fmt::format("is {}, but there are {}", options.shards,
                            pluralize(options.ranks->ranks(), "rank")),
                "each rank holds one");
  if (options.format) require_row_format(*options.format);
  state_ = std::make_unique<State>(stream, chosen_tables(checkpoint, options), options);
}
QuantizedCollection::QuantizedCollection(QuantizedCollection&&) noexcept = default;
QuantizedCollection& QuantizedCollection::operator=(QuantizedCollection&&) noexcept = default;
QuantizedCollection::~QuantizedCollection() = default;

std::int64_t QuantizedCollection::output_size(const JaggedView& batch) const {
  return state_->features.output_size(batch);
}

void QuantizedCollection::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  require_owner(stream, s.backend, "collection");
  std::ranges::fill(s.unseen, 0);
  const auto look_up = [&](int shard, int table, View<const RawId> ids, View<float> rows) {
    s.shard_lookups[shard] += ids.size();
    s.shards[shard][table].look_up(stream, ids, rows, s.unseen[table]);
  };
  s.lookup.forward(stream, s.features.arrange(stream, batch, s.arranged), look_up, output);
  s.features.remember_keys(batch);
}

const std::vector<std::int64_t>& QuantizedCollection::unseen() const { return state_->unseen; }

const std::vector<std::int64_t>& QuantizedCollection::shard_lookups() const {
  return state_->shard_lookups;
}

std::int64_t QuantizedCollection::bytes() const {
  std::int64_t total = 0;
  for (const std::vector<ServedPart>& shard : state_->shards) {
    for (const ServedPart& part : shard) total += part.bytes();
  }
  return total;
}

}  // namespace embsim
