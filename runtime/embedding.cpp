#include "embsim/embedding.h"

#include <algorithm>

#include "core/memory.h"
#include "core/preconditions.h"
#include "core/row_cache.h"
#include "core/text.h"
#include "embsim/linearize.h"
#include "runtime/embedding_options.h"
#include "runtime/owned_table.h"

// Forward and backward each find their own batch's rows anew whenever a prefetch may have moved
// them. So a prefetch decides only which rows are near, and can never make a result wrong.

namespace embsim {
namespace {

constexpr const char* kNeedsPipeline = "set cache.prefetch_pipeline to prefetch ahead";

/// A batch in the module's own memory, where the bounds check may repair it.
struct KeptBatch {
  explicit KeptBatch(const Backend& backend)
      : indices(backend), offsets(backend), weights(backend), ids(backend) {}

  static AnyView keep(Stream& stream, ConstAnyView values, Buffer<std::byte>& bytes) {
    const AnyView kept(bytes.resize(values.bytes()).data(), values.size(), values.dtype(),
                       stream.backend().memory());
    stream.copy(values, kept);
    return kept;
  }

  Buffer<std::byte> indices, offsets;
  Buffer<float> weights;
  Buffer<LinearId> ids;  ///< If there is a cache.
  JaggedView view;
};

std::vector<OwnedTable> make_tables(Stream& stream, const EmbeddingOptions& options) {
  std::int64_t host_bytes = 0;
  for (const TableSpec& table : options.tables) {
    if (table.placement == Placement::device && stream.backend().memory() == Memory::cuda) continue;
    host_bytes += OwnedTable::bytes(table, options.optimizer.type);
    if (fits_in_memory(host_bytes)) continue;
    throw Error("tables",
                formatted("need over {} MiB with their optimizer's state", host_bytes >> 20),
                "that is more than this machine has: choose smaller tables");
  }
  std::vector<OwnedTable> tables;
  for (const TableSpec& table : options.tables) {
    tables.emplace_back(stream, table, static_cast<int>(tables.size()), options.optimizer);
  }
  return tables;
}

}  // namespace

struct TableBatchedEmbedding::State {
  /// How far the last `forward` has come.
  enum class Phase : std::uint8_t { ended, failed, awaits_backward };

  State(Stream& stream, EmbeddingOptions given)
      : backend(stream.backend()),
        options(completed(std::move(given))),
        space(options.tables, options.feature_table_map),
        owned(make_tables(stream, options)),
        ahead(backend),
        current(backend),
        locations(backend),
        warnings(backend, 1) {
    for (const OwnedTable& table : owned) {
      trained.push_back(table.view());
      views.push_back({table.view().weights, table.view().dim});
    }
    for (const int table : options.feature_table_map) {
      rows_of_feature.push_back(options.tables[table].rows);
    }
    stream.fill(warnings.view(), 0);
    if (space.sentinel() > 0) make_cache(stream);
  }

  void make_cache(Stream& stream) {
    std::vector<CachedTable> tables;
    LinearId first_id = 0;
    for (int t = 0; t < std::ssize(owned); ++t) {
      const TableSpec& table = options.tables[t];
      if (table.placement != Placement::cached) continue;
      tables.push_back({trained[t].weights.data(), first_id, table.dim, t, table.dtype});
      first_id += table.rows;
    }
    const CacheOptions& wanted = options.cache;
    const std::int64_t sets =
        wanted.sets != 0 ? wanted.sets : cache_sets_for(space.sentinel(), wanted.load_factor);
    cache = std::make_unique<RowCache>(stream,
                                       CacheConfig{sets, space.sentinel(), wanted.algorithm,
                                                   wanted.prefetch_pipeline, wanted.multipass},
                                       tables, line_type(options), options.optimizer);
  }

  ForwardArgs lookup_of(const JaggedView& batch) const {
    if (const auto features = std::ssize(rows_of_feature); batch.shape.features() != features) {
      throw Error("batch",
                  formatted("has {}, but the module has {}",
                            counted(batch.shape.features(), "feature"), features),
                  "a module has a feature for each entry of feature_table_map, or else each table");
    }
    return {views, options.feature_table_map, batch, options.tables.front().pooling};
  }

  /// Copies, checks and linearizes.
  void admit(Stream& stream, const JaggedView& batch, BoundsCheckMode mode, KeptBatch& kept) const {
    const AnyView indices = KeptBatch::keep(stream, batch.indices, kept.indices);
    const AnyView offsets = KeptBatch::keep(stream, batch.offsets, kept.offsets);
    kept.view = {batch.shape, indices, offsets,
                 kept.weights.assign(stream, batch.per_sample_weights)};
    bounds_check_indices(stream,
                         {rows_of_feature, batch.shape, indices, offsets, mode, warnings.view()});
    require_batch(stream, kept.view, {indices.size()});
    if (cache) linearize_cache_indices(stream, space, kept.view, kept.ids.resize(indices.size()));
  }

  CachedRows current_rows() const { return cache ? cache->at(locations.view()) : CachedRows(); }

  void require_table(int index) const {
    if (in_range(index, std::ssize(owned))) return;
    throw Error("index",
                formatted("{} names none of the {}", index, counted(std::ssize(owned), "table")),
                "tables are numbered from 0");
  }

  const Backend& backend;
  EmbeddingOptions options;
  CacheSpace space;
  std::vector<OwnedTable> owned;
  std::vector<TrainedTable> trained;
  std::vector<TableView> views;
  std::vector<std::int64_t> rows_of_feature;
  std::unique_ptr<RowCache> cache;  ///< Null if no table is cached.

  KeptBatch ahead;
  KeptBatch current;            ///< The last `forward`'s.
  Buffer<CacheLine> locations;  ///< The current batch's.
  Buffer<std::int64_t> warnings;
  std::vector<std::int64_t> waiting;  ///< The lengths of the prefetched batches, in order.
  Phase phase = Phase::ended;
  bool prefetched_since_forward = false;
  bool flushed = true;
  std::int64_t step = 0;
};

TableBatchedEmbedding::TableBatchedEmbedding(Stream& stream, EmbeddingOptions options)
    : state_(std::make_unique<State>(stream, std::move(options))) {}
TableBatchedEmbedding::TableBatchedEmbedding(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding& TableBatchedEmbedding::operator=(TableBatchedEmbedding&&) noexcept = default;
TableBatchedEmbedding::~TableBatchedEmbedding() = default;

std::int64_t TableBatchedEmbedding::output_size(const JaggedView& batch) const {
  return forward_output_size(state_->lookup_of(batch));
}

void TableBatchedEmbedding::prefetch(Stream& stream, const JaggedView& batch) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  output_size(batch);
  if (!s.cache) return;
  if (!s.waiting.empty() && !s.options.cache.prefetch_pipeline) {
    throw Error("prefetch", "the batch before has not been through forward",
                std::string(kNeedsPipeline) + ", or call release_all to drop it");
  }
  // The count of repairs is left to forward.
  const BoundsCheckMode mode = s.options.bounds_check_mode;
  s.admit(stream, {batch.shape, batch.indices, batch.offsets},
          mode == BoundsCheckMode::warning ? BoundsCheckMode::ignore : mode, s.ahead);
  s.cache->prefetch(stream, s.ahead.ids.view());
  s.waiting.push_back(batch.indices.size());
  s.prefetched_since_forward = true;
}

void TableBatchedEmbedding::forward(Stream& stream, const JaggedView& batch, AnyView output) {
  State& s = *state_;
  const std::int64_t length = batch.indices.size();
  require_owner(stream, s.backend, "module");
  require_floats(stream, output, output_size(batch), "output");
  if (!s.waiting.empty() && s.waiting.front() != length) {
    throw Error("forward",
                formatted("the batch has {}, but the next prefetched one has {}",
                          counted(length, "index", "indices"), s.waiting.front()),
                "pass batches in the order that they were prefetched, or call release_all");
  }

  release();
  s.admit(stream, batch, s.options.bounds_check_mode, s.current);
  if (!s.waiting.empty()) {
    s.cache->directory().locate(stream, s.current.ids.view(), s.locations.resize(length));
    s.waiting.erase(s.waiting.begin());
  } else if (s.cache) {
    s.cache->prefetch(stream, s.current.ids.view(), s.locations.resize(length));
  }
  s.prefetched_since_forward = false;
  s.phase = State::Phase::failed;
  tbe_forward(stream, s.lookup_of(s.current.view), s.current_rows(), output);
  s.phase = State::Phase::awaits_backward;
  ++s.step;
}

void TableBatchedEmbedding::backward(Stream& stream, ConstAnyView grad_output,
                                     View<float> grad_per_sample_weights) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  if (s.phase != State::Phase::awaits_backward) {
    throw Error("backward", "no forward is waiting for it", "call it once after each forward");
  }
  if (s.prefetched_since_forward) {
    if (!s.options.cache.prefetch_pipeline) {
      throw Error("backward", "a prefetch has come between it and its forward", kNeedsPipeline);
    }
    s.cache->directory().locate(stream, s.current.ids.view(), s.locations.view());
  }
  tbe_backward(
      stream,
      {s.trained, s.options.feature_table_map, s.current.view, s.options.tables.front().pooling,
       grad_output, s.options.optimizer, s.step, grad_per_sample_weights},
      s.current_rows());
  s.flushed = !s.cache;
  release();
}

void TableBatchedEmbedding::release() {
  const bool open = std::exchange(state_->phase, State::Phase::ended) != State::Phase::ended;
  if (open && locked_batches() > 0) state_->cache->directory().release();
}

void TableBatchedEmbedding::release_all() {
  release();
  state_->waiting.clear();
  while (locked_batches() > 0) state_->cache->directory().release();
}

void TableBatchedEmbedding::flush(Stream& stream) {
  require_owner(stream, state_->backend, "module");
  if (state_->cache) state_->cache->flush(stream);
  state_->flushed = true;
}

StoredTable TableBatchedEmbedding::table(int index) const {
  const State& s = *state_;
  s.require_table(index);
  if (!s.flushed && s.options.tables[index].placement == Placement::cached) {
    throw Error(formatted("table {}", index), "its newest rows are in the cache",
                "call flush first");
  }
  return {s.trained[index].weights, s.trained[index].momentum1, s.trained[index].momentum2};
}

void TableBatchedEmbedding::load(Stream& stream, int index, const StoredTable& values) {
  State& s = *state_;
  require_owner(stream, s.backend, "module");
  s.require_table(index);
  const bool cached = s.options.tables[index].placement == Placement::cached;
  if (cached && !s.flushed) flush(stream);
  s.owned[index].load(stream, values);
  if (cached) s.cache->reload(stream);
}

std::int64_t TableBatchedEmbedding::step() const { return state_->step; }

void TableBatchedEmbedding::set_step(std::int64_t step) {
  if (step < 0)
    throw Error("step", formatted("{} is negative", step), "give the steps taken so far");
  state_->step = step;
}

void TableBatchedEmbedding::set_learning_rate(float learning_rate) {
  Optimizer changed = state_->options.optimizer;
  changed.learning_rate = learning_rate;
  require_optimizer(changed);
  state_->options.optimizer = changed;
}

int TableBatchedEmbedding::locked_batches() const {
  return state_->cache ? state_->cache->directory().locked_batches() : 0;
}

CacheCounters TableBatchedEmbedding::cache_counters(Stream& stream) const {
  return state_->cache ? state_->cache->directory().counters(stream) : CacheCounters();
}

std::vector<LinearId> TableBatchedEmbedding::cache_state(Stream& stream) const {
  return state_->cache ? state_->cache->owners().to_host(stream) : std::vector<LinearId>();
}

std::int64_t TableBatchedEmbedding::bounds_check_warnings(Stream& stream) const {
  return state_->warnings.to_host(stream).front();
}

}  // namespace embsim
