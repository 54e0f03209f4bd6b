#include "embsim/postproc.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

using Integers = std::vector<std::int64_t>;

/// Gives the arguments of the new `Batch`.
nb::object rework(Call& call, Settings& given,
                  const std::function<void(Stream&, const JaggedView&, BackendBatch&)>& postproc) {
  const JaggedView batch = call.batch(given["batch"]);
  BackendBatch out(call.stream().backend());
  JaggedBatch host;
  call.run([&] {
    postproc(call.stream(), batch, out);
    host = out.to_host(call.stream());
  });
  nb::dict fields = to_python(host.view());
  if (out.inverse_indices.size() > 0)
    fields["inverse_indices"] = call.fetch(out.inverse_indices.view());
  return fields;
}

nb::object permute(Call& call, Settings& given) {
  const auto order = given.get<std::vector<int>>("order");
  return rework(call, given,
                [&](auto& on, auto& in, auto& out) { permute_features(on, in, order, out); });
}

nb::object truncate(Call& call, Settings& given) {
  const auto lengths = given.get<Integers>("max_lengths");
  const auto keep = given.get<Keep>("keep");
  return rework(call, given,
                [&](auto& on, auto& in, auto& out) { truncate_bags(on, in, lengths, keep, out); });
}

template <auto kFit>
nb::object fit_ids(Call& call, Settings& given) {
  const auto rows = given.get<Integers>("rows");
  return rework(call, given, [&](auto& on, auto& in, auto& out) { kFit(on, in, rows, out); });
}

nb::object add_negatives(Call& call, Settings& given) {
  const auto rows = given.get<Integers>("rows");
  const Negatives negatives{
      given.get<int>("count"),
      given.get<std::uint64_t>("seed"),
      {given.get<std::int64_t>("first_sample"), given.get<std::int64_t>("sample_stride")}};
  return rework(call, given, [&](auto& on, auto& in, auto& out) {
    append_negatives(on, in, rows, negatives, out);
  });
}

nb::object weigh(Call& call, Settings& given) {
  const auto weights = call.in<float>(given["position_weights"], "position_weights");
  return rework(call, given,
                [&](auto& on, auto& in, auto& out) { weigh_positions(on, in, weights, out); });
}

nb::object deduplicate(Call& call, Settings& given) {
  return rework(call, given, deduplicate_bags);
}

template <auto kExpand>
nb::object expand(Call& call, Settings& given) {
  const auto dims = given.get<std::vector<int>>("dims");
  const nb::object batch = given["batch"];
  const Expansion expansion{shape_of(batch, 0),
                            call.in<std::int64_t>(batch.attr("inverse_indices"), "inverse_indices"),
                            dims};
  const auto from = call.in<float>(given["values"], given.get<std::string>("name"));
  const auto to = call.out<float>(given.get<std::int64_t>("size"));
  return call.run([&] { kExpand(call.stream(), expansion, from, to); });
}

}  // namespace

void bind_postprocs(nb::module_& module) {
  define(module, "permute_features", permute);
  define(module, "truncate_bags", truncate);
  define(module, "hash_ids", fit_ids<hash_ids>);
  define(module, "clamp_ids", fit_ids<clamp_ids>);
  define(module, "append_negatives", add_negatives);
  define(module, "weigh_positions", weigh);
  define(module, "deduplicate_bags", deduplicate);
  define(module, "expand_pooled", expand<expand_pooled>);
  define(module, "expand_pooled_backward", expand<expand_pooled_backward>);
}

}  // namespace embsim::python
