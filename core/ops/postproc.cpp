#include "embsim/postproc.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

void require_input(const Stream& stream, const JaggedView& batch, const BackendBatch& out) {
  require_batch(stream, batch, {batch.indices.size()});
  require_countable(std::max(batch.indices.size(), batch.shape.bags()));
  require_memory(stream, out.offsets.view().memory(), "out");
  if (batch.offsets.data() == out.offsets.data())
    throw Error("out", "is the input", "give a postproc another batch to write");
}

/// Gives `out` a shape and its first offset. Returns whether there are any bags to write.
bool start(Stream& stream, BatchShape shape, BackendBatch& out) {
  require_countable(shape.bags());
  out.clear();
  out.shape = std::move(shape);
  stream.fill(out.offsets.resize(out.shape.bags() + 1).subview(0, 1), 0);
  return out.shape.bags() > 0;
}

void edit_bags(Stream& stream, const BagEdits& edits, BatchShape shape, BackendBatch& out) {
  const auto run = implementation(stream, &OperatorTable::edit_bags, "edit_bags");
  require_input(stream, edits.batch, out);
  if (start(stream, std::move(shape), out)) run(stream, edits, out);
}

/// Returns an edit for each feature, which starts as a plain copy and is then adjusted by
/// `change(feature, edit)`. The result is valid until this thread's next call.
template <class Change>
std::span<const BagEdit> edits_for(const BatchShape& shape, const Change& change) {
  thread_local std::vector<BagEdit> edits;
  edits.clear();
  for (int f = 0; f < shape.features(); ++f)
    change(f, edits.emplace_back(BagEdit{shape.first_bag(f), shape.first_bag(f)}));
  return edits;
}

void require_settings(const JaggedView& batch, std::span<const std::int64_t> settings,
                      const char* name) {
  require_size(std::ssize(settings), batch.shape.features(), name);
  for (std::size_t f = 0; f < settings.size(); ++f) {
    if (settings[f] < 0)
      throw Error(fmt::format("{}[{}]", name, f), "is negative", "give 0 or more");
  }
}

bool has_weights(const JaggedView& batch) { return !batch.per_sample_weights.empty(); }

void map_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
             BagEdit::Ids how, BackendBatch& out) {
  require_settings(batch, rows, "rows");
  const auto edits = edits_for(batch.shape, [&](int f, BagEdit& edit) {
    edit.ids = rows[f] == 0 ? BagEdit::Ids::kept : how;
    edit.rows = rows[f];
  });
  edit_bags(stream, {batch, edits, has_weights(batch), batch.indices.size()}, batch.shape, out);
}

/// Checks the arguments of an expansion, and returns whether the whole batch has any samples.
bool require_expansion(const Stream& stream, const Expansion& expansion, View<const float> pooled,
                       View<const float> whole, bool gradients) {
  const auto& [shape, inverse, dims] = expansion;
  if (!shape.is_variable() || shape.ranks() != 1)
    throw Error("shape", "is not a variable one of one rank", "take it from deduplicate_bags");
  require_size(std::ssize(dims), shape.features(), "dims");
  const std::int64_t samples = inverse.size() / shape.features();
  require_view(stream, inverse, samples * shape.features(), "inverse_indices");
  require_countable(std::max(inverse.size(), shape.bags()));
  std::int64_t size = 0;
  for (int f = 0; f < shape.features(); ++f) {
    require_count(dims[f], kMaxDim, "dims");
    size += shape.batch_size(f, 0) * dims[f];
  }
  require_view(stream, pooled, size, gradients ? "grad_pooled" : "pooled");
  require_view(stream, whole, samples * std::reduce(dims.begin(), dims.end(), std::int64_t{0}),
               gradients ? "grad_output" : "output");
  return samples > 0;
}

}  // namespace

void BackendBatch::clear() {
  shape = {};
  for (Buffer<std::int64_t>* array : {&indices, &offsets, &inverse_indices}) array->resize(0);
  per_sample_weights.resize(0);
}

void BackendBatch::assign(Stream& stream, const JaggedBatch& batch) {
  shape = batch.shape;
  indices.assign(stream, batch.indices);
  offsets.assign(stream, batch.offsets);
  per_sample_weights.assign(stream, batch.per_sample_weights);
  inverse_indices.resize(0);
}

JaggedBatch BackendBatch::to_host(Stream& stream) const {
  return {shape, indices.to_host(stream), offsets.to_host(stream),
          per_sample_weights.to_host(stream)};
}

void permute_features(Stream& stream, const JaggedView& batch, std::span<const int> order,
                      BackendBatch& out) {
  if (order.empty()) throw Error("order", "is empty", "keep at least one feature");
  for (std::size_t f = 0; f < order.size(); ++f) {
    if (in_range(order[f], batch.shape.features())) continue;
    throw Error(fmt::format("order[{}]", f),
                fmt::format("is {}, but the batch has {}", order[f],
                            pluralize(batch.shape.features(), "feature")),
                "features count from 0");
  }
  std::int64_t most_repeats = 0;
  for (const int f : order) most_repeats = std::max(most_repeats, std::ranges::count(order, f));
  require_countable(most_repeats * batch.indices.size());
  const BatchShape shape = batch.shape.permuted(order);
  const auto edits = edits_for(shape, [&](int f, BagEdit& edit) {
    edit.first_source_bag = batch.shape.first_bag(order[f]);
  });
  edit_bags(stream, {batch, edits, has_weights(batch), std::nullopt}, shape, out);
}

void truncate_bags(Stream& stream, const JaggedView& batch,
                   std::span<const std::int64_t> max_lengths, Keep keep, BackendBatch& out) {
  require_settings(batch, max_lengths, "max_lengths");
  const auto edits = edits_for(batch.shape, [&](int f, BagEdit& edit) {
    edit.max_length = max_lengths[f];
    edit.keep = keep;
  });
  edit_bags(stream, {batch, edits, has_weights(batch), std::nullopt}, batch.shape, out);
}

void hash_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
              BackendBatch& out) {
  map_ids(stream, batch, rows, BagEdit::Ids::hashed, out);
}

void clamp_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
               BackendBatch& out) {
  map_ids(stream, batch, rows, BagEdit::Ids::clamped, out);
}

void append_negatives(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
                      const Negatives& negatives, BackendBatch& out) {
  require_settings(batch, rows, "rows");
  require_count(negatives.count, 1 << 20, "negatives.count");
  std::int64_t length = batch.indices.size();
  const auto edits = edits_for(batch.shape, [&](int f, BagEdit& edit) {
    edit.negatives = rows[f] == 0 ? 0 : negatives.count;
    edit.rows = rows[f];
    edit.key = Random(negatives.seed, f).next();
    edit.first_sample = negatives.samples.first;
    edit.sample_stride = negatives.samples.stride;
    length += edit.negatives * (batch.shape.first_bag(f + 1) - edit.first_bag);
  });
  require_countable(length);
  edit_bags(stream, {batch, edits, has_weights(batch), length}, batch.shape, out);
}

void weigh_positions(Stream& stream, const JaggedView& batch, View<const float> weights,
                     BackendBatch& out) {
  const std::int64_t positions =
      std::max<std::int64_t>(1, weights.size() / std::max(1, batch.shape.features()));
  require_view(stream, weights, positions * batch.shape.features(), "weights");
  const auto edits = edits_for(batch.shape, [&](int f, BagEdit& edit) {
    edit.position_weights = weights.data() + f * positions;
    edit.positions = positions;
  });
  edit_bags(stream, {batch, edits, /*weighted=*/true, batch.indices.size()}, batch.shape, out);
}

void deduplicate_bags(Stream& stream, const JaggedView& batch, BackendBatch& out) {
  const auto run = implementation(stream, &OperatorTable::deduplicate_bags, "deduplicate_bags");
  require_input(stream, batch, out);
  if (batch.shape.is_variable() || batch.shape.features() == 0) {
    throw Error("batch", "has no features, or variable batch sizes already",
                "deduplicate a batch of a fixed shape");
  }
  if (batch.shape.bags() > 0) return run(stream, batch, out);
  start(stream, BatchShape::variable({static_cast<std::size_t>(batch.shape.features()), {0}}), out);
}

void expand_pooled(Stream& stream, const Expansion& expansion, View<const float> pooled,
                   View<float> output) {
  const auto run = implementation(stream, &OperatorTable::expand_pooled, "expand_pooled");
  if (require_expansion(stream, expansion, pooled, output, /*gradients=*/false))
    run(stream, expansion, pooled, output);
}

void expand_pooled_backward(Stream& stream, const Expansion& expansion,
                            View<const float> grad_output, View<float> grad_pooled) {
  const auto run =
      implementation(stream, &OperatorTable::expand_pooled_backward, "expand_pooled_backward");
  if (!require_expansion(stream, expansion, grad_pooled, grad_output, /*gradients=*/true))
    return stream.fill(grad_pooled, 0);
  run(stream, expansion, grad_output, grad_pooled);
}

}  // namespace embsim
