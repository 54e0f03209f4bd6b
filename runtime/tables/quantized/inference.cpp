#include "embsim/inference.h"

#include <algorithm>
#include <deque>
#include <numeric>
#include <utility>

#include "core/base/text.h"
#include "core/ops/preconditions.h"
#include "core/ops/row_check.h"
#include "core/staging.h"
#include "runtime/sharding/ranks/all_to_all.h"
#include "runtime/sharding/router.h"
#include "runtime/tables/features.h"
#include "runtime/tables/quantized/frozen_table.h"

namespace embsim {
namespace {

using checkpoint::TableReader;
using Readers = std::vector<const TableReader*>;

constexpr int kMostShards = 1024;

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
    const Pooling pooling = options.pooling.value_or(spec.pooling);
    if (pooling != options.pooling.value_or(first.pooling))
      throw Error("table " + in_quotes(spec.name),
                  "differs in pooling from " + in_quotes(first.name),
                  "make a collection for each pooling");
    if (pooling == Pooling::none && spec.dim != first.dim)
      throw Error("table " + in_quotes(spec.name), "differs in width from " + in_quotes(first.name),
                  "without pooling, make a collection for each width");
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

bool folds_ids(const TableSpec& table) {
  return table.module == Module::dense && table.ids == IdMode::modulo;
}

}  // namespace

// Shards only find their ids' rows. One lookup then pools whole bags from the quantised bytes,
// whether those lie here or have come from other ranks, so its sums do not depend on the shards.
struct QuantizedCollection::State {
  State(Stream& stream, const Readers& readers, const InferenceOptions& options)
      : backend(stream.backend()),
        ranks(options.ranks),
        tables(specs_of(readers, options)),
        features(tables, options.feature_table_map),
        router(routings_of(readers, options.shards)),
        unseen(readers.size()),
        shard_lookups(options.shards) {
    for (const TableReader* reader : readers) {
      views.push_back(frozen.emplace_back(stream, *reader, options).view());
      bytes += frozen.back().bytes();
    }
    has_one_type = std::ranges::all_of(views, [&](const TableView& view) {
      return view.weights.dtype() == views.front().weights.dtype();
    });
  }

  /// Whether the batch can be looked up as it is: on the host, with ids that are its rows.
  bool needs_no_routing(const Stream& stream, const JaggedView& given) const {
    if (ranks != nullptr || shard_lookups.size() > 1 || backend.memory() != Memory::host ||
        !are_dense || (pooling == Pooling::none && !has_one_type))
      return false;
    require_batch(stream, given, {given.indices.size()});
    return has_only_rows(given, [&](int f) { return tables[features.table_map()[f]].rows; });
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

  void find(Stream& stream, int shard, std::size_t feature, ConstRawIdView ids, View<Row> found) {
    const int table = features.table_map()[feature];
    shard_lookups[shard] += ids.size();
    unseen[table] += frozen[table].find(stream, shard, ids, found);
  }

  /// Fills `routed_rows` from shards that are all here, and gives each feature's table.
  std::vector<TableView> find_here(Stream& stream) {
    std::vector<TableView> by_feature;
    for (std::size_t f = 0; f < batch.runs().size(); ++f) {
      for (int shard = 0; const Router::Piece& piece : router.pieces(f))
        find(stream, shard++, f, piece.of(routed.ids.view()), piece.of<Row>(routed_rows));
      by_feature.push_back(views[features.table_map()[f]]);
    }
    return by_feature;
  }

  /// Answers a rank that has asked for so many ids of each feature. For each id, a byte says
  /// whether it has a row, and any row's bytes follow.
  std::vector<std::uint8_t> answer(Stream& stream, const std::vector<RawId>& asked,
                                   const std::vector<std::int64_t>& counts) {
    const View<RawId> ids = staged_ids.assign(stream, asked);
    std::vector<Row> found(asked.size());
    std::vector<std::uint8_t> answer;
    Router::Piece piece;
    for (std::size_t f = 0; f < counts.size(); ++f) {
      piece = {piece.first + piece.count, counts[f]};
      find(stream, ranks->rank(), f, piece.of(ids), piece.of<Row>(found));
      for (const Row row : piece.of<Row>(found)) {
        answer.push_back(row == kPruned ? 0 : 1);
        if (row == kPruned) continue;
        const std::span own = frozen[features.table_map()[f]].bytes_of(row);
        answer.insert(answer.end(), own.begin(), own.end());
      }
    }
    return answer;
  }

  /// Asks each rank for its rows of the batch, and answers the ranks. Gives their answers.
  std::vector<std::vector<std::uint8_t>> exchange_rows(Stream& stream) {
    std::vector<std::vector<std::int64_t>> counts(ranks->ranks());
    std::vector<std::vector<RawId>> wanted(ranks->ranks());
    const std::vector<RawId> ids = routed.ids.to_host(stream);
    for (int rank = 0; rank < ranks->ranks(); ++rank) {
      for (std::size_t f = 0; f < batch.runs().size(); ++f) {
        const View own = router.pieces(f)[rank].of<const RawId>(ids);
        counts[rank].push_back(own.size());
        wanted[rank].insert(wanted[rank].end(), own.begin(), own.end());
      }
    }
    const auto asked_counts = all_to_all(*ranks, counts);
    std::vector<std::vector<std::uint8_t>> answers;
    for (const std::vector<RawId>& asked : all_to_all(*ranks, wanted))
      answers.push_back(answer(stream, asked, asked_counts[answers.size()]));
    return all_to_all(*ranks, answers);
  }

  /// Does what `find_here` does, but a feature's table is made of the rows that the ranks send.
  std::vector<TableView> find_on_ranks(Stream& stream) {
    const std::vector<std::vector<std::uint8_t>> answers = exchange_rows(stream);
    std::vector<const std::uint8_t*> next(answers.size());
    std::ranges::transform(answers, next.begin(), [](const auto& own) { return own.data(); });
    std::vector<TableView> by_feature;
    for (std::size_t f = 0; f < batch.runs().size(); ++f) {
      const FrozenTable& table = frozen[features.table_map()[f]];
      std::vector<std::uint8_t> sent;
      for (std::size_t rank = 0; rank < answers.size(); ++rank) {
        for (Row& row : router.pieces(f)[rank].of<Row>(routed_rows)) {
          row = *next[rank]++ == 0 ? kPruned : std::ssize(sent) / table.row_bytes();
          if (row == kPruned) continue;
          const std::uint8_t* first = std::exchange(next[rank], next[rank] + table.row_bytes());
          sent.insert(sent.end(), first, next[rank]);
        }
      }
      if (received.size() == f) received.emplace_back(backend);
      by_feature.push_back(table.view_of(received[f].assign(stream, sent)));
    }
    return by_feature;
  }

  void route_and_look_up(Stream& stream, const JaggedView& given, AnyView output) {
    batch.take(stream, given, features.table_map());
    route(stream);
    routed_rows.resize(routed.ids.size());
    const std::vector<TableView> by_feature =
        ranks == nullptr ? find_here(stream) : find_on_ranks(stream);
    std::vector<Row> in_order = routed.places.to_host(stream);
    for (Row& row : in_order) row = routed_rows[row];
    JaggedView of_rows = batch.with(rows.assign(stream, in_order));
    if (pooling != Pooling::none || has_one_type)
      return tbe_forward(stream, {by_feature, {}, of_rows, pooling}, output);

    // An unpooled lookup takes tables of one type. Bags of one id give the same output for any.
    std::vector<std::vector<std::int64_t>> sizes;
    for (const IdRun& run : batch.runs()) sizes.push_back({run.count});
    std::vector<std::int64_t> offsets(in_order.size() + 1);
    std::iota(offsets.begin(), offsets.end(), 0);
    of_rows.shape = BatchShape::variable(sizes);
    of_rows.offsets = single_offsets.assign(stream, offsets);
    tbe_forward(stream, {by_feature, {}, of_rows, Pooling::sum}, output);
  }

  /// Refuses a batch that the lookup would, before any rank has been asked for rows.
  std::int64_t checked_output_size(const JaggedView& given) const {
    if (pooling != Pooling::none) return features.output_size(given);
    const std::vector<int> all_read_the_first(given.shape.features());
    return forward_output_size({views, all_read_the_first, given, pooling});
  }

  const Backend& backend;
  Communicator* ranks;
  std::vector<TableSpec> tables;
  Pooling pooling = tables.front().pooling;
  Features features;
  Router router;
  std::deque<FrozenTable> frozen;
  std::vector<TableView> views;
  bool has_one_type = true;
  bool are_dense =
      std::ranges::count(tables, Module::dense, &TableSpec::module) == std::ssize(tables);
  std::vector<std::int64_t> unseen;
  std::vector<std::int64_t> shard_lookups;
  std::int64_t bytes = 0;
  // The last batch, on its way from the caller to the shards and back.
  ArrangedBatch arranged;
  RawBatch batch{backend};
  RoutedIds routed{backend};
  RawIdBuffer staged_ids{backend};
  std::vector<Row> routed_rows;                ///< The row of each routed id.
  std::vector<Buffer<std::uint8_t>> received;  ///< By feature, the rows that the ranks have sent.
  RowIdBuffer rows{backend};                   ///< The row of each of the batch's ids.
  Buffer<std::int64_t> single_offsets{backend};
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
  require_floats(stream, output, s.checked_output_size(arranged), "output");
  if (s.needs_no_routing(stream, arranged)) {
    tbe_forward(stream, {s.views, s.features.table_map(), arranged, s.pooling}, output);
    s.shard_lookups.front() += arranged.indices.size();
  } else {
    s.route_and_look_up(stream, arranged, output);
  }
  s.features.remember_keys(batch);
}

const std::vector<std::int64_t>& QuantizedCollection::unseen() const { return state_->unseen; }

const std::vector<std::int64_t>& QuantizedCollection::shard_lookups() const {
  return state_->shard_lookups;
}

std::int64_t QuantizedCollection::bytes() const { return state_->bytes; }

}  // namespace embsim
