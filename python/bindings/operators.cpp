#include "core/ops/preconditions.h"
#include "embsim/backends.h"
#include "embsim/backward.h"
#include "embsim/bounds_check.h"
#include "embsim/bucketize.h"
#include "embsim/linearize.h"
#include "embsim/postproc.h"
#include "embsim/quantize.h"
#include "embsim/unique.h"
#include "python/bindings/call.h"
#include "python/bindings/direct.h"

namespace embsim::python {
namespace {

/// Reads a table as `_arrays.expose_table` gives it.
TableView table_of(Call& call, const Value& table) {
  TableView view{call.array(table["bytes"]), table["dim"].as<int>()};
  read_fields(table, fields_of(view.format), {"bytes", "dim"});
  return view;
}

/// Gives the arguments of Python's `Batch` for a postproc's result. On a caller's stream, they
/// share the result's memory.
Fields give_batch(Call& call, const std::shared_ptr<BackendBatch>& batch) {
  const auto token = [&](ConstAnyView view) {
    if (call.caller() == nullptr) return call.fetch(view);
    return call.add(
        {batch, {const_cast<void*>(view.data()), view.size(), view.dtype(), view.memory()}});
  };
  Fields fields = batch_fields(batch->view().trimmed(), token);
  if (batch->inverse_indices.size() > 0)
    fields.emplace_back("inverse_indices", token(batch->inverse_indices.view()), "");
  return fields;
}

/// Runs a postproc with its settings on the call's batch, and gives the new `Batch`'s arguments.
template <class Postproc, class... Settings>
Fields rework(Call& call, Postproc postproc, const Settings&... settings) {
  const auto out = call.caller() != nullptr
                       ? call.caller()->take_batch()
                       : std::make_shared<BackendBatch>(call.stream().backend());
  postproc(call.stream(), call.batch(), settings..., *out);
  return give_batch(call, out);
}

template <auto kFit>
Fields fit_ids(Call& call) {
  return rework(call, kFit, call.get<Integers>("rows"));
}

template <auto kExpand>
void expand(Call& call) {
  const auto dims = call.get<std::vector<int>>("dims");
  const Expansion expansion{shape_of(call, 0), call.array<std::int64_t>("inverse_indices"), dims};
  kExpand(call.stream(), expansion, call.array<float>("values"),
          call.out<float>(call.get<std::int64_t>("size")));
}

/// Defines a function of a stream and a dict of arguments.
template <class Function>
void define(nb::module_& module, const char* name, Function function) {
  module.def(name, [function](SharedStream& shared, const nb::dict& arguments) {
    Call call(shared, arguments);
    return call.run([&] { return function(call); });
  });
}

/// Does `tbe_forward` as a `DirectCall`, or gives None.
nb::object tbe_forward_directly(SharedStream& shared, nb::handle tables, nb::handle batch,
                                nb::handle pooling, nb::handle feature_table_map,
                                nb::handle output_dtype) {
  DirectCall call(shared);
  const std::vector<TableView> views = call.tables(tables);
  const std::vector<int> map = call.numbers(feature_table_map, static_cast<int>(views.size()));
  const auto features = static_cast<int>(map.empty() ? views.size() : map.size());
  const ForwardArgs args{views, map, call.batch(batch, features), call.pooling(pooling)};
  const DType dtype = call.output_dtype(output_dtype);
  if (call.is_declined() || args.batch.shape.features() != features) return nb::none();
  std::int64_t width = args.table_of(0).dim;
  for (int f = 1; args.pooling != Pooling::none && f < features; ++f) width += args.table_of(f).dim;
  return call.look_up(
      dtype, width, [&] { return forward_output_size(args); },
      [&](Stream& stream, AnyView output) { tbe_forward(stream, args, output); });
}

void bind_lookups(nb::module_& module) {
  module.def("tbe_forward_directly", tbe_forward_directly, nb::arg(), nb::arg().none(), nb::arg(),
             nb::arg().none(), nb::arg().none(), nb::arg().none());
  define(module, "tbe_forward", [](Call& call) {
    std::vector<TableView> tables;
    for (const Value& table : call["tables"].items()) tables.push_back(table_of(call, table));
    const auto map = call.get<std::vector<int>>("feature_table_map");
    const ForwardArgs args{tables, map, call.batch(), call.get<Pooling>("pooling")};
    const AnyView output = call.out(call.get<DType>("output_dtype"), forward_output_size(args));
    tbe_forward(call.stream(), args, output);
  });
  define(module, "tbe_backward", [](Call& call) {
    const std::vector<Value> states = call["state"].items();
    std::vector<TrainedTable> tables;
    for (const Value& table : call["tables"].items()) {
      const Value& state = states[tables.size()];
      state.allow_keys({"momentum1", "momentum2"});
      const auto moment = [&](const char* key) {
        return typed<float>(call.array(state.find(key).value_or(Value())));
      };
      tables.push_back({call.array(table["bytes"]), table["dim"].as<int>(), moment("momentum1"),
                        moment("momentum2")});
    }
    const auto map = call.get<std::vector<int>>("feature_table_map");
    tbe_backward(call.stream(),
                 {tables, map, call.batch(), call.get<Pooling>("pooling"),
                  call.array(call["grad_output"]), call.get<Optimizer>("optimizer"),
                  call.get<std::int64_t>("step"), call.array<float>("grad_per_sample_weights")});
  });
  define(module, "state_widths", [](Call& call) {
    const auto widths = state_widths(call.get<Optimizer>("optimizer").type, call.get<int>("dim"));
    return Fields{{"momentum1", widths.momentum1, ""}, {"momentum2", widths.momentum2, ""}};
  });
  define(module, "learning_rate",
         [](Call& call) { return call.get<Optimizer>("optimizer").learning_rate; });
  define(module, "zeros", [](Call& call) {
    call.stream().fill(call.out<float>(call.get<std::int64_t>("size")), 0);
  });
  define(module, "bounds_check_indices", [](Call& call) {
    const auto rows = call.get<Integers>("rows_per_table");
    const AnyView offsets = call.array(call["offsets"]);
    BoundsCheckArgs args{rows, shape_of(call, offsets.size()), call.array(call["indices"]), offsets,
                         call.get<BoundsCheckMode>("mode")};
    if (args.mode == BoundsCheckMode::warning) args.warning = call.out<std::int64_t>(1);
    bounds_check_indices(call.stream(), args);
  });
}

void bind_cache_and_inference(nb::module_& module) {
  define(module, "linearize_cache_indices", [](Call& call) {
    const CacheSpace space(call.get<Integers>("cache_hash_size_cumsum"));
    const JaggedView batch = call.batch();
    linearize_cache_indices(call.stream(), space, batch, call.out<LinearId>(batch.indices.size()),
                            call.get<std::int64_t>("indices_base_offset"));
  });
  define(module, "linearize_cache_indices_from_row_idx", [](Call& call) {
    const CacheSpace space(call.get<Integers>("cache_hash_size_cumsum"));
    const AnyView features = call.array(call["update_table_indices"], DType::int64);
    const AnyView rows = call.array(call["update_row_indices"], DType::int64);
    const AnyView out = call.out(DType::int64, rows.size());
    linearize_cache_indices_from_row_idx(call.stream(), space, features, rows, out);
  });
  define(module, "get_unique_indices", [](Call& call) {
    const auto ids = call.array<LinearId>("linear_indices");
    const UniqueIndices out{call.out<LinearId>(ids.size()), call.out<std::int32_t>(1),
                            call.out<std::int32_t>(ids.size()), call.out<std::int32_t>(ids.size())};
    get_unique_indices(call.stream(), ids, call.get<LinearId>("max_indices"), out);
  });
  define(module, "block_bucketize", [](Call& call) {
    const auto ranks = call.get<int>("world_size");
    const JaggedView batch = call.batch();
    const Bucketized out{call.out<std::int64_t>(std::max(ranks, 0) * batch.shape.bags() + 1),
                         call.out<RawId>(batch.indices.size()),
                         call.out<std::int64_t>(batch.indices.size()),
                         call.out<float>(batch.per_sample_weights.size())};
    block_bucketize(call.stream(), call.get<std::vector<Blocks>>("blocks"), ranks, batch, out);
  });
  define(module, "unbucketize", [](Call& call) {
    const TableView rows = table_of(call, call["rows"]);
    const JaggedView batch = call.batch();
    const auto pooling = call.get<Pooling>("pooling");
    const std::int64_t count = pooling == Pooling::none ? batch.indices.size() : batch.shape.bags();
    unbucketize(call.stream(), rows, batch, pooling, call.out(DType::fp32, count * rows.dim));
  });
  define(module, "quantize_rows", [](Call& call) {
    const TableView rows = table_of(call, call["rows"]);
    const auto format = call.get<RowFormat>("format");
    require_table(rows, "rows");
    require_row_format(format);
    const auto out = call.out<std::uint8_t>(rows.rows() * format.row_bytes(rows.dim));
    quantize_rows(call.stream(), rows, format, out);
  });
  define(module, "make_pruning_hash_table", [](Call& call) {
    const Integers table = make_pruning_hash_table(call.copy<Row>("new_rows"));
    return call.add(Array(table));
  });
  define(module, "pruned_lookup", [](Call& call) {
    std::vector<PruningMap> maps;
    for (const Value& map : call["maps"].items())
      maps.push_back({call.array(map, DType::int64), call.get<bool>("hashed")});
    const JaggedView batch = call.batch();
    pruned_lookup(call.stream(), maps, batch, call.out<Row>(batch.indices.size()));
  });
}

void bind_postprocs(nb::module_& module) {
  define(module, "permute_features", [](Call& call) {
    return rework(call, permute_features, call.get<std::vector<int>>("order"));
  });
  define(module, "truncate_bags", [](Call& call) {
    return rework(call, truncate_bags, call.get<Integers>("max_lengths"), call.get<Keep>("keep"));
  });
  define(module, "hash_ids", fit_ids<hash_ids>);
  define(module, "clamp_ids", fit_ids<clamp_ids>);
  define(module, "append_negatives", [](Call& call) {
    const Negatives negatives{
        call.get<int>("count"),
        call.get<std::uint64_t>("seed"),
        {call.get<std::int64_t>("first_sample"), call.get<std::int64_t>("sample_stride")}};
    return rework(call, append_negatives, call.get<Integers>("rows"), negatives);
  });
  define(module, "weigh_positions", [](Call& call) {
    return rework(call, weigh_positions, call.array<float>("position_weights"));
  });
  define(module, "deduplicate_bags", [](Call& call) { return rework(call, deduplicate_bags); });
  define(module, "expand_pooled", expand<expand_pooled>);
  define(module, "expand_pooled_backward", expand<expand_pooled_backward>);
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
  bind_lookups(module);
  bind_cache_and_inference(module);
  bind_postprocs(module);
}

}  // namespace embsim::python
