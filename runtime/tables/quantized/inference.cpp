#include "embsim/inference.h"

#include <algorithm>
#include <utility>

#include "core/ops/preconditions.h"
#include "core/staging.h"
#include "embsim/bucketize.h"
#include "embsim/quantize.h"
#include "runtime/sharding/ranks/all_to_all.h"
#include "runtime/sharding/router.h"
#include "runtime/tables/features.h"
#include "runtime/tables/quantized/frozen_map.h"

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
    map_.emplace(stream, reader, part, falls_back ? range.count : kPruned);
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

  void look_up(Stream& stream, ConstRawIdView ids, View<float> rows, std::int64_t& unseen) {
    const std::vector<std::int64_t> one_bag{0, ids.size()};
    const JaggedView batch{BatchShape::fixed(1, 1), map_->find(stream, ids, unseen),
                           offsets_.assign(stream, one_bag)};
    tbe_forward(stream, {{&table_, 1}, {}, batch, Pooling::none}, rows);
  }

 private:
  std::optional<FrozenMap> map_;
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

std::vector<Routing> routings_of(const Readers& readers, int shards) {
  std::vector<Routing> routings;
  for (const TableReader* reader : readers) {
    const checkpoint::SavedTable& table = reader->table();
    routings.push_back(table.spec.module == Module::dense
                           ? Routing::by_blocks(table.spec.rows, shards)
                           : Routing{table.id_buckets(), shards});
  }
  return routings;
}

/// Refuses a batch that `unbucketize` would, before any rank has been asked for rows.
std::int64_t unbucketized_size(int dim, const JaggedView& batch, Pooling pooling) {
  const TableView rows{View<const float>(), dim};
  const std::vector<int> all_read_these(batch.shape.features());
  return forward_output_size({{&rows, 1}, all_read_these, batch, pooling});
}

bool folds_ids(const TableSpec& table) {
  return table.module == Module::dense && table.ids == IdMode::modulo;
}

}  // namespace

// Shards return a row for each id, and pooling comes last, so a mean divides by its whole bag.
struct QuantizedCollection::State {
  State(Stream& stream, const Readers& readers, const InferenceOptions& options)
      : backend(stream.backend()),
        ranks(options.ranks),
        tables(specs_of(readers, options)),
        features(tables, options.feature_table_map),
        router(routings_of(readers, options.shards)),
        shards(options.shards),
        unseen(readers.size()),
        shard_lookups(options.shards) {
    for (int shard = 0; shard < options.shards; ++shard) {
      if (ranks != nullptr && shard != ranks->rank()) continue;
      for (const TableReader* reader : readers)
        bytes += shards[shard]
                     .emplace_back(stream, *reader, Part{shard, options.shards}, options)
                     .bytes();
    }
  }

  void route(Stream& stream) {
    if (std::ranges::none_of(tables, folds_ids))
      return router.route(stream, batch.ids(), batch.runs(), routed);
    std::vector<RawId> ids = to_host(stream, batch.ids());
    for (const auto [table, first, count] : batch.runs()) {
      if (!folds_ids(tables[table])) continue;
      for (RawId& id : std::span(ids).subspan(first, count))
        id = id == kPruned ? kPruned : fold(id, tables[table].rows);
    }
    router.route(stream, ids, batch.runs(), routed);
  }

  void look_up(Stream& stream, int shard, std::size_t feature, ConstRawIdView ids,
               View<float> out) {
    const int table = features.table_map()[feature];
    shard_lookups[shard] += ids.size();
    if (!ids.empty()) shards[shard][table].look_up(stream, ids, out, unseen[table]);
  }

  /// Fills `rows` from shards that are all here.
  void serve_here(Stream& stream) {
    for (std::size_t f = 0; f < batch.runs().size(); ++f) {
      for (int shard = 0; const Router::Piece& piece : router.pieces(f))
        look_up(stream, shard++, f, piece.of(routed.ids.view()), piece.of(rows.view(), dim));
    }
  }

  /// Fills all of `rows` from the ranks' shards, and answers the ranks from its own.
  void serve_on_ranks(Stream& stream) {
    const std::size_t runs = batch.runs().size();
    std::vector<std::vector<std::int64_t>> counts(shards.size());
    std::vector<std::vector<RawId>> wanted(shards.size());
    const std::vector<RawId> ids = routed.ids.to_host(stream);
    for (int rank = 0; rank < std::ssize(shards); ++rank) {
      for (std::size_t f = 0; f < runs; ++f) {
        const View own = router.pieces(f)[rank].of<const RawId>(ids);
        counts[rank].push_back(own.size());
        wanted[rank].insert(wanted[rank].end(), own.begin(), own.end());
      }
    }
    const auto asked_counts = all_to_all(*ranks, counts);
    std::vector<std::vector<float>> answers;
    for (const std::vector<RawId>& asked : all_to_all(*ranks, wanted)) {
      staged_ids.assign(stream, asked);
      answer.resize(std::ssize(asked) * dim);
      Router::Piece piece;
      for (std::size_t f = 0; f < runs; ++f) {
        piece = {piece.first + piece.count, asked_counts[answers.size()][f]};
        look_up(stream, ranks->rank(), f, piece.of(staged_ids.view()),
                piece.of(answer.view(), dim));
      }
      answers.push_back(answer.to_host(stream));
    }
    answers = all_to_all(*ranks, answers);
    for (int rank = 0; rank < std::ssize(shards); ++rank) {
      const float* next = answers[rank].data();
      for (std::size_t f = 0; f < runs; ++f) {
        const View to = router.pieces(f)[rank].of(rows.view(), dim);
        stream.copy(View(std::exchange(next, next + to.size()), to.size()), to);
      }
    }
  }

  const Backend& backend;
  Communicator* ranks;
  std::vector<TableSpec> tables;
  int dim = tables.front().dim;
  Features features;
  Router router;
  std::vector<std::vector<ServedPart>> shards;
  std::vector<std::int64_t> unseen;
  std::vector<std::int64_t> shard_lookups;
  std::int64_t bytes = 0;
  // The last batch, on its way from the caller to the shards and back.
  ArrangedBatch arranged;
  RawBatch batch{backend};
  RoutedIds routed{backend};
  RawIdBuffer staged_ids{backend};
  Buffer<float> answer{backend};
  Buffer<float> rows{backend};  ///< One for each routed id.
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
  const JaggedView arranged = s.features.arrange(stream, batch.trimmed(), s.arranged);
  const Pooling pooling = s.tables.front().pooling;
  require_floats(stream, output, unbucketized_size(s.dim, arranged, pooling), "output");
  s.batch.take(stream, arranged, s.features.table_map());
  s.route(stream);
  s.rows.resize(s.routed.ids.size() * s.dim);
  if (s.ranks != nullptr) {
    s.serve_on_ranks(stream);
  } else {
    s.serve_here(stream);
  }
  unbucketize(stream, {s.rows.view(), s.dim}, s.batch.with(s.routed.places.view()), pooling,
              output);
  s.features.remember_keys(batch);
}

const std::vector<std::int64_t>& QuantizedCollection::unseen() const { return state_->unseen; }

const std::vector<std::int64_t>& QuantizedCollection::shard_lookups() const {
  return state_->shard_lookups;
}

std::int64_t QuantizedCollection::bytes() const { return state_->bytes; }

}  // namespace embsim
