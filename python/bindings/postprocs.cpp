#include "embsim/postproc.h"
#include "python/bindings/call.h"

namespace embsim::python {
namespace {

using Integers = std::vector<std::int64_t>;

/// Runs a postproc with its settings on the call's batch, and gives the new `Batch`'s arguments.
template <class Postproc, class... Settings>
nb::object rework(Call& call, Postproc postproc, const Settings&... settings) {
  const JaggedView batch = call.batch();
  BackendBatch out(call.stream().backend());
  JaggedBatch host;
  call.run([&] {
    postproc(call.stream(), batch, settings..., out);
    host = out.to_host(call.stream());
  });
  nb::dict fields = to_python(host.view());
  if (out.inverse_indices.size() > 0)
    fields["inverse_indices"] = call.fetch(out.inverse_indices.view());
  return fields;
}

nb::object permute(Call& call) {
  return rework(call, permute_features, call.get<std::vector<int>>("order"));
}

nb::object truncate(Call& call) {
  return rework(call, truncate_bags, call.get<Integers>("max_lengths"), call.get<Keep>("keep"));
}

template <auto kFit>
nb::object fit_ids(Call& call) {
  return rework(call, kFit, call.get<Integers>("rows"));
}

nb::object add_negatives(Call& call) {
  const Negatives negatives{
      call.get<int>("count"),
      call.get<std::uint64_t>("seed"),
      {call.get<std::int64_t>("first_sample"), call.get<std::int64_t>("sample_stride")}};
  return rework(call, append_negatives, call.get<Integers>("rows"), negatives);
}

nb::object weigh(Call& call) {
  return rework(call, weigh_positions, call.array<float>("position_weights"));
}

template <auto kExpand>
nb::object expand(Call& call) {
  const auto dims = call.get<std::vector<int>>("dims");
  const Expansion expansion{shape_of(call.arguments(), 0),
                            call.array<std::int64_t>("inverse_indices"), dims};
  const auto from = call.array<float>("values");
  const auto to = call.out<float>(call.get<std::int64_t>("size"));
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
  define(module, "deduplicate_bags", [](Call& call) { return rework(call, deduplicate_bags); });
  define(module, "expand_pooled", expand<expand_pooled>);
  define(module, "expand_pooled_backward", expand<expand_pooled_backward>);
}

}  // namespace embsim::python
