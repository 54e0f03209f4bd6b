#include "check/small_cache.h"

#include "embsim/linearize.h"

namespace embsim {

SmallCache::SmallCache(Stream& stream, const ForwardInputs& inputs, const ForwardArgs& args,
                       const Optimizer& optimizer)
    : ids_(stream.backend()), locations_(stream.backend()) {
  if (!inputs.cache_lines) return;
  const DType line_type = *inputs.cache_lines;
  std::vector<CachedTable> cached;
  std::vector<LinearId> first_ids;
  LinearId sentinel = 0;
  for (int t = 0; t < std::ssize(args.tables); ++t) {
    const TableView& table = args.tables[t];
    const DType dtype = table.weights.dtype();
    first_ids.push_back(t != 1 && can_cache(line_type, dtype) ? sentinel : -1);
    if (first_ids.back() < 0) continue;
    cached.push_back({const_cast<void*>(table.weights.data()), sentinel, table.dim, t, dtype});
    sentinel += table.rows();
  }
  std::vector<std::int64_t> cumsum;
  for (int f = 0; f < args.batch.shape.features(); ++f)
    cumsum.push_back(first_ids[args.table_index(f)]);
  cumsum.push_back(sentinel);

  const CacheConfig config{.sentinel = sentinel, .multipass = {2, 1}};
  cache_ = std::make_unique<RowCache>(stream, config, cached, line_type, optimizer);
  prefetch_every(stream, 2);
  const std::int64_t n = args.batch.indices.size();
  linearize_cache_indices(stream, CacheSpace(cumsum), args.batch, ids_.resize(n));
  cache_->prefetch(stream, ids_.view(), locations_.resize(n));
}

void SmallCache::write_back(Stream& stream) {
  if (!cache_) return;
  prefetch_every(stream, 5);
  cache_->flush(stream);
}

void SmallCache::prefetch_every(Stream& stream, LinearId stride) {
  std::vector<LinearId> ids;
  for (LinearId id = cache_->directory().config().sentinel; id >= 0; id -= stride)
    ids.push_back(id);
  cache_->prefetch(stream, ids_.assign(stream, ids));
}

}  // namespace embsim
