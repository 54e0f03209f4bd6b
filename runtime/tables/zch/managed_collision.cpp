#include "embsim/managed_collision.h"

#include <deque>

#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/reader.h"
#include "runtime/tables/checkpoint/writer.h"
#include "runtime/tables/raw_batch.h"
#include "runtime/tables/tbe/embedding_options.h"
#include "runtime/tables/tbe/embedding_state.h"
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

/// A batch that the maps have seen.
struct Remapped {
  std::int64_t number;
  std::vector<RawId> ids;
  std::vector<IdRun> runs;
  Buffer<Row> rows;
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
        module(std::make_unique<TableBatchedEmbedding::State>(stream, options, slices_of(maps))),
        dense(*module.state_),
        raw(stream.backend()),
        current_rows(stream.backend()),
        owned(stream.backend()),
        staged_slots(stream.backend()),
        staged_ids(stream.backend()) {}

  void take(Stream& stream, const JaggedView& batch) {
    require_owner(stream, dense.backend, "module");
    module.output_size(batch);
    raw.take(stream, batch, dense.options.feature_table_map);
  }

  /// Lets the maps learn from the batch that was taken, and queues its rows.
  void remap(Stream& stream) {
    Remapped batch{batches + 1, to_host(stream, raw.ids()), raw.runs(),
                   Buffer<Row>(dense.backend, raw.ids().size())};
    const View<const RawId> ids = batch.ids;
    std::vector<std::vector<RawId>> by_table(maps.size());
    for (const auto [table, first, count] : batch.runs) {
      maps[table]->buckets().require_own(stream, ids.subview(first, count));
      by_table[table].insert(by_table[table].end(), ids.begin() + first,
                             ids.begin() + first + count);
    }
    const std::int64_t now = clock ? clock() : batch.number;
    require_time(now, "clock");

    for (int t = 0; t < std::ssize(maps); ++t) {
      Restarts& fresh = restarts.emplace_back(Restarts{t, batch.number});
      for (const Reassignment& entry : maps[t]->learn(stream, by_table[t], now)) {
        fresh.slots.push_back(static_cast<Slot>(entry.row));
        fresh.ids.push_back(entry.id);
      }
    }
    for (const auto [table, first, count] : batch.runs)
      maps[table]->find(stream, ids.subview(first, count), batch.rows.view().subview(first, count),
                        owned.resize(count));
    ++batches;
    waiting.push_back(std::move(batch));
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

  /// Returns those that it made.
  std::vector<Restarts> restart_rows(Stream& stream, std::int64_t up_to_batch) {
    std::vector<Restarts> made;
    for (; !restarts.empty() && restarts.front().batch <= up_to_batch; restarts.pop_front())
      restart(stream, made.emplace_back(std::move(restarts.front())));
    return made;
  }

  /// Makes the tables agree with the maps.
  void settle(Stream& stream, const char* action) {
    require_owner(stream, dense.backend, "module");
    if (!waiting.empty() || dense.phase == TableBatchedEmbedding::State::Phase::awaits_backward)
      throw Error(action, "a batch has been remapped, but has not finished its step",
                  "finish it, or call release_all");
    restart_rows(stream, batches);
    module.flush(stream);
  }

  checkpoint::SavedTable saved(std::size_t t) const {
    checkpoint::SavedTable table(dense.options.tables[t], dense.options.optimizer.type, dense.step);
    table.set_map(maps[t]->config());
    table.map_step = batches;
    return table;
  }

  std::function<std::int64_t()> clock;
  Maps maps;
  TableBatchedEmbedding module;
  TableBatchedEmbedding::State& dense;

  RawBatch raw;
  std::int64_t batches = 0;
  std::deque<Remapped> waiting;
  std::deque<Restarts> restarts;  ///< Those not yet made, in order.
  std::vector<Restarts> redone;   ///< Those to make again after the next backward.
  Buffer<Row> current_rows;
  Buffer<std::uint8_t> owned;
  Buffer<Slot> staged_slots;
  Buffer<RawId> staged_ids;
};

ManagedCollisionEmbedding::ManagedCollisionEmbedding(Stream& stream,
                                                     ManagedCollisionOptions options) {
  const EmbeddingOptions embedding = with_defaults(options.embedding, {Module::mch, Module::hash});
  state_ = std::make_unique<State>(stream, embedding, std::move(options));
}
ManagedCollisionEmbedding::ManagedCollisionEmbedding(ManagedCollisionEmbedding&&) noexcept =
    default;
ManagedCollisionEmbedding& ManagedCollisionEmbedding::operator=(
    ManagedCollisionEmbedding&&) noexcept = default;
ManagedCollisionEmbedding::~ManagedCollisionEmbedding() = default;

std::int64_t ManagedCollisionEmbedding::output_size(const JaggedView& batch) const {
  return state_->module.output_size(batch);
}

void ManagedCollisionEmbedding::prefetch(Stream& stream, const JaggedView& batch) {
  State& s = *state_;
  s.take(stream, batch);
  s.dense.require_may_prefetch();
  s.remap(stream);
  s.module.prefetch(stream, s.raw.with(s.waiting.back().rows.view()));
}

void ManagedCollisionEmbedding::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  look_up(stream, batch, output, /*ahead=*/false);
}

void ManagedCollisionEmbedding::look_up(Stream& stream, const JaggedView& batch, AnyView output,
                                        bool ahead) {
  State& s = *state_;
  s.take(stream, batch);
  require_floats(stream, output, output_size(batch), "output");
  if (s.waiting.empty()) {
    s.remap(stream);
  } else if (s.waiting.front().runs != s.raw.runs() ||
             s.waiting.front().ids != to_host(stream, s.raw.ids())) {
    throw not_the_prefetched_batch();
  }
  s.redone = s.restart_rows(stream, s.waiting.front().number);
  if (!ahead) s.redone.clear();
  s.current_rows = std::move(s.waiting.front().rows);
  s.waiting.pop_front();
  const JaggedView rows = s.raw.with(s.current_rows.view());
  ahead ? s.module.forward_ahead(stream, rows, output) : s.module.forward(stream, rows, output);
}

void ManagedCollisionEmbedding::backward(Stream& stream, ConstAnyView grad_output,
                                         View<float> grad_per_sample_weights) {
  state_->module.backward(stream, grad_output, grad_per_sample_weights);
  for (const Restarts& fresh : std::exchange(state_->redone, {})) state_->restart(stream, fresh);
}

void ManagedCollisionEmbedding::release() { state_->module.release(); }

void ManagedCollisionEmbedding::release_all() {
  state_->module.release_all();
  state_->waiting.clear();
  state_->redone.clear();
}

void ManagedCollisionEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  State& s = *state_;
  s.settle(stream, "save");
  for (std::size_t t = 0; t < s.maps.size(); ++t) {
    checkpoint.file().save(s.saved(t), s.dense.options.part, [&](checkpoint::TableWriter& writer) {
      writer.append_rows(stream, s.dense.trained[t]);
      append_map(s.maps[t]->state(stream), writer);
    });
  }
}

void ManagedCollisionEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  State& s = *state_;
  require_owner(stream, s.dense.backend, "module");
  std::vector<checkpoint::SavedTable> wanted;
  wanted.reserve(s.maps.size());
  for (std::size_t t = 0; t < s.maps.size(); ++t) wanted.push_back(s.saved(t));
  const auto readers = checkpoint.file().matching(wanted);
  release_all();
  s.restarts.clear();
  s.dense.load(stream, readers);
  for (std::size_t t = 0; t < s.maps.size(); ++t)
    s.maps[t]->load(stream, readers[t]->read_map(s.dense.options.part));
  s.batches = readers.front()->table().map_step;
}

View<const Row> ManagedCollisionEmbedding::remapped() const { return state_->current_rows.view(); }

std::vector<RawId> ManagedCollisionEmbedding::ids(Stream& stream, int index) const {
  require_owner(stream, state_->dense.backend, "module");
  require_table_index(index, state_->dense.options.tables);
  return state_->maps[index]->state(stream).ids;
}

std::int64_t ManagedCollisionEmbedding::uncounted(int index) const {
  require_table_index(index, state_->dense.options.tables);
  return state_->maps[index]->uncounted();
}

StoredTable ManagedCollisionEmbedding::table(Stream& stream, int index) {
  state_->settle(stream, "table");
  return state_->module.table(index);
}

std::int64_t ManagedCollisionEmbedding::step() const { return state_->module.step(); }

void ManagedCollisionEmbedding::set_learning_rate(float learning_rate) {
  state_->module.set_learning_rate(learning_rate);
}

}  // namespace embsim
