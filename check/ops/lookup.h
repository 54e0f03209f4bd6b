#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "check/call_arrays.h"
#include "core/portable/random.h"
#include "embsim/forward.h"
#include "reference/plain/forward.h"
#include "runtime/tables/tbe/row_cache.h"

// What the problems of forward and backward share.

namespace embsim {

class CaseIo;

/// Says that a table stands for a far taller one, of which it holds some rows. The other rows are
/// zero. Only a user's kernel gets the tall table: the oracle and the backends get the short one.
struct TallTable {
  int table = 0;
  Row height = 0;
  Parts rows{};  ///< Where each row of the short table lies in the tall one.

  void describe(CaseIo& io);
};

/// Tables on the host. Each backend gets one copy, however many problems read them.
class CheckTables {
 public:
  /// Adds a table, whose `rows` have two dimensions. Bytes are taken as quantised rows of `like`'s
  /// width and format.
  void add(std::string name, HostArray rows, const TableView& like = {});
  /// Adds a table of random values, each of which the type `exact_in` holds too.
  void add_random(std::string name, std::int64_t rows, int dim, DType dtype, Random& random,
                  DType exact_in = DType::fp32);
  void make_tall(TallTable tall) { tall_[tall.table] = std::move(tall); }

  int size() const { return static_cast<int>(tables_.size()); }
  bool any_quantized() const;
  const HostArray& at(int table) const { return tables_[table]; }
  const std::string& name(int table) const { return names_[table]; }
  /// The tall table that a table stands for, or null.
  const TallTable* tall(int table) const;
  /// The number by which a user knows a row.
  Row row_number(int table, Row row) const;
  std::span<const TableView> on_host() const { return views_; }
  /// The tables in the memory of the stream's backend. No `add` may follow.
  std::span<const TableView> on(Stream& stream);

 private:
  struct Staged {
    std::vector<StagedArray> arrays;
    std::vector<TableView> views;
  };

  std::vector<std::string> names_;
  std::vector<HostArray> tables_;
  std::vector<TableView> views_;
  std::map<int, TallTable> tall_;
  std::map<const Backend*, Staged> staged_;
};

/// The inputs of `tbe_forward`, on the host.
struct ForwardInputs {
  std::shared_ptr<CheckTables> tables = std::make_shared<CheckTables>();
  std::vector<int> feature_table_map{};
  TypedBatch batch{};
  Pooling pooling = Pooling::sum;
  DType output_dtype = DType::fp32;
  /// If given, backends work through a small cache with lines of this type, which must hold the
  /// tables' values exactly.
  std::optional<DType> cache_lines{};

  ForwardArgs on_host() const {
    return {tables->on_host(), feature_table_map, batch.view(), pooling};
  }
  std::int64_t output_size() const { return forward_output_size(on_host()); }
  /// Throws if an output or its gradient has the right size, but the wrong number of rows.
  void require_output_shape(const std::string& name, const HostArray& output) const;
  /// The keys of a case of `tbe_forward`.
  void describe(CaseIo& io);
};

/// The problem of `tbe_forward` on these inputs.
std::unique_ptr<Problem> forward_problem(ForwardInputs inputs);

/// The cache of a problem that has `cache_lines`, which does nothing for any other problem. The
/// cache has one set, so rows are evicted and some lookups find no line. Table 1 is left uncached.
class SmallCache {
 public:
  /// Prefetches other rows, and then the batch. `args` is in the stream's memory.
  SmallCache(Stream& stream, const ForwardInputs& inputs, const ForwardArgs& args,
             const Optimizer& optimizer = {});

  CachedRows rows() const { return cache_ ? cache_->at(locations_.view()) : CachedRows(); }
  /// Brings the rows home, some by eviction and the rest by a flush.
  void write_back(Stream& stream);

 private:
  void prefetch_every(Stream& stream, LinearId stride);

  std::unique_ptr<RowCache> cache_;
  LinearIdBuffer ids_;
  Buffer<CacheLine> locations_;
};

/// Some bags of a lookup as a lookup of their own, without a cache, and with only the features,
/// tables and rows that they use.
struct LookupSlice {
  /// An index that `keeps` rejects is left out, or with `keeps_lengths` pruned, so that a mean
  /// still counts it. `rows` names rows to keep, by table, although no bag may use them.
  LookupSlice(const ForwardInputs& whole, const std::vector<plain::Bag>& bags,
              const std::function<bool(int table, std::int64_t position)>& keeps,
              bool keeps_lengths = false, std::map<int, Parts> rows = {});

  /// A lookup's fine parts, which are the positions of its indices and then its empty bags.
  static Parts fine_parts(const ForwardInputs& whole);
  /// The slice with only those fine parts.
  static LookupSlice thinned(const ForwardInputs& whole, const Parts& parts);

  /// Cuts an array that is laid out as the whole's output.
  HostArray cut_output(const HostArray& output) const;

  ForwardInputs inputs;
  /// The rows that the slice keeps of each table, both numbered as in the whole lookup.
  std::map<int, Parts> rows_of_table;
  Parts positions;  ///< Where each index was in the whole lookup.

 private:
  void cut_tables(const ForwardInputs& whole);

  /// Where each bag, or without pooling each index, lies in the whole's output. Padding has -1.
  std::vector<std::int64_t> output_starts_;
};

}  // namespace embsim
