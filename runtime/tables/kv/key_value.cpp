#include "embsim/key_value.h"

#include <cmath>

#include "core/base/memory.h"
#include "core/ops/preconditions.h"
#include "runtime/tables/checkpoint/local_tables.h"
#include "runtime/tables/kv/eviction.h"
#include "runtime/tables/kv/eviction_rounds.h"
#include "runtime/tables/kv/keyed_bags.h"
#include "runtime/tables/tbe/embedding_options.h"

namespace embsim {
namespace {

using checkpoint::Array;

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
  if (!options.table_seeds.empty())
    require_size(std::ssize(options.table_seeds), std::ssize(options.tables), "table_seeds");
  require_count(options.first_column + 1L, kMaxDim, "first_column + 1");
  require_eviction(options.eviction);
  constexpr float kLargestHalf = 65504;
  if (!std::isfinite(options.init_range) || options.init_range < 0 ||
      (first.dtype == DType::fp16 && options.init_range > kLargestHalf))
    throw Error("init_range", fmt::format("is {}", options.init_range),
                "give from 0 to the most that the tables' type holds");
  if (options.folder.empty() == uses_ssd(options.store))
    throw Error("folder",
                options.folder.empty() ? "is not given" : "is given, but the store is not on disk",
                "rocksdb and dram_ssd need one, and no other store does");
  if (options.store == Store::dram_ssd ? options.dram_rows <= 0 : options.dram_rows != 0)
    throw Error("dram_rows", fmt::format("is {}", options.dram_rows),
                "the store dram_ssd needs it above 0, and no other store takes it");
  if (!(options.admit_chance > 0 && options.admit_chance <= 1))
    throw Error("admit_chance", fmt::format("is {}", options.admit_chance),
                "give above 0, and at most 1");
  if (options.memory_bytes < 1 << 20)
    throw Error("memory_bytes", fmt::format("is {}", options.memory_bytes), "give at least 1 MiB");
  options.feature_table_map = spelt_out(std::move(options.feature_table_map), options.tables);
  require_feature_scores(options.eviction, std::ssize(options.feature_table_map));
  return options;
}

std::unique_ptr<RowStore> make_store(const KeyedRowsConfig& config,
                                     const KeyValueOptions& options) {
  if (options.store == Store::dram) return make_dram_store(config);
  auto ssd =
      make_rocksdb_store(config, options.folder / fmt::format("embsim-rows-{}", options.part.index),
                         options.memory_bytes);
  if (options.store == Store::rocksdb) return ssd;
  return make_dram_ssd_store(config.layout, options.dram_rows, std::move(ssd));
}

std::unique_ptr<KeyedRows> make_rows(Stream& stream, const KeyValueOptions& options) {
  const TableSpec& first = options.tables.front();
  KeyedRowsConfig config{{},
                         {first.dim, first.dtype, state_widths(options.optimizer.type, first.dim)},
                         {{}, options.init_range, options.first_column, options.table_seeds}};
  for (int t = 0; t < std::ssize(options.tables); ++t)
    config.fresh.seeds.push_back(weights_seed(options, t, t));
  if (most_rows(options.eviction, config.layout.bytes_in_dram()) == 0) {
    throw Error("eviction.max_bytes", fmt::format("is {}", options.eviction.max_bytes),
                fmt::format("one row takes {}", config.layout.bytes_in_dram()));
  }
  for (const TableSpec& table : options.tables)
    config.tables.push_back(Buckets::over(table.rows, options.buckets));
  if (options.store == Store::resident) return make_resident_rows(stream, config);
  return make_cached_rows(stream, config, options.cache_sets, make_store(config, options));
}

void append_floats(Record record, int at, int count, std::vector<float>& values) {
  for (int c = 0; c < count; ++c) values.push_back(record.get<float>(at + c * sizeof(float)));
}

/// The bytes of a record that go to one array.
struct Column {
  Array array;
  int first;
  int bytes;
};

std::array<Column, 5> columns_of(const RecordLayout& layout) {
  return {{{Array::weight_id, 0, sizeof(RawId)},
           {Array::metadata, sizeof(TableKey), sizeof(Usage)},
           {Array::momentum1, RecordLayout::kMomentum1At, layout.momentum1_bytes()},
           {Array::momentum2, layout.momentum2_at(), layout.momentum2_bytes()},
           {Array::weight, layout.weights_at(), layout.weights_bytes()}}};
}

struct KeyValueTables final : LocalTables {
  KeyValueTables(Stream& stream, const KeyValueOptions& options)
      : LocalTables(stream.backend(), options, options.tables),
        eviction(options.eviction),
        clock(options.clock),
        free_bytes(options.free_memory),
        store(options.store),
        admit_chance(options.admit_chance),
        bags(backend, make_rows(stream, options), options.feature_table_map, specs.front().pooling,
             part, increments_of(eviction, options.feature_table_map.size())) {}

  std::shared_ptr<ModuleBatch> make_batch() override;

  void flush_rows(Stream& stream, const char* action) override {
    require_backend(stream);
    if (std::ranges::count(batches_in_training(), ModuleBatch::Stage::looked_up,
                           &ModuleBatch::stage) > 0)
      throw Error(action, "a forward is waiting for its backward",
                  "call backward or release first");
  }

  void describe_keys(int table, checkpoint::SavedTable& saved) const override {
    saved.buckets = rows.config().tables[table].count;
    saved.input_hash_size = specs[table].rows;
    saved.pauses = timer.pauses();
    saved.has_scores = has_scores();
  }

  // Neither this nor a load holds more than a chunk of the rows in memory.
  void write_keys(Stream& stream, int table, checkpoint::TableWriter& writer) override {
    const OwnedBuckets buckets(rows.config().tables[table], part);
    const std::array columns = columns_of(layout);
    std::vector<std::int64_t> counts(buckets.size());
    rows.scan(stream, table, [&](Record record) {
      for (const auto [array, first, bytes] : columns)
        writer.append(array, {record.bytes().data() + first, bytes});
      ++counts[buckets.all.of(record.tag().key) - buckets.first];
    });
    for (const std::int64_t count : counts) {
      writer.append_row(Array::bucket, {count});
      if (timer.pauses()) writer.append_row(Array::paused_until, {timer.paused_until});
    }
  }

  void finish_load(Stream& stream, const std::vector<checkpoint::TableReader>& readers) override {
    due_step = timer.paused_until = 0;
    rows.evict(stream, {});
    for (int t = 0; t < std::ssize(readers); ++t) {
      const OwnedBuckets buckets(rows.config().tables[t], part);
      for (const std::int64_t step :
           readers[t].read<std::int64_t>(Array::paused_until, {buckets.first, buckets.size()}))
        timer.paused_until = timer.pauses() ? std::max(timer.paused_until, step) : 0;
      const RowRange range = readers[t].rows_of(part);
      rows.reserve(stream, rows.size() + range.count);
      for (const RowRange& chunk : readers[t].chunks(range))
        load_chunk(stream, t, readers[t], chunk);
    }
  }

  void load_chunk(Stream& stream, int table, const checkpoint::TableReader& reader,
                  const RowRange& chunk) {
    Records records(layout, chunk.count);
    for (std::int64_t i = 0; i < chunk.count; ++i) records[i].set(TableKey{0, table, 1});
    for (const auto [array, first, bytes] : columns_of(layout)) {
      const auto column = reader.read<std::byte>(array, chunk);
      for (std::int64_t i = 0; i < chunk.count; ++i)
        std::copy_n(column.data() + i * bytes, bytes, records[i].bytes().data() + first);
    }
    // Under another rule than the saved one, a lookup is worth a score of 1.
    for (std::int64_t i = 0; i < chunk.count && reader.table().has_scores != has_scores(); ++i) {
      const auto [last_seen, count] = records[i].usage();
      records[i].set(Usage{last_seen, has_scores() ? count * kScoreUnit : count / kScoreUnit});
    }
    rows.insert(stream, records);
  }

  bool has_scores() const { return eviction.rule == EvictionRule::feature_score; }

  std::int64_t time_at(std::int64_t step) const { return clock ? clock() : step; }

  std::int64_t evict(Stream& stream, std::int64_t step) {
    bags.forget_slots();
    const std::int64_t gone = evict_rows(stream, rows, eviction, time_at(step));
    evicted += gone;
    if (timer.pauses()) timer.note_round(step, rows.size());
    return gone;
  }

  bool is_short_of_memory(std::int64_t step) const {
    if (!checks_free_memory(eviction, step)) return false;
    return (free_bytes ? free_bytes() : static_cast<std::int64_t>(free_memory())) <
           eviction.min_free_bytes;
  }

  /// Runs a round of eviction if one is due, now that the batch of `step` has ended. A round waits
  /// for the batches before its own, whose rows it might take before their update.
  void evict_if_due(Stream& stream, std::int64_t step) {
    // The bound comes first, since only the exact size has to wait for a GPU.
    if ((timer.is_due(step, rows.most_rows()) && timer.is_due(step, rows.size())) ||
        is_short_of_memory(step))
      due_step = std::max(due_step, step);
    const auto is_earlier = [&](const ModuleBatch* other) {
      return other->stage == ModuleBatch::Stage::looked_up && other->step < due_step;
    };
    if (due_step > 0 && std::ranges::none_of(batches_in_training(), is_earlier))
      evict(stream, std::exchange(due_step, 0));
  }

  Eviction eviction;
  std::function<std::int64_t()> clock;
  std::function<std::int64_t()> free_bytes;
  Store store;
  bool is_resident = store == Store::resident;
  double admit_chance;
  KeyedBags bags;
  KeyedRows& rows = bags.rows();
  const RecordLayout& layout = rows.config().layout;
  EvictionTimer timer{eviction, layout.bytes_in_dram()};
  std::int64_t evicted = 0;
  std::int64_t due_step = 0;  ///< The step whose round of eviction is yet to run, or 0.
};

class KeyValueBatch final : public ModuleBatch {
 public:
  explicit KeyValueBatch(KeyValueTables& tables) : tables_(tables), keys_(tables.backend) {
    is_under_way = !tables.is_resident;
  }

  ConstAnyView ids() const override { return keys_.copy.view().indices; }

  void prefetch(Stream& stream, const JaggedView& batch) override {
    keys_.is_training = is_training;
    tables_.bags.prefetch(stream, batch, keys_);
  }

  void take_again(Stream& stream, const JaggedView& batch) override {
    // Resident rows need no reading, so there any batch may follow a prefetch.
    if (tables_.is_resident) return prefetch(stream, batch);
    tables_.bags.take_again(stream, batch, keys_);
  }

  void forward(Stream& stream, AnyView output) override {
    keys_.admission = {tables_.admit_chance, step};
    tables_.bags.forward(stream, keys_, output, is_training ? tables_.time_at(step) : 0);
  }

  void backward(Stream& stream, ConstAnyView grad_output,
                View<float> grad_per_sample_weights) override {
    tables_.bags.backward(stream, keys_, grad_output, tables_.optimizer, step,
                          grad_per_sample_weights);
  }

  void release(Stream* stream, bool was_looked_up) override {
    keys_.ticket = nullptr;
    if (stream != nullptr && was_looked_up && is_training) tables_.evict_if_due(*stream, step);
  }

 private:
  KeyValueTables& tables_;
  KeyedBatch keys_;
};

std::shared_ptr<ModuleBatch> KeyValueTables::make_batch() {
  return std::make_shared<KeyValueBatch>(*this);
}

KeyValueTables& tables_of(const KeyValueEmbedding& module) {
  return static_cast<KeyValueTables&>(module.local_tables());
}

}  // namespace

KeyValueEmbedding::KeyValueEmbedding(Stream& stream, KeyValueOptions options)
    : LocalEmbedding(std::make_unique<KeyValueTables>(stream, with_defaults(std::move(options)))) {}

std::int64_t KeyValueEmbedding::evict(Stream& stream) {
  local_tables().flush_rows(stream, "evict");
  return tables_of(*this).evict(stream, step());
}

KeyValueTable KeyValueEmbedding::table(Stream& stream, int index) {
  KeyValueTables& tables = tables_of(*this);
  tables.flush_rows(stream, "table");
  require_table_index(index, tables.specs);
  const RecordLayout& layout = tables.layout;
  KeyValueTable table;
  tables.rows.scan(stream, index, [&](Record record) {
    table.keys.push_back(record.tag().key);
    for (int c = 0; c < layout.dim; ++c) table.weights.push_back(record.weight(layout, c));
    append_floats(record, RecordLayout::kMomentum1At, layout.state.momentum1, table.momentum1);
    append_floats(record, layout.momentum2_at(), layout.state.momentum2, table.momentum2);
    table.last_seen.push_back(record.usage().last_seen);
    table.counts.push_back(record.usage().count);
  });
  return table;
}

KeyValueCounters KeyValueEmbedding::counters() const {
  const KeyValueTables& tables = tables_of(*this);
  const std::int64_t rows = tables.rows.size();
  const auto [tiers, unplaced] = tables.rows.cache_counters();
  return {rows,
          rows * tables.layout.bytes_in_dram(),
          tables.evicted,
          tiers.lookups,
          tiers.misses,
          unplaced,
          tiers.counts(tables.store, tables.layout.bytes_in_store())};
}

}  // namespace embsim
