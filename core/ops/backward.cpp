#include "embsim/backward.h"

#include <vector>

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

void require_state(const Stream& stream, const BackwardArgs& args) {
  for (std::size_t t = 0; t < args.tables.size(); ++t) {
    const TrainedTable& table = args.tables[t];
    const std::int64_t rows = table.weights.size() / table.dim;
    const StateWidths widths = state_widths(args.optimizer.type, table.dim);
    try {
      require_floats(stream, table.weights, table.weights.size(), "weights");
      require_view(stream, table.momentum1, rows * widths.momentum1, "momentum1");
      require_view(stream, table.momentum2, rows * widths.momentum2, "momentum2");
    } catch (const Error& error) {
      throw error.within(fmt::format("tables[{}]", t));
    }
  }
}

}  // namespace

ForwardArgs require_step(const Stream& stream, const BackwardArgs& args) {
  thread_local std::vector<TableView> tables;  // Kept, so that a step does not allocate.
  tables.clear();
  for (const TrainedTable& table : args.tables) tables.push_back({table.weights, table.dim});
  ForwardArgs lookup{tables, args.feature_table_map, args.batch, args.pooling};

  require_floats(stream, args.grad_output, forward_output_size(lookup), "grad_output");
  require_optimizer(args.optimizer);
  if (args.step < 1) throw Error("step", fmt::format("is {}", args.step), "steps count from 1");
  require_state(stream, args);
  const std::int64_t lookups = args.batch.indices.size();
  require_countable(lookups);
  require_batch(stream, args.batch, {lookups});
  if (!args.grad_per_sample_weights.empty()) {
    require_view(stream, args.grad_per_sample_weights, args.batch.per_sample_weights.size(),
                 "grad_per_sample_weights");
  }
  return lookup;
}

void tbe_backward(Stream& stream, const BackwardArgs& args) { tbe_backward(stream, args, {}); }

void tbe_backward(Stream& stream, const BackwardArgs& args, const CachedRows& cache) {
  const View<float> gradients = args.grad_per_sample_weights;
  refuse_captured_padding(stream, args.batch);
  if (args.batch.is_padded() && (args.pooling == Pooling::none || !gradients.empty())) {
    BackwardArgs trimmed = args;
    trimmed.batch = args.batch.trimmed();
    trimmed.grad_per_sample_weights =
        clear_padding(stream, gradients, args.batch.indices.size(), args.batch.length());
    return tbe_backward(stream, trimmed, cache);
  }
  const auto run = implementation(stream, &OperatorTable::tbe_backward, "tbe_backward");
  const ForwardArgs lookup = require_step(stream, args);
  if (args.batch.indices.size() > 0) run(stream, args, lookup, cache);
}

}  // namespace embsim
