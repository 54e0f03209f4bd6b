#include "check/ops/lookup.h"

#include <algorithm>
#include <limits>

#include "core/base/text.h"
#include "core/portable/half.h"
#include "embsim/error.h"
#include "embsim/linearize.h"

namespace embsim {
namespace {

using BagsOfFeature = std::map<int, std::vector<plain::Bag>>;

/// Without pooling, one bag holds all of a feature's indices. Fixed batches are padded.
BatchShape shape_for(const BagsOfFeature& kept, const ForwardInputs& whole) {
  const BatchShape& shape = whole.batch.shape;
  std::vector<std::vector<std::int64_t>> sizes;
  std::int64_t most = 1;
  for (const auto& [f, bags] : kept) {
    sizes.emplace_back(shape.ranks());
    for (const plain::Bag& bag : bags) {
      int rank = 0;
      while (shape.first_bag(f, rank + 1) <= shape.first_bag(f) + bag.number) ++rank;
      ++sizes.back()[rank];
    }
    if (whole.pooling != Pooling::none) most = std::max(most, std::ssize(bags));
  }
  return shape.is_variable() ? BatchShape::variable(sizes)
                             : BatchShape::fixed(static_cast<int>(kept.size()), most);
}

}  // namespace

void CheckTables::add(std::string name, HostArray rows, const TableView& like) {
  const auto dim = std::min<std::int64_t>(rows.shape().back(), std::numeric_limits<int>::max());
  names_.push_back(std::move(name));
  TableView view{tables_.emplace_back(std::move(rows)).view(), like.dim, like.format};
  if (!view.is_quantized()) view.dim = static_cast<int>(dim);
  views_.push_back(view);
}

const TallTable* CheckTables::tall(int table) const {
  const auto found = tall_.find(table);
  return found == tall_.end() ? nullptr : &found->second;
}

Row CheckTables::row_number(int table, Row row) const {
  return tall_.contains(table) ? tall_.at(table).rows[row] : row;
}

bool CheckTables::any_quantized() const {
  return std::ranges::any_of(views_, &TableView::is_quantized);
}

void CheckTables::add_random(std::string name, std::int64_t rows, int dim, DType dtype,
                             Random& random, DType exact_in) {
  HostArray table(dtype, {rows, dim});
  for (std::int64_t i = 0; i < rows * dim; ++i) {
    table.set_number(i, rounded_to(exact_in, random.signed_unit()));
  }
  add(std::move(name), std::move(table));
}

std::span<const TableView> CheckTables::on(Stream& stream) {
  Staged& staged = staged_[&stream.backend()];
  for (std::size_t t = staged.views.size(); t < views_.size(); ++t) {
    StagedArray& array = staged.arrays.emplace_back(stream.backend());
    staged.views.push_back(
        {array.stage(stream, views_[t].weights), views_[t].dim, views_[t].format});
  }
  return staged.views;
}

void ForwardInputs::require_output_shape(const std::string& name, const HostArray& output) const {
  const std::vector<std::int64_t>& shape = output.shape();
  if (shape.size() < 2 || output.size() != output_size() || output.size() == 0) return;
  const std::int64_t rows = batch.shape.is_variable()  ? 1
                            : pooling == Pooling::none ? batch.indices.size()
                                                       : batch.shape.batch_size(0, 0);
  if (shape.front() == rows) return;
  throw Error(name, fmt::format("has {}, not {}", pluralize(shape.front(), "row"), rows),
              "it is flat for VBE, has a row an index without pooling, and else a row a sample");
}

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

LookupSlice::LookupSlice(const ForwardInputs& whole, const std::vector<plain::Bag>& bags,
                         const std::function<bool(int, std::int64_t)>& keeps, bool keeps_lengths,
                         std::map<int, Parts> rows)
    : inputs{.pooling = whole.pooling, .output_dtype = whole.output_dtype},
      rows_of_table(std::move(rows)) {
  BagsOfFeature kept;
  for (const plain::Bag& bag : bags) kept[bag.feature].push_back(bag);
  if (kept.empty()) kept[0] = {};

  const ForwardArgs args = whole.on_host();
  const bool pooled = whole.pooling != Pooling::none;
  JaggedBatch batch{shape_for(kept, whole)};
  for (const auto& [f, of_feature] : kept) {
    const int table = inputs.feature_table_map.emplace_back(args.table_index(f));
    Parts& used = rows_of_table[table];
    for (const plain::Bag& bag : of_feature) {
      for (std::int64_t i = bag.first_index; i < bag.first_index + bag.length; ++i) {
        const Row row = whole.batch.indices.integer(i);
        const bool wanted = keeps(table, i);
        if (!wanted && !keeps_lengths) continue;
        if (wanted && row != kPruned) used.push_back(row);
        batch.indices.push_back(wanted ? row : kPruned);
        positions.push_back(i);
        if (args.batch.per_sample_weights.empty()) continue;
        batch.per_sample_weights.push_back(args.batch.per_sample_weights[i]);
      }
      output_starts_.push_back(bag.output_start);
      if (pooled) batch.offsets.push_back(std::ssize(batch.indices));
    }
    const auto features = static_cast<int>(inputs.feature_table_map.size());
    batch.offsets.resize(batch.shape.first_bag(features) + 1, std::ssize(batch.indices));
    if (pooled) output_starts_.resize(batch.shape.first_bag(features), -1);
  }
  inputs.batch = TypedBatch(batch, whole.batch.indices.dtype(), whole.batch.offsets.dtype());
  cut_tables(whole);
}

Parts LookupSlice::fine_parts(const ForwardInputs& whole) {
  Parts parts = all_parts(whole.batch.indices.size());
  for (auto part = std::ssize(parts); const plain::Bag& bag : plain::list_bags(whole.on_host())) {
    if (bag.length == 0) parts.push_back(part++);
  }
  return parts;
}

LookupSlice LookupSlice::thinned(const ForwardInputs& whole, const Parts& parts) {
  std::vector<plain::Bag> bags;
  std::int64_t next_empty = whole.batch.indices.size();
  for (const plain::Bag& bag : plain::list_bags(whole.on_host())) {
    const std::int64_t first = bag.length == 0 ? next_empty++ : bag.first_index;
    const auto kept = std::ranges::lower_bound(parts, first);
    if (kept != parts.end() && *kept < first + std::max<std::int64_t>(bag.length, 1))
      bags.push_back(bag);
  }
  return {whole, bags, [&](int /*table*/, std::int64_t position) {
            return std::ranges::binary_search(parts, position);
          }};
}

/// Copies the rows that the slice uses, and numbers its tables and rows anew. The rows of a tall
/// table keep their places in it.
void LookupSlice::cut_tables(const ForwardInputs& whole) {
  for (auto& [table, rows] : rows_of_table) {
    std::sort(rows.begin(), rows.end());
    rows.erase(std::unique(rows.begin(), rows.end()), rows.end());
    const HostArray& values = whole.tables->at(table);
    inputs.tables->add(std::to_string(inputs.tables->size()), pick(values, rows, values.shape()[1]),
                       whole.tables->on_host()[table]);
    if (const TallTable* tall = whole.tables->tall(table)) {
      inputs.tables->make_tall(
          {inputs.tables->size() - 1, tall->height, pick(HostArray(tall->rows), rows).integers()});
    }
  }
  TypedBatch& batch = inputs.batch;
  for (int f = 0; f < batch.shape.features(); ++f) {
    const auto entry = rows_of_table.find(inputs.feature_table_map[f]);
    const Parts& rows = entry->second;
    inputs.feature_table_map[f] = static_cast<int>(std::distance(rows_of_table.begin(), entry));
    const std::int64_t end = batch.offsets.integer(batch.shape.first_bag(f + 1));
    for (auto i = batch.offsets.integer(batch.shape.first_bag(f)); i < end; ++i) {
      const Row row = batch.indices.integer(i);
      if (row == kPruned) continue;
      batch.indices.set_integer(i, std::lower_bound(rows.begin(), rows.end(), row) - rows.begin());
    }
  }
}

HostArray LookupSlice::cut_output(const HostArray& output) const {
  const ForwardArgs args = inputs.on_host();
  HostArray cut(output.dtype(), {inputs.output_size()});
  for (const plain::Bag& bag : plain::list_bags(args)) {
    const std::int64_t from =
        output_starts_[inputs.pooling == Pooling::none
                           ? bag.first_index
                           : args.batch.shape.first_bag(bag.feature) + bag.number];
    for (int c = 0; from >= 0 && c < args.table_of(bag.feature).dim; ++c) {
      cut.set_number(bag.output_start + c, output.number(from + c));
    }
  }
  return cut;
}

}  // namespace embsim
