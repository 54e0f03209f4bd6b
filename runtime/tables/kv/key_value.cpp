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
  options.feature_table_map =
      spelt_out(std::move(options.feature_table_map), options.tables.size());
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

  void require_between_steps(const Stream& stream, const char* action) const {
    require_owner(stream, backend, "module");
    if (awaits_backward)
      throw Error(action, "a forward is waiting for its backward",
                  "call backward or release first");
  }

  checkpoint::SavedTable saved(const TableSpec& spec) const {
    checkpoint::SavedTable table(spec, options.optimizer.type, step);
    table.buckets = options.buckets;
    table.input_hash_size = spec.rows;
    return table;
  }

  const Backend& backend;
  KeyValueOptions options;
  KeyedBags bags;
  KeyedRows& rows;
  bool awaits_backward = false;
  std::int64_t step = 0;
  std::int64_t evicted = 0;
};

KeyValueEmbedding::KeyValueEmbedding(Stream& stream, KeyValueOptions options)
    : state_(std::make_unique<State>(stream, std::move(options))) {}
KeyValueEmbedding::KeyValueEmbedding(KeyValueEmbedding&&) noexcept = default;
KeyValueEmbedding& KeyValueEmbedding::operator=(KeyValueEmbedding&&) noexcept = default;
KeyValueEmbedding::~KeyValueEmbedding() = default;

std::int64_t KeyValueEmbedding::output_size(const JaggedView& batch) const {
  return state_->bags.output_size(batch);
}

void KeyValueEmbedding::prefetch(Stream& stream, const JaggedView& batch) {
  require_owner(stream, state_->backend, "module");
  state_->bags.prefetch(stream, batch);
}

void KeyValueEmbedding::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  release(stream);
  s.bags.forward(stream, batch, output, s.time_at(s.step + 1));
  s.awaits_backward = true;
  ++s.step;
}

void KeyValueEmbedding::forward_ahead(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  if (std::exchange(s.awaits_backward, false)) --s.step;
  s.bags.forward(stream, batch, output, s.time_at(s.step + 2));
}

void KeyValueEmbedding::reopen(Stream& stream, const JaggedView& batch) {
  State& s = *state_;
  if (std::exchange(s.awaits_backward, true)) return;
  s.bags.admit(stream, batch);
  ++s.step;
}

void KeyValueEmbedding::backward(Stream& stream, ConstAnyView grad_output,
                                 View<float> grad_per_sample_weights) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  if (!s.awaits_backward) throw no_forward_waits();
  s.bags.backward(stream, grad_output, s.options.optimizer, s.step, grad_per_sample_weights);
  release(stream);
}

void KeyValueEmbedding::release(Stream& stream) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  if (!std::exchange(s.awaits_backward, false)) return;
  if (is_due(s.options.eviction, s.step, s.rows.counts().rows, s.rows.config().layout.bytes()))
    evict(stream);
}

void KeyValueEmbedding::release_all(Stream& stream) {
  state_->rows.drop_prefetched();
  release(stream);
}

std::int64_t KeyValueEmbedding::evict(Stream& stream) {
  State& s = *state_;
  s.require_between_steps(stream, "evict");
  const std::int64_t evicted = evict_rows(stream, s.rows, s.options.eviction, s.time_at(s.step));
  s.evicted += evicted;
  return evicted;
}

KeyValueTable KeyValueEmbedding::table(Stream& stream, int index) {
  const State& s = *state_;
  s.require_between_steps(stream, "table");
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
  s.require_between_steps(stream, "save");
  for (int t = 0; t < std::ssize(s.options.tables); ++t) {
    checkpoint.file().save(s.saved(s.options.tables[t]), s.options.part,
                           [&](checkpoint::TableWriter& writer) {
                             save_rows(stream, s.rows, t, s.options.part, writer);
                           });
  }
}

void KeyValueEmbedding::load(Stream& stream, const Checkpoint& checkpoint) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  std::vector<checkpoint::SavedTable> wanted;
  for (const TableSpec& table : s.options.tables) wanted.push_back(s.saved(table));
  const auto readers = checkpoint.file().matching(wanted);
  s.awaits_backward = false;
  s.rows.drop_prefetched();
  for (int t = 0; t < std::ssize(readers); ++t) {
    s.rows.scan(stream, {.table = t, .whole = false}, [](Record record) {
      record.invalidate();
      return true;
    });
    load_rows(stream, s.rows, t, s.options.part, *readers[t]);
  }
  s.step = readers.front()->table().step;
}

std::int64_t KeyValueEmbedding::step() const { return state_->step; }

void KeyValueEmbedding::set_learning_rate(float learning_rate) {
  change_learning_rate(state_->options.optimizer, learning_rate);
}

KeyValueCounters KeyValueEmbedding::counters() const {
  const KeyedRowCounts& counts = state_->rows.counts();
  return {counts.rows,
          counts.rows * state_->rows.config().layout.bytes(),
          state_->evicted,
          counts.distinct_lookups,
          counts.distinct_misses,
          counts.scratch_rows};
}

}  // namespace embsim
