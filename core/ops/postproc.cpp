#include "embsim/postproc.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "core/base/text.h"
#include "core/ops/edit_plan.h"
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

/// Gives `out` a shape and room for its offsets. Returns whether there are any bags to write.
bool start(Stream& stream, BatchShape shape, BackendBatch& out) {
  out.clear();
  out.shape = std::move(shape);
  out.offsets.resize(out.shape.bags() + 1);
  if (out.shape.bags() == 0) stream.fill(out.offsets.view(), 0);
  return out.shape.bags() > 0;
}

EditPlan& plan_of_thread() {
  thread_local EditPlan plan;  // Kept, so that a call does not allocate.
  return plan;
}

/// Runs the edits that `add_edits(plan)` adds. `steps` of them are other than permutations.
template <class AddEdits>
void run_edits(Stream& stream, const JaggedView& batch, int steps, BackendBatch& out,
               const AddEdits& add_edits) {
  const auto run = implementation(stream, &OperatorTable::edit_bags, "edit_bags");
  require_input(stream, batch, out);
  EditPlan& plan = plan_of_thread();
  plan.start(batch, steps);
  add_edits(plan);
  if (start(stream, plan.shape(), out)) run(stream, plan.finish(batch), out);
}

/// Adds an edit of a chain to a plan.
struct AddEdit {
  void operator()(const PermuteFeatures& edit) const { plan.permute(edit.order); }
  void operator()(const TruncateBags& edit) const { plan.truncate(edit.max_lengths, edit.keep); }
  void operator()(const HashIds& edit) const { plan.map_ids(edit.rows, BagStep::Kind::hash); }
  void operator()(const ClampIds& edit) const { plan.map_ids(edit.rows, BagStep::Kind::clamp); }
  void operator()(const AppendNegatives& edit) const {
    plan.append_negatives(edit.rows, edit.negatives);
  }
  void operator()(const WeighPositions& edit) const { plan.weigh(stream, edit.weights); }

  const Stream& stream;
  EditPlan& plan;
};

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
  indices.resize(0);
  offsets.resize(0);
  per_sample_weights.resize(0);
  inverse_indices.resize(0);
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

JaggedView BackendBatch::view() const {
  const View<float> weights = per_sample_weights.padded();
  // If the caller has replaced one of the two arrays, the other one loses its padding.
  if (!weights.empty() && per_sample_weights.pending_length() != indices.pending_length())
    return {shape, indices.view(), offsets.view(), per_sample_weights.view()};
  return {shape, indices.padded(), offsets.view(), weights, {}, indices.pending_length()};
}

void permute_features(Stream& stream, const JaggedView& batch, std::span<const int> order,
                      BackendBatch& out) {
  run_edits(stream, batch, 0, out, [&](EditPlan& plan) { plan.permute(order); });
}

void truncate_bags(Stream& stream, const JaggedView& batch,
                   std::span<const std::int64_t> max_lengths, Keep keep, BackendBatch& out) {
  run_edits(stream, batch, 1, out, [&](EditPlan& plan) { plan.truncate(max_lengths, keep); });
}

void hash_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
              BackendBatch& out) {
  run_edits(stream, batch, 1, out,
            [&](EditPlan& plan) { plan.map_ids(rows, BagStep::Kind::hash); });
}

void clamp_ids(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
               BackendBatch& out) {
  run_edits(stream, batch, 1, out,
            [&](EditPlan& plan) { plan.map_ids(rows, BagStep::Kind::clamp); });
}

void append_negatives(Stream& stream, const JaggedView& batch, std::span<const std::int64_t> rows,
                      const Negatives& negatives, BackendBatch& out) {
  run_edits(stream, batch, 1, out, [&](EditPlan& plan) { plan.append_negatives(rows, negatives); });
}

void weigh_positions(Stream& stream, const JaggedView& batch, View<const float> weights,
                     BackendBatch& out) {
  run_edits(stream, batch, 1, out, [&](EditPlan& plan) { plan.weigh(stream, weights); });
}

void edit_bags(Stream& stream, const JaggedView& batch, std::span<const BagEdit> chain,
               BackendBatch& out) {
  const auto steps = std::ranges::count_if(
      chain, [](const BagEdit& edit) { return !std::holds_alternative<PermuteFeatures>(edit); });
  run_edits(stream, batch, static_cast<int>(steps), out, [&](EditPlan& plan) {
    for (std::size_t e = 0; e < chain.size(); ++e) {
      try {
        std::visit(AddEdit{stream, plan}, chain[e]);
      } catch (const Error& error) {
        throw error.within(fmt::format("chain[{}]", e));
      }
    }
  });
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
