#include "embsim/forward.h"

#include "core/base/text.h"
#include "core/ops/operator_table.h"
#include "core/ops/padding.h"
#include "core/ops/preconditions.h"

namespace embsim {
namespace {

void require_each_feature_has_a_table(const ForwardArgs& args) {
  const int features = args.batch.shape.features();
  if (features == 0) throw Error("batch", "has no features", "pass at least one");
  if (args.feature_table_map.empty()) {
    if (features == std::ssize(args.tables)) return;
    throw Error(
        "tables",
        fmt::format("there are {} for {}", args.tables.size(), pluralize(features, "feature")),
        "give each feature a table, or pass a feature_table_map");
  }
  require_size(std::ssize(args.feature_table_map), features, "feature_table_map");
  require_feature_table_map(args.feature_table_map, std::ssize(args.tables));
}

void require_unpooled(const ForwardArgs& args) {
  if (args.batch.shape.is_variable()) {
    throw Error("pooling", "none does not go with variable batch sizes", "pool by sum or mean");
  }
  if (!args.batch.per_sample_weights.empty()) {
    throw Error("pooling", "none does not go with per-sample weights",
                "drop the weights, or pool by sum or mean");
  }
  const TableView& first = args.table_of(0);
  for (int f = 1; f < args.batch.shape.features(); ++f) {
    const TableView& table = args.table_of(f);
    if (table.dim == first.dim && table.weights.dtype() == first.weights.dtype() &&
        (!table.is_quantized() || table.format == first.format))
      continue;
    throw Error(fmt::format("tables[{}]", args.table_index(f)),
                "differs in width or type from the first feature's table",
                "without pooling, look up each width and type in a call of its own");
  }
}

}  // namespace

std::int64_t forward_output_size(const ForwardArgs& args) {
  for (std::size_t t = 0; t < args.tables.size(); ++t) {
    try {
      require_table(args.tables[t], "");
    } catch (const Error& error) {
      throw Error(fmt::format("tables[{}]", t) + error.place(), error.cause(), error.hint());
    }
  }
  require_each_feature_has_a_table(args);
  if (args.pooling == Pooling::none) {
    require_unpooled(args);
    return args.batch.length() * args.table_of(0).dim;
  }
  const BatchShape& shape = args.batch.shape;
  std::int64_t size = 0;
  for (int f = 0; f < shape.features(); ++f) {
    size += (shape.first_bag(f + 1) - shape.first_bag(f)) * args.table_of(f).dim;
  }
  return size;
}

void tbe_forward(Stream& stream, const ForwardArgs& args, AnyView output) {
  tbe_forward(stream, args, {}, output);
}

void tbe_forward(Stream& stream, const ForwardArgs& args, const CachedRows& cache, AnyView output) {
  refuse_captured_padding(stream, args.batch);
  if (args.batch.is_padded() && args.pooling == Pooling::none) {
    ForwardArgs trimmed = args;
    trimmed.batch = args.batch.trimmed();
    return tbe_forward(stream, trimmed, cache, output);
  }
  const auto run = implementation(stream, &OperatorTable::tbe_forward, "tbe_forward");
  require_floats(stream, output, forward_output_size(args), "output");
  for (const TableView& table : args.tables) require_view(stream, table.weights, "tables");
  require_batch(stream, args.batch, {args.batch.indices.size()});
  if (output.size() > 0) run(stream, args, cache, output);
}

}  // namespace embsim
