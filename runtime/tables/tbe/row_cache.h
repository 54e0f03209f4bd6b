#pragma once

#include <memory>
#include <vector>

#include "core/ops/row_moves.h"

namespace embsim {

/// Whether lines of this type can hold the rows of such a table.
inline bool can_cache(DType line, DType table) {
  return line == table || line == DType::fp32 || (line == DType::fp16 && table == DType::fp32);
}

/// A directory with rows in its lines. There is no dirty bit: every row that leaves is written
/// back.
class RowCache {
 public:
  /// The tables are in the backend's memory, and must outlive the cache. `optimizer` says how to
  /// round.
  RowCache(Stream& stream, const CacheConfig& config, const std::vector<CachedTable>& tables,
           DType line_type, const Optimizer& optimizer);

  CacheDirectory& directory() const { return *directory_; }
  /// FBGEMM's `lxu_cache_state`: the id in each line, or -1.
  const LinearIdBuffer& owners() const { return owners_; }
  CachedRows at(View<const CacheLine> locations) const { return {lines_, locations.data()}; }

  /// Takes the directory's step, writes back the rows that are evicted, and fetches the new ones.
  void prefetch(Stream& stream, ConstLinearIdView ids, View<CacheLine> locations = {});
  /// Writes every line back, and leaves it where it is.
  void flush(Stream& stream) { move(stream, RowMoves::write_back, {}); }
  /// Reads every line again from its table.
  void reload(Stream& stream) { move(stream, RowMoves::fetch, {}); }

 private:
  void move(Stream& stream, RowMoves::Direction direction, View<const Insertion> insertions);

  std::unique_ptr<CacheDirectory> directory_;
  std::vector<CachedTable> tables_on_host_;
  Buffer<CachedTable> tables_;
  LinearIdBuffer owners_;
  Buffer<std::byte> bytes_;
  Buffer<Insertion> insertions_;
  CacheLines lines_;
  bool stochastic_;
  std::uint64_t first_key_;
};

}  // namespace embsim
