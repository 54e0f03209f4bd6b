#include "core/ops/preconditions.h"
#include "embsim/backends.h"
#include "embsim/backward.h"
#include "embsim/bounds_check.h"
#include "embsim/bucketize.h"
#include "embsim/linearize.h"
#include "embsim/quantize.h"
#include "embsim/unique.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

using Integers = std::vector<std::int64_t>;

nb::object forward(Call& call) {
  std::vector<TableView> tables;
  for (const nb::handle table : call["tables"])
    tables.push_back(call.table(table, fmt::format("tables[{}]", tables.size())));
  const auto map = call.get<std::vector<int>>("feature_table_map");
  const ForwardArgs args{tables, map, call.batch(), call.get<Pooling>("pooling")};
  const AnyView output = call.out(call.get<DType>("output_dtype"), forward_output_size(args));
  return call.run([&] { tbe_forward(call.stream(), args, output); });
}

nb::object backward(Call& call) {
  std::vector<TrainedTable> tables;
  for (const nb::handle table : call["tables"]) {
    tables.push_back({call.array(table[0]), nb::cast<int>(table[1]),
                      typed<float>(call.array(table[2])), typed<float>(call.array(table[3]))});
  }
  const auto map = call.get<std::vector<int>>("feature_table_map");
  const BackwardArgs args{tables,
                          map,
                          call.batch(),
                          call.get<Pooling>("pooling"),
                          call.array(call["grad_output"]),
                          call.get<Optimizer>("optimizer"),
                          call.get<std::int64_t>("step"),
                          call.array<float>("grad_per_sample_weights")};
  return call.run([&] { tbe_backward(call.stream(), args); });
}

nb::object bounds_check(Call& call) {
  const auto rows = call.get<Integers>("rows_per_table");
  const AnyView offsets = call.array(call["offsets"]);
  BoundsCheckArgs args{rows, shape_of(call.arguments(), offsets.size()),
                       call.array(call["indices"]), offsets, call.get<BoundsCheckMode>("mode")};
  if (args.mode == BoundsCheckMode::warning) args.warning = call.out<std::int64_t>(1);
  return call.run([&] { bounds_check_indices(call.stream(), args); });
}

nb::object linearize(Call& call) {
  const CacheSpace space(call.get<Integers>("cache_hash_size_cumsum"));
  const JaggedView batch = call.batch();
  const auto base = call.get<std::int64_t>("indices_base_offset");
  const auto out = call.out<LinearId>(batch.indices.size());
  return call.run([&] { linearize_cache_indices(call.stream(), space, batch, out, base); });
}

nb::object linearize_rows(Call& call) {
  const CacheSpace space(call.get<Integers>("cache_hash_size_cumsum"));
  const AnyView features = call.array(call["update_table_indices"], DType::int64);
  const AnyView rows = call.array(call["update_row_indices"], DType::int64);
  const AnyView out = call.out(DType::int64, rows.size());
  return call.run(
      [&] { linearize_cache_indices_from_row_idx(call.stream(), space, features, rows, out); });
}

nb::object unique(Call& call) {
  const auto ids = call.array<LinearId>("linear_indices");
  const auto max_index = call.get<LinearId>("max_indices");
  const UniqueIndices out{call.out<LinearId>(ids.size()), call.out<std::int32_t>(1),
                          call.out<std::int32_t>(ids.size()), call.out<std::int32_t>(ids.size())};
  return call.run([&] { get_unique_indices(call.stream(), ids, max_index, out); });
}

nb::object bucketize(Call& call) {
  const auto blocks = call.get<std::vector<Blocks>>("blocks");
  const auto ranks = call.get<int>("world_size");
  const JaggedView batch = call.batch();
  const Bucketized out{call.out<std::int64_t>(std::max(ranks, 0) * batch.shape.bags() + 1),
                       call.out<RawId>(batch.indices.size()),
                       call.out<std::int64_t>(batch.indices.size()),
                       call.out<float>(batch.per_sample_weights.size())};
  return call.run([&] { block_bucketize(call.stream(), blocks, ranks, batch, out); });
}

nb::object restore_order(Call& call) {
  const TableView rows = call.table(call["rows"], "rows");
  const JaggedView batch = call.batch();
  const auto pooling = call.get<Pooling>("pooling");
  const std::int64_t count = pooling == Pooling::none ? batch.indices.size() : batch.shape.bags();
  const AnyView output = call.out(DType::fp32, count * rows.dim);
  return call.run([&] { unbucketize(call.stream(), rows, batch, pooling, output); });
}

nb::object quantize(Call& call) {
  const TableView rows = call.table(call["rows"], "rows");
  const auto format = call.get<RowFormat>("format");
  require_table(rows, "rows");
  require_row_format(format);
  const auto out = call.out<std::uint8_t>(rows.rows() * format.row_bytes(rows.dim));
  return call.run([&] { quantize_rows(call.stream(), rows, format, out); });
}

nb::object prune(Call& call) {
  std::vector<PruningMap> maps;
  for (const nb::handle map : call["maps"])
    maps.push_back({call.array(map, DType::int64), call.get<bool>("hashed")});
  const JaggedView batch = call.batch();
  const auto out = call.out<Row>(batch.indices.size());
  return call.run([&] { pruned_lookup(call.stream(), maps, batch, out); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<SharedStream>(module, "Stream").def(nb::init<const nb::dict&>());
  module.def("backends", [] {
    nb::list names;
    for (const auto& [name, why_unavailable] : list_backends()) {
      if (why_unavailable.empty()) names.append(name);
    }
    return names;
  });
  define(module, "tbe_forward", forward);
  define(module, "tbe_backward", backward);
  define(module, "bounds_check_indices", bounds_check);
  define(module, "linearize_cache_indices", linearize);
  define(module, "linearize_cache_indices_from_row_idx", linearize_rows);
  define(module, "get_unique_indices", unique);
  define(module, "block_bucketize", bucketize);
  define(module, "unbucketize", restore_order);
  define(module, "quantize_rows", quantize);
  define(module, "pruned_lookup", prune);
  module.def("state_widths", [](const nb::kwargs& given) {
    const auto widths =
        state_widths(get<Optimizer>(given, "optimizer").type, get<int>(given, "dim"));
    return nb::make_tuple(widths.momentum1, widths.momentum2);
  });
  module.def("make_pruning_hash_table", [](nb::handle new_rows) {
    Integers table;
    without_gil(
        [&, rows = typed<Row>(view_of(new_rows))] { table = make_pruning_hash_table(rows); });
    return to_python(ConstAnyView(table));
  });
}

}  // namespace embsim::python
