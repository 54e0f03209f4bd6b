#include "runtime/tables/tbe/row_cache.h"

#include <algorithm>

#include "core/ops/operator_table.h"

namespace embsim {

RowCache::RowCache(Stream& stream, const CacheConfig& config,
                   const std::vector<CachedTable>& tables, DType line_type,
                   const Optimizer& optimizer)
    : directory_(make_cache_directory(stream, config)),
      tables_on_host_(tables),
      tables_(stream.backend()),
      owners_(stream.backend(), config.sets * config.ways()),
      bytes_(stream.backend()),
      insertions_(stream.backend()),
      stochastic_(optimizer.stochastic_rounding),
      first_key_(fmix64(~optimizer.seed)) {  // Apart from the keys of the optimizer's own draws.
  int widest = 1;
  for (const CachedTable& table : tables) widest = std::max(widest, table.dim);
  const int stride = ceil_div(widest, CacheLines::kAlignment) * CacheLines::kAlignment;
  lines_ = {bytes_.resize(owners_.size() * stride * size_of(line_type)).data(), line_type, stride};
  tables_.assign(stream, tables);
  stream.fill(owners_.view(), 0xff);
}

void RowCache::prefetch(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations) {
  const View<Insertion> insertions = insertions_.resize(ids.size());
  directory_->prefetch(stream, ids, locations, insertions);
  // Rows move pass by pass, because a later pass may bring back what an earlier one evicted.
  const std::int64_t length = directory_->config().multipass.pass_length(ids.size());
  for (std::int64_t first = 0; first < ids.size(); first += length) {
    move(stream, RowMoves::replace,
         insertions.subview(first, std::min(length, ids.size() - first)));
  }
}

void RowCache::move(Stream& stream, RowMoves::Direction direction,
                    View<const Insertion> insertions) {
  implementation(stream, &OperatorTable::move_rows, "move_rows")(
      stream, {direction, tables_.view(), tables_on_host_, lines_, owners_.view(), insertions,
               stochastic_, first_key_, directory_->clock().data()});
}

}  // namespace embsim
