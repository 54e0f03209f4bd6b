#include "embsim/key_value.h"

#include <cmath>

#include "core/names.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/kv/eviction.h"
#include "runtime/tables/kv/keyed_bags.h"
#include "runtime/tables/kv/saved_rows.h"
#include "runtime/tables/kv/stores.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

KeyValueOptions with_defaults(KeyValueOptions options) {
  require_tables(options.tables, {Module::kv});
  const TableSpec& first = options.tables.front();
  for (std::size_t t = 0; t < options.tables.size(); ++t) {
    if (options.tables[t].dim == first.dim && options.tables[t].dtype == first.dtype) continue;
    throw table_error(options.tables, t, "differs in width or type from the first table",
                      "make a module for each width and type");
  }
  require_optimizer(options.optimizer);
  require_count(options.buckets, Buckets::kMost, "buckets");
  require_part(options.part);
  require_count(options.first_column + 1L, kMaxDim, "first_column + 1");
  require_eviction(options.eviction);
  constexpr float kLargestHalf = 65504;
  if (!std::isfinite(options.init_range) || options.init_range < 0 ||
      (first.dtype == DType::fp16 && options.init_range > kLargestHalf))
    throw Error("init_range", fmt::format("is {}", options.init_range),
                "give from 0 to the most that the tables' type holds");
  if (options.folder.empty() == (options.store == Store::rocksdb))
    throw Error("folder",
                options.folder.empty() ? "is not given" : "is given, but the store is not rocksdb",
                "RocksDB needs one, and no other store does");
  if (options.memory_bytes < 1 << 20)
    throw Error("memory_bytes", fmt::format("is {}", options.memory_bytes), "give at least 1 MiB");
  options.feature_table_map = spelt_out(std::move(options.feature_table_map), options.tables);
  return options;
}

std::unique_ptr<KeyedRows> make_rows(Stream& stream, const KeyValueOptions& options) {
  const TableSpec& first = options.tables.front();
  KeyedRowsConfig config{{},
                         {first.dim, first.dtype, state_widths(options.optimizer.type, first.dim)},
                         {options.optimizer.seed, options.init_range, options.first_column}};
  if (most_rows(options.eviction, config.layout.bytes()) == 0) {
    throw Error("eviction.max_bytes", fmt::format("is {}", options.eviction.max_bytes),
                fmt::format("one row takes {}", config.layout.bytes()));
  }
  for (const TableSpec& table : options.tables)
    config.tables.push_back(Buckets::over(table.rows, options.buckets));
  if (options.store == Store::resident) return make_resident_rows(stream, config);
  return make_cached_rows(
      stream, config, options.cache_sets,
      options.store == Store::dram
          ? make_dram_store(config)
          : make_rocksdb_store(config,
                               options.folder / fmt::format("embsim-rows-{}", options.part.index),
                               options.memory_bytes));
}

void append_floats(Record record, int at, int count, std::vector<float>& values) {
  for (int c = 0; c < count; ++c) values.push_back(record.get<float>(at + c * sizeof(float)));
}

}  // namespace

struct KeyValueEmbedding::State {
  State(Stream& stream, KeyValueOptions given)
      : backend(stream.backend()),
        options(with_defaults(std::move(given))),
        bags(backend, make_rows(stream, options), options.feature_table_map,
             options.tables.front().pooling, options.part),
        rows(bags.rows()) {}

  std::int64_t time_at(std::int64_t at_step) const {
    return options.clock ? options.clock() : at_step;
  }

  std::int64_t evict(Stream& stream, std::int64_t step) {
    bags.forget_slots();
    const std::int64_t gone = evict_rows(stream, rows, options.eviction, time_at(step));
    evicted += gone;
    return gone;
  }

  checkpoint::SavedTable saved(const TableSpec& spec, std::int64_t step) const {
    checkpoint::SavedTable table(spec, options.optimizer.type, step);
    table.buckets = options.buckets;
    table.input_hash_size = spec.rows;
    return table;
  }

  const Backend& backend;
  KeyValueOptions options;
  KeyedBags bags;
  KeyedRows& rows;
  std::int64_t evicted = 0;
  std::int64_t due_step = 0;  ///< That of a round of eviction which is yet to run, or 0.
};

KeyValueEmbedding::KeyValueEmbedding(Stream& stream, KeyValueOptions options)
    : KeyValueEmbedding(std::make_unique<State>(stream, std::move(options))) {}
KeyValueEmbedding::KeyValueEmbedding(std::unique_ptr<State> state)
    : EmbeddingModule(state->backend, state->options.tables, state->options.feature_table_map),
      state_(std::move(state)) {}
KeyValueEmbedding::KeyValueEmbedding(KeyValueEmbedding&&) noexcept = default;
KeyValueEmbedding& KeyValueEmbedding::operator=(KeyValueEmbedding&&) noexcept = default;
KeyValueEmbedding::~KeyValueEmbedding() = default;

std::shared_ptr<ModuleBatch> KeyValueEmbedding::make_batch(const Backend& backend) {
  return std::make_shared<KeyedBatch>(backend);
}

void KeyValueEmbedding::do_prefetch(Stream& stream, const JaggedView& batch, ModuleBatch& own) {
  own.is_under_way = state_->options.store != Store::resident;
  state_->bags.prefetch(stream, batch, static_cast<KeyedBatch&>(own));
}

void KeyValueEmbedding::do_take_again(Stream& stream, const JaggedView& batch, ModuleBatch& own) {
  // Resident rows need no reading, so there any batch may follow a prefetch.
  if (state_->options.store == Store::resident) return do_prefetch(stream, batch, own);
  static_cast<KeyedBatch&>(own).raw.take_again(stream, batch, state_->options.feature_table_map);
}

void KeyValueEmbedding::do_forward(Stream& stream, ModuleBatch& own, AnyView output) {
  const std::int64_t now = own.is_training ? state_->time_at(own.step) : 0;
  state_->bags.forward(stream, static_cast<KeyedBatch&>(own), output, now);
}

void KeyValueEmbedding::do_backward(Stream& stream, ModuleBatch& own, ConstAnyView grad_output,
                                    View<float> grad_per_sample_weights) {
  state_->bags.backward(stream, static_cast<KeyedBatch&>(own), grad_output,
                        state_->options.optimizer, own.step, grad_per_sample_weights);
}

void KeyValueEmbedding::do_release(Stream* stream, ModuleBatch& own, bool was_looked_up) {
  State& s = *state_;
  static_cast<KeyedBatch&>(own).ticket = nullptr;
  if (stream == nullptr || !was_looked_up || !own.is_training) return;
  if (is_due(s.options.eviction, own.step, s.rows.size(), s.rows.config().layout.bytes()))
    s.due_step = std::max(s.due_step, own.step);
  // A round waits for the batches before its own, whose rows it might take before their update.
  const auto is_earlier = [&](const ModuleBatch* other) {
    return other->stage == ModuleBatch::Stage::looked_up && other->step < s.due_step;
  };
  if (s.due_step > 0 && std::ranges::none_of(batches_in_training(), is_earlier))
    s.evict(*stream, std::exchange(s.due_step, 0));
}

void KeyValueEmbedding::require_between_steps(const Stream& stream, const char* action) const {
  require_backend(stream);
  if (std::ranges::count(batches_in_training(), ModuleBatch::Stage::looked_up,
                         &ModuleBatch::stage) > 0)
    throw Error(action, "a forward is waiting for its backward", "call backward or release first");
}

std::int64_t KeyValueEmbedding::evict(Stream& stream) {
  require_between_steps(stream, "evict");
  return state_->evict(stream, step());
}

KeyValueTable KeyValueEmbedding::table(Stream& stream, int index) {
  const State& s = *state_;
  require_between_steps(stream, "table");
  require_table_index(index, s.options.tables);
  const RecordLayout& layout = s.rows.config().layout;
  KeyValueTable table;
  s.rows.scan(stream, {.table = index, .ordered = true}, [&](Record record) {
    table.keys.push_back(record.tag().key);
    for (int c = 0; c < layout.dim; ++c) table.weights.push_back(record.weight(layout, c));
    append_floats(record, RecordLayout::kMomentum1At, layout.state.momentum1, table.momentum1);
    append_floats(record, layout.momentum2_at(), layout.state.momentum2, table.momentum2);
    table.last_seen.push_back(record.usage().last_seen);
    table.counts.push_back(record.usage().count);
    return false;
  });
  return table;
}

void KeyValueEmbedding::save(Stream& stream, CheckpointWriter& checkpoint) {
  const State& s = *state_;
  require_between_steps(stream, "save");
  for (int t = 0; t < std::ssize(s.options.tables); ++t) {
    checkpoint.file().save(s.saved(s.options.tables[t], step()), s.options.part,
                           [&](checkpoint::TableWriter& writer) {
                             save_rows(stream, s.rows, t, s.options.part, writer);
                           });
  }
}

void KeyValueEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  State& s = *state_;
  require_backend(stream);
  std::vector<checkpoint::SavedTable> wanted;
  for (const TableSpec& table : s.options.tables) wanted.push_back(s.saved(table, step()));
  const auto readers = checkpoint.file().matching(wanted);
  release_all();
  s.due_step = 0;
  for (int t = 0; t < std::ssize(readers); ++t) {
    s.rows.scan(stream, {.table = t, .whole = false}, [](Record record) {
      record.invalidate();
      return true;
    });
    load_rows(stream, s.rows, t, s.options.part, *readers[t]);
  }
  set_step(readers.front()->table().step);
}

void KeyValueEmbedding::set_learning_rate(float learning_rate) {
  change_learning_rate(state_->options.optimizer, learning_rate);
}

KeyValueCounters KeyValueEmbedding::counters() const {
  const KeyedRows& rows = state_->rows;
  const CacheCounters cache = rows.cache_counters();
  return {rows.size(),           rows.size() * rows.config().layout.bytes(),
          state_->evicted,       cache.distinct_lookups,
          cache.distinct_misses, cache.uvm.num_conflict_unique_misses};
}

}  // namespace embsim
