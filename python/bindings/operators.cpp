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

std::string table_name(std::size_t number) { return fmt::format("tables[{}]", number); }

nb::object forward(Call& call, Settings& given) {
  std::vector<TableView> tables;
  for (const nb::handle table : given["tables"])
    tables.push_back(call.table(table, table_name(tables.size())));
  const auto map = given.get<std::vector<int>>("feature_table_map");
  const ForwardArgs args{tables, map, call.batch(given["batch"]), given.get<Pooling>("pooling")};
  const AnyView output = call.out(given.get<DType>("output_dtype"), forward_output_size(args));
  return call.run([&] { tbe_forward(call.stream(), args, output); });
}

nb::object backward(Call& call, Settings& given) {
  std::vector<TrainedTable> tables;
  for (const nb::handle table : given["tables"]) {
    const std::string place = fmt::format("state[{}]", tables.size());
    Settings state(table[2], place);
    tables.push_back({call.in_place(table[0], table_name(tables.size()), kFloats),
                      nb::cast<int>(table[1]),
                      call.floats_in_place(state["momentum1"], place + ".momentum1"),
                      call.floats_in_place(state["momentum2"], place + ".momentum2")});
    state.allow_keys({"momentum1", "momentum2"});
  }
  const auto map = given.get<std::vector<int>>("feature_table_map");
  const BackwardArgs args{
      tables,
      map,
      call.batch(given["batch"]),
      given.get<Pooling>("pooling"),
      call.in(given["grad_output"], "grad_output", kFloats),
      given.get<Optimizer>("optimizer"),
      given.get<std::int64_t>("step"),
      call.floats_in_place(given["grad_per_sample_weights"], "grad_per_sample_weights")};
  return call.run([&] { tbe_backward(call.stream(), args); });
}

nb::object bounds_check(Call& call, Settings& given) {
  const auto rows = given.get<Integers>("rows_per_table");
  const nb::object batch = given["batch"];
  const AnyView offsets = call.in_place(batch.attr("offsets"), "offsets", kIntegers);
  BoundsCheckArgs args{rows, shape_of(batch, offsets.size()),
                       call.in_place(batch.attr("indices"), "indices", kIntegers), offsets,
                       given.get<BoundsCheckMode>("mode")};
  if (args.mode == BoundsCheckMode::warning) args.warning = call.out<std::int64_t>(1);
  return call.run([&] { bounds_check_indices(call.stream(), args); });
}

nb::object linearize(Call& call, Settings& given) {
  const CacheSpace space(given.get<Integers>("cache_hash_size_cumsum"));
  const JaggedView batch = call.batch(given["batch"]);
  const auto base = given.get<std::int64_t>("indices_base_offset");
  const auto out = call.out<LinearId>(batch.indices.size());
  return call.run([&] { linearize_cache_indices(call.stream(), space, batch, out, base); });
}

nb::object linearize_rows(Call& call, Settings& given) {
  const CacheSpace space(given.get<Integers>("cache_hash_size_cumsum"));
  const AnyView features =
      call.in(given["update_table_indices"], "update_table_indices", kIntegers);
  const AnyView rows = call.in(given["update_row_indices"], "update_row_indices", kIntegers);
  const AnyView out = call.out(DType::int64, rows.size());
  return call.run(
      [&] { linearize_cache_indices_from_row_idx(call.stream(), space, features, rows, out); });
}

nb::object unique(Call& call, Settings& given) {
  const auto ids = call.in<LinearId>(given["linear_indices"], "linear_indices");
  const auto max_index = given.get<LinearId>("max_indices");
  const UniqueIndices out{call.out<LinearId>(ids.size()), call.out<std::int32_t>(1),
                          call.out<std::int32_t>(ids.size()), call.out<std::int32_t>(ids.size())};
  return call.run([&] { get_unique_indices(call.stream(), ids, max_index, out); });
}

nb::object bucketize(Call& call, Settings& given) {
  const auto blocks = given.get<std::vector<Blocks>>("blocks");
  const auto ranks = given.get<int>("world_size");
  const JaggedView batch = call.batch(given["batch"]);
  const Bucketized out{call.out<std::int64_t>(std::max(ranks, 0) * batch.shape.bags() + 1),
                       call.out<RawId>(batch.indices.size()),
                       call.out<std::int64_t>(batch.indices.size()),
                       call.out<float>(batch.per_sample_weights.size())};
  return call.run([&] { block_bucketize(call.stream(), blocks, ranks, batch, out); });
}

nb::object restore_order(Call& call, Settings& given) {
  const TableView rows = call.table(given["rows"], "rows");
  const JaggedView batch = call.batch(given["batch"]);
  const auto pooling = given.get<Pooling>("pooling");
  const std::int64_t count = pooling == Pooling::none ? batch.indices.size() : batch.shape.bags();
  const AnyView output = call.out(DType::fp32, count * rows.dim);
  return call.run([&] { unbucketize(call.stream(), rows, batch, pooling, output); });
}

nb::object quantize(Call& call, Settings& given) {
  const TableView rows = call.table(given["rows"], "rows");
  const auto format = given.get<RowFormat>("format");
  require_table(rows, "rows");
  require_row_format(format);
  const auto out = call.out<std::uint8_t>(rows.rows() * format.row_bytes(rows.dim));
  return call.run([&] { quantize_rows(call.stream(), rows, format, out); });
}

nb::object prune(Call& call, Settings& given) {
  std::vector<PruningMap> maps;
  for (const nb::handle map : given["maps"])
    maps.push_back(
        {call.in(map, fmt::format("maps[{}]", maps.size()), kIntegers), given.get<bool>("hashed")});
  const JaggedView batch = call.batch(given["batch"]);
  const auto out = call.out<Row>(batch.indices.size());
  return call.run([&] { pruned_lookup(call.stream(), maps, batch, out); });
}

}  // namespace

void bind_operators(nb::module_& module) {
  nb::class_<SharedStream>(module, "Stream").def(nb::init<const std::string&, int>());
  module.def("backends", [] {
    nb::dict backends;
    for (const auto& [name, why_unavailable] : list_backends())
      backends[name.c_str()] = why_unavailable;
    return backends;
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
  module.def("state_widths", [](const nb::kwargs& arguments) {
    Settings given(arguments);
    const auto widths = state_widths(given.get<Optimizer>("optimizer").type, given.get<int>("dim"));
    return nb::make_tuple(widths.momentum1, widths.momentum2);
  });
  module.def("make_pruning_hash_table", [](nb::handle new_rows) {
    const Array rows(new_rows, "new_rows", {DType::int64});
    Integers table;
    without_gil([&] { table = make_pruning_hash_table(typed<Row>(rows.view)); });
    return to_python(ConstAnyView(table));
  });
}

}  // namespace embsim::python
