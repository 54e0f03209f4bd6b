#include "embsim/managed_collision.h"

#include <deque>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/local_tables.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/zch/table_group.h"

namespace embsim {
namespace {

using Maps = std::vector<std::unique_ptr<CollisionMap>>;

/// The slots of one group of tables that one batch took over.
struct Restarts {
  TableGroup& group;
  std::int64_t map_step;  ///< The batch's number among those that the maps have learnt from.
  ReassignmentList slots;
};

Maps make_maps(Stream& stream, const EmbeddingOptions& options,
               std::vector<CollisionOptions> collision) {
  if (collision.size() < 2)
    collision.resize(options.tables.size(), collision.empty() ? CollisionOptions() : collision[0]);
  require_size(std::ssize(collision), std::ssize(options.tables), "collision");
  Maps maps;
  for (const TableSpec& table : options.tables) {
    const std::uint64_t seed =
        options.table_seeds.empty() ? options.optimizer.seed : options.table_seeds[maps.size()];
    try {
      maps.push_back(make_collision_map(
          stream, {table.module, table.rows, collision[maps.size()], options.part, seed}));
    } catch (const Error& error) {
      throw table_error(options.tables, maps.size(), error.what(), error.hint());
    }
  }
  return maps;
}

std::vector<TableSlice> slices_of(const Maps& maps) {
  std::vector<TableSlice> slices;
  for (const auto& map : maps)
    slices.push_back({static_cast<int>(slices.size()), {map->first_row(), map->rows()}});
  return slices;
}

/// Dense tables, and above each the map that gives raw ids its rows.
struct MappedTables final : DenseTables {
  MappedTables(Stream& stream, const ManagedCollisionOptions& options, Maps own)
      : DenseTables(stream, options.embedding, slices_of(own)),
        clock(options.clock),
        maps(std::move(own)) {
    for (const Module kind : {Module::mch, Module::hash}) {
      if (std::ranges::count(specs, kind, &TableSpec::module) > 0)
        groups.emplace_back(stream, *this, maps, kind);
    }
    note_change(stream);
  }

  std::shared_ptr<ModuleBatch> make_batch() override;

  /// Makes the tables agree with the maps, and flushes the cache.
  void flush_rows(Stream& stream, const char* action) override {
    require_backend(stream);
    if (!batches_in_training().empty())
      throw Error(action, "a batch has been remapped, but has not finished its step",
                  "finish it, or call release_all");
    restart_rows(stream, map_step);
    DenseTables::flush_rows(stream, action);
  }

  void describe_keys(int table, checkpoint::SavedTable& saved) const override {
    saved.set_map(maps[table]->config());
    saved.map_step = map_step;
  }

  void write_keys(Stream& stream, int table, checkpoint::TableWriter& writer) override {
    using enum checkpoint::Array;
    const MapState state = maps[table]->state(stream);
    for (std::size_t row = 0; row < state.ids.size(); ++row) {
      writer.append_row(weight_id, {state.ids[row]});
      writer.append_row(metadata, {state.usage[row].last_seen, state.usage[row].count});
    }
    for (const auto& [capacity, ids, steps] : state.histories) {
      writer.append_row(history_bucket, {std::ssize(ids), capacity});
      for (std::size_t i = 0; i < ids.size(); ++i) writer.append_row(history, {ids[i], steps[i]});
    }
  }

  void finish_load(Stream& stream, const std::vector<checkpoint::TableReader>& readers) override {
    DenseTables::finish_load(stream, readers);
    restarts.clear();
    for (std::size_t t = 0; t < maps.size(); ++t) maps[t]->load(stream, readers[t].read_map(part));
    // Tables that were saved at different steps go on from the latest, so that no age is negative.
    map_step = 0;
    for (const auto& reader : readers) map_step = std::max(map_step, reader.table().map_step);
    note_change(stream);
  }

  /// Throws if an id lies in another part's bucket.
  void require_own(Stream& stream, const MapBatch& batch) const {
    const auto is_whole = [](const auto& map) {
      return map->buckets().size() == map->buckets().all.count;
    };
    if (std::ranges::all_of(maps, is_whole)) return;
    const std::vector<RawId> ids = to_host(stream, batch.ids);
    for (const auto [table, first, count] : batch.runs) {
      for (const RawId id : std::span(ids).subspan(first, count))
        maps[table]->buckets().require_own(id);
    }
  }

  /// Lets a training batch's ids compete for slots, and notes which slots change hands.
  void learn(Stream& stream, const MapBatch& batch) {
    const std::int64_t now = clock ? clock() : map_step + 1;
    require_time(now, "clock");
    for (TableGroup& group : groups) {
      if (spare_lists.empty()) spare_lists.emplace_back(backend);
      group.learn(stream, batch, now, spare_lists.back());
      if (spare_lists.back().empty()) continue;
      restarts.push_back({group, map_step + 1, std::move(spare_lists.back())});
      spare_lists.pop_back();
    }
    ++map_step;
    note_change(stream);
  }

  void note_change(Stream& stream) {
    if (const auto record = backend.operators().record_event) last_change = record(stream);
  }

  /// Gives fresh rows to the slots that changed hands up to that step of the maps. Earlier batches
  /// that are still in training lose their lookups of those slots.
  void restart_rows(Stream& stream, std::int64_t up_to_step);

  std::function<std::int64_t()> clock;
  Maps maps;
  std::vector<TableGroup> groups;
  std::int64_t map_step = 0;                  ///< The batches that the maps have learnt from.
  std::deque<Restarts> restarts;              ///< The restarts that are yet to be made, in order.
  std::vector<ReassignmentList> spare_lists;  ///< Those of past restarts, kept for their memory.
  /// On a GPU, the end of the last change to the maps. `uncounted` has no stream, and waits for
  /// this.
  std::unique_ptr<Event> last_change;
  RowIdBuffer last_rows{backend};
  Buffer<std::uint8_t> has_own_row{backend};
  StagedArray staged_ids{backend};
};

/// A batch of raw ids, and below it the batch of their rows.
class RemappedBatch final : public DenseBatch {
 public:
  explicit RemappedBatch(MappedTables& tables) : DenseBatch(tables), tables_(tables) {}

  ConstAnyView ids() const override { return raw_.ids(); }

  void prefetch(Stream& stream, const JaggedView& batch) override {
    raw_.take(stream, batch, tables_.features.table_map());
    DenseBatch::prefetch(stream, remap(stream));
    is_under_way = true;  // Even without a cache, the maps have learnt from the batch.
  }

  void take_again(Stream& stream, const JaggedView& batch) override {
    raw_.take_again(stream, batch, tables_.features.table_map());
    keep(stream, raw_.with(rows_.view()));
  }

  void forward(Stream& stream, AnyView output) override {
    if (is_training) {
      tables_.restart_rows(stream, map_step_);
    } else {
      ready_for_evaluation(stream);
    }
    tables_.last_rows.assign(stream, rows_.view());
    DenseBatch::forward(stream, output);
  }

  std::int64_t map_step() const { return map_step_; }

  /// Prunes the batch's lookups of slots that have changed hands.
  void disown(Stream& stream, const Restarts& fresh) {
    fresh.group.prune(stream, fresh.slots, raw_.runs(), rows_.view());
    keep(stream, raw_.with(rows_.view()));
  }

 private:
  /// Lets the maps learn from a training batch. Returns any batch with rows in place of its ids.
  JaggedView remap(Stream& stream) {
    tables_.require_own(stream, {raw_.ids(), raw_.runs()});
    const MapBatch batch{tables_.staged_ids.stage<RawId>(stream, raw_.ids()), raw_.runs()};
    if (is_training) tables_.learn(stream, batch);
    map_step_ = tables_.map_step;
    const RowIdView rows = rows_.resize(batch.ids.size());
    for (TableGroup& group : tables_.groups)
      group.find(stream, {batch, rows, tables_.has_own_row.resize(rows.size())});
    return raw_.with(rows);
  }

  /// An evaluation goes by the maps as they are now. The rows of a prefetched training batch's new
  /// slots are still their last owners', so the evaluation reads zeros there.
  void ready_for_evaluation(Stream& stream) {
    if (map_step_ != tables_.map_step) keep(stream, remap(stream));
    std::int64_t due = tables_.map_step;
    for (const ModuleBatch* other : tables_.batches_in_training()) {
      if (other->stage == Stage::prefetched)
        due = std::min(due, static_cast<const RemappedBatch*>(other)->map_step_ - 1);
    }
    tables_.restart_rows(stream, due);
    for (const Restarts& pending : tables_.restarts) disown(stream, pending);
  }

  MappedTables& tables_;
  RawBatch raw_{tables_.backend};
  RowIdBuffer rows_{tables_.backend};
  std::int64_t map_step_ = 0;  ///< The maps' step when the batch was remapped.
};

std::shared_ptr<ModuleBatch> MappedTables::make_batch() {
  return std::make_shared<RemappedBatch>(*this);
}

void MappedTables::restart_rows(Stream& stream, std::int64_t up_to_step) {
  for (; !restarts.empty() && restarts.front().map_step <= up_to_step; restarts.pop_front()) {
    Restarts& fresh = restarts.front();
    fresh.group.restart_rows(stream, fresh.slots);
    for (ModuleBatch* other : batches_in_training()) {
      auto& batch = static_cast<RemappedBatch&>(*other);
      if (batch.map_step() < fresh.map_step) batch.disown(stream, fresh);
    }
    spare_lists.push_back(std::move(fresh.slots));
  }
}

std::unique_ptr<MappedTables> make_tables(Stream& stream, ManagedCollisionOptions options) {
  options.embedding = with_defaults(options.embedding, {Module::mch, Module::hash});
  return std::make_unique<MappedTables>(stream, options,
                                        make_maps(stream, options.embedding, options.collision));
}

MappedTables& tables_of(const ManagedCollisionEmbedding& module) {
  return static_cast<MappedTables&>(module.local_tables());
}

}  // namespace

ManagedCollisionEmbedding::ManagedCollisionEmbedding(Stream& stream,
                                                     ManagedCollisionOptions options)
    : LocalEmbedding(make_tables(stream, std::move(options))) {}

ConstRowIdView ManagedCollisionEmbedding::remapped() const {
  return tables_of(*this).last_rows.view();
}

std::vector<RawId> ManagedCollisionEmbedding::ids(Stream& stream, int index) const {
  local_tables().require_backend(stream);
  require_table_index(index, local_tables().specs);
  return tables_of(*this).maps[index]->state(stream).ids;
}

std::int64_t ManagedCollisionEmbedding::uncounted(int index) const {
  require_table_index(index, local_tables().specs);
  const MappedTables& tables = tables_of(*this);
  if (tables.last_change) tables.last_change->wait();
  return tables.maps[index]->uncounted(*tables.backend.make_stream({.threads = 1}));
}

StoredTable ManagedCollisionEmbedding::table(Stream& stream, int index) {
  local_tables().flush_rows(stream, "table");
  return tables_of(*this).table(index);
}

}  // namespace embsim
