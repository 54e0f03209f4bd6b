#include "embsim/managed_collision.h"

#include <deque>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/dense_tables.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/zch/collision_map.h"

namespace embsim {
namespace {

using Maps = std::vector<std::unique_ptr<CollisionMap>>;

/// The slots of one table that one batch took over.
struct Restarts {
  int table;
  std::int64_t batch;
  std::vector<Slot> slots{};
  std::vector<RawId> ids{};
};

/// A batch of raw ids, and below it the batch of their rows.
struct RemappedBatch : KeptBatch {
  explicit RemappedBatch(const Backend& backend)
      : KeptBatch(backend), raw(backend), rows(backend) {}

  ConstAnyView ids() const override { return raw.ids(); }

  RawBatch raw;
  Buffer<Row> rows;
  std::int64_t map_step = 0;  ///< The batches that the maps had learnt from when it was remapped.
};

Maps make_maps(Stream& stream, const EmbeddingOptions& options,
               std::vector<CollisionOptions> collision) {
  if (collision.size() < 2)
    collision.resize(options.tables.size(), collision.empty() ? CollisionOptions() : collision[0]);
  require_size(std::ssize(collision), std::ssize(options.tables), "collision");
  Maps maps;
  for (const TableSpec& table : options.tables) {
    try {
      maps.push_back(make_collision_map(stream, {table.module, table.rows, collision[maps.size()],
                                                 options.part, options.optimizer.seed}));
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

void append_map(const MapState& state, checkpoint::TableWriter& writer) {
  using enum checkpoint::Array;
  for (std::size_t row = 0; row < state.ids.size(); ++row) {
    writer.append_row(weight_id, {state.ids[row]});
    writer.append_row(metadata, {state.usage[row].last_seen, state.usage[row].count});
  }
  for (const auto& [capacity, ids, steps] : state.histories) {
    writer.append_row(history_bucket, {std::ssize(ids), capacity});
    for (std::size_t i = 0; i < ids.size(); ++i) writer.append_row(history, {ids[i], steps[i]});
  }
}

}  // namespace

struct ManagedCollisionEmbedding::State {
  State(Stream& stream, const EmbeddingOptions& options, ManagedCollisionOptions&& given)
      : clock(std::move(given.clock)),
        maps(make_maps(stream, options, std::move(given.collision))),
        dense(stream, options, slices_of(maps)),
        last_rows(stream.backend()),
        owned(stream.backend()),
        staged_slots(stream.backend()),
        staged_ids(stream.backend()) {}

  /// Lets the maps learn from a training batch, and finds any batch's rows.
  void remap(Stream& stream, RemappedBatch& batch) {
    const std::vector<RawId> host_ids = to_host(stream, batch.raw.ids());
    const View<const RawId> ids = host_ids;
    std::vector<std::vector<RawId>> by_table(maps.size());
    for (const auto [table, first, count] : batch.raw.runs()) {
      maps[table]->buckets().require_own(stream, ids.subview(first, count));
      by_table[table].insert(by_table[table].end(), ids.begin() + first,
                             ids.begin() + first + count);
    }
    if (batch.is_training) learn(stream, by_table);
    batch.map_step = batches;
    const View<Row> rows = batch.rows.resize(ids.size());
    for (const auto [table, first, count] : batch.raw.runs())
      maps[table]->find(stream, ids.subview(first, count), rows.subview(first, count),
                        owned.resize(count));
  }

  void learn(Stream& stream, const std::vector<std::vector<RawId>>& by_table) {
    const std::int64_t now = clock ? clock() : batches + 1;
    require_time(now, "clock");
    for (int t = 0; t < std::ssize(maps); ++t) {
      Restarts& fresh = restarts.emplace_back(Restarts{t, batches + 1});
      for (const Reassignment& entry : maps[t]->learn(stream, by_table[t], now)) {
        fresh.slots.push_back(static_cast<Slot>(entry.row));
        fresh.ids.push_back(entry.id);
      }
    }
    ++batches;
  }

  /// Prunes a batch's lookups of those slots.
  void disown(Stream& stream, RemappedBatch& batch, const Restarts& fresh) const {
    if (fresh.slots.empty()) return;
    std::vector<Slot> taken = fresh.slots;
    std::ranges::sort(taken);
    std::vector<Row> rows = batch.rows.to_host(stream);
    for (const auto [table, first, count] : batch.raw.runs()) {
      if (table != fresh.table) continue;
      std::ranges::replace_if(
          std::span(rows).subspan(first, count),
          [&](Row row) { return std::ranges::binary_search(taken, row); }, kPruned);
    }
    dense.keep(stream, batch.raw.with(batch.rows.assign(stream, rows)), batch);
  }

  void restart(Stream& stream, const Restarts& fresh) {
    if (fresh.slots.empty()) return;
    const TableSpec& spec = dense.options.tables[fresh.table];
    const Optimizer& optimizer = dense.options.optimizer;
    implementation(stream, &OperatorTable::init_rows, "init_rows")(
        stream, {staged_slots.assign(stream, fresh.slots), staged_ids.assign(stream, fresh.ids),
                 fresh.table, dense.trained[fresh.table], state_widths(optimizer.type, spec.dim),
                 optimizer.seed, OwnedTable::init_range(spec)});
    dense.reload(stream, fresh.table, fresh.slots);
  }

  void restart_rows(Stream& stream, std::int64_t up_to_batch,
                    const std::vector<ModuleBatch*>& in_training) {
    for (; !restarts.empty() && restarts.front().batch <= up_to_batch; restarts.pop_front()) {
      restart(stream, restarts.front());
      for (ModuleBatch* other : in_training) {
        auto& batch = static_cast<RemappedBatch&>(*other);
        if (batch.map_step < restarts.front().batch) disown(stream, batch, restarts.front());
      }
    }
  }

  /// An evaluation goes by the maps as they are now. The rows of a prefetched training batch's new
  /// slots are still their last owners', so it reads zeros there.
  void ready_for_evaluation(Stream& stream, RemappedBatch& batch,
                            const std::vector<ModuleBatch*>& in_training) {
    if (batch.map_step != batches) {
      remap(stream, batch);
      dense.keep(stream, batch.raw.with(batch.rows.view()), batch);
    }
    std::int64_t due = batches;
    for (const ModuleBatch* other : in_training) {
      if (other->stage == ModuleBatch::Stage::prefetched)
        due = std::min(due, static_cast<const RemappedBatch*>(other)->map_step - 1);
    }
    restart_rows(stream, due, in_training);
    for (const Restarts& pending : restarts) disown(stream, batch, pending);
  }

  checkpoint::SavedTable saved(std::size_t t, std::int64_t step) const {
    checkpoint::SavedTable table(dense.options.tables[t], dense.options.optimizer.type, step);
    table.set_map(maps[t]->config());
    table.map_step = batches;
    return table;
  }

  std::function<std::int64_t()> clock;
  Maps maps;
  DenseTables dense;
  std::int64_t batches = 0;       ///< Those that the maps have learnt from.
  std::deque<Restarts> restarts;  ///< Those not yet made, in order.
  Buffer<Row> last_rows;
  Buffer<std::uint8_t> owned;
  Buffer<Slot> staged_slots;
  Buffer<RawId> staged_ids;
};

ManagedCollisionEmbedding::ManagedCollisionEmbedding(Stream& stream,
                                                     ManagedCollisionOptions options)
    : ManagedCollisionEmbedding([&] {
        const EmbeddingOptions dense =
            with_defaults(options.embedding, {Module::mch, Module::hash});
        return std::make_unique<State>(stream, dense, std::move(options));
      }()) {}
ManagedCollisionEmbedding::ManagedCollisionEmbedding(std::unique_ptr<State> state)
    : EmbeddingModule(state->dense.backend, state->dense.options.tables,
                      state->dense.options.feature_table_map),
      state_(std::move(state)) {}
ManagedCollisionEmbedding::ManagedCollisionEmbedding(ManagedCollisionEmbedding&&) noexcept =
    default;
ManagedCollisionEmbedding& ManagedCollisionEmbedding::operator=(
    ManagedCollisionEmbedding&&) noexcept = default;
ManagedCollisionEmbedding::~ManagedCollisionEmbedding() = default;

std::shared_ptr<ModuleBatch> ManagedCollisionEmbedding::make_batch(const Backend& backend) {
  return std::make_shared<RemappedBatch>(backend);
}

void ManagedCollisionEmbedding::do_prefetch(Stream& stream, const JaggedView& batch,
                                            ModuleBatch& own) {
  auto& remapped = static_cast<RemappedBatch&>(own);
  DenseTables& dense = state_->dense;
  remapped.raw.take(stream, batch, dense.options.feature_table_map);
  state_->remap(stream, remapped);
  dense.keep(stream, remapped.raw.with(remapped.rows.view()), remapped);
  dense.prefetch(stream, remapped);
}

void ManagedCollisionEmbedding::do_take_again(Stream& stream, const JaggedView& batch,
                                              ModuleBatch& own) {
  auto& remapped = static_cast<RemappedBatch&>(own);
  remapped.raw.take_again(stream, batch, state_->dense.options.feature_table_map);
  state_->dense.keep(stream, remapped.raw.with(remapped.rows.view()), remapped);
}

void ManagedCollisionEmbedding::do_forward(Stream& stream, ModuleBatch& own, AnyView output) {
  auto& remapped = static_cast<RemappedBatch&>(own);
  const std::vector<ModuleBatch*> others = batches_in_training();
  if (own.is_training) {
    state_->restart_rows(stream, remapped.map_step, others);
  } else {
    state_->ready_for_evaluation(stream, remapped, others);
  }
  stream.copy(remapped.rows.view(), state_->last_rows.resize(remapped.rows.size()));
  state_->dense.forward(stream, remapped, output);
}

void ManagedCollisionEmbedding::do_backward(Stream& stream, ModuleBatch& own,
                                            ConstAnyView grad_output,
                                            View<float> grad_per_sample_weights) {
  state_->dense.backward(stream, static_cast<RemappedBatch&>(own), grad_output,
                         grad_per_sample_weights);
}

void ManagedCollisionEmbedding::do_release(Stream* /*stream*/, ModuleBatch& own,
                                           bool /*was_looked_up*/) {
  state_->dense.release(static_cast<RemappedBatch&>(own));
}

void ManagedCollisionEmbedding::settle(Stream& stream, const char* action) {
  require_backend(stream);
  if (!batches_in_training().empty())
    throw Error(action, "a batch has been remapped, but has not finished its step",
                "finish it, or call release_all");
  state_->restart_rows(stream, state_->batches, {});
  state_->dense.flush(stream);
}

void ManagedCollisionEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  State& s = *state_;
  settle(stream, "save");
  for (std::size_t t = 0; t < s.maps.size(); ++t) {
    checkpoint.file().save(s.saved(t, step()), s.dense.options.part,
                           [&](checkpoint::TableWriter& writer) {
                             writer.append_rows(stream, s.dense.trained[t]);
                             append_map(s.maps[t]->state(stream), writer);
                           });
  }
}

void ManagedCollisionEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  State& s = *state_;
  require_backend(stream);
  std::vector<checkpoint::SavedTable> wanted;
  wanted.reserve(s.maps.size());
  for (std::size_t t = 0; t < s.maps.size(); ++t) wanted.push_back(s.saved(t, step()));
  const auto readers = checkpoint.file().matching(wanted);
  release_all();
  s.restarts.clear();
  s.dense.load(stream, readers);
  for (std::size_t t = 0; t < s.maps.size(); ++t)
    s.maps[t]->load(stream, readers[t]->read_map(s.dense.options.part));
  s.batches = readers.front()->table().map_step;
  set_step(readers.front()->table().step);
}

View<const Row> ManagedCollisionEmbedding::remapped() const { return state_->last_rows.view(); }

std::vector<RawId> ManagedCollisionEmbedding::ids(Stream& stream, int index) const {
  require_backend(stream);
  require_table_index(index, state_->dense.options.tables);
  return state_->maps[index]->state(stream).ids;
}

std::int64_t ManagedCollisionEmbedding::uncounted(int index) const {
  require_table_index(index, state_->dense.options.tables);
  return state_->maps[index]->uncounted();
}

StoredTable ManagedCollisionEmbedding::table(Stream& stream, int index) {
  settle(stream, "table");
  return state_->dense.table(index);
}

bool ManagedCollisionEmbedding::can_prefetch_ahead() const {
  return state_->dense.can_prefetch_ahead();
}

void ManagedCollisionEmbedding::set_learning_rate(float learning_rate) {
  change_learning_rate(state_->dense.options.optimizer, learning_rate);
}

}  // namespace embsim
