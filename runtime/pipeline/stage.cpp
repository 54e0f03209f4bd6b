#include "runtime/pipeline/stage.h"

namespace embsim {
namespace {

using Names = std::vector<std::string>;

Stage stage(Role role, Names reads, Names writes, Names locks = {}) {
  using enum Role;
  const bool collective = role == exchange_sizes || role == exchange_ids ||
                          role == exchange_output || role == exchange_gradients ||
                          role == all_reduce;
  return {std::string(name_of(role)), role,      std::move(reads), std::move(writes),
          std::move(locks),           collective};
}

Stage late_twin_of(Stage twin) {
  twin.late = true;
  twin.name.insert(0, "late_");
  for (Names* names : {&twin.reads, &twin.writes}) {
    for (std::string& name : *names) name.insert(0, "late_");
  }
  if (twin.role == Role::postproc) twin.reads = {"batch", "features", "dense_weights"};
  return twin;
}

}  // namespace

std::vector<Stage> standard_stages() {
  using enum Role;
  std::vector stages{stage(read, {}, {"host_batch"}),
                     stage(copy, {"host_batch"}, {"batch"}),
                     stage(postproc, {"batch"}, {"features"}),
                     stage(route, {"features"}, {"routed_ids"}),
                     stage(exchange_sizes, {"routed_ids"}, {"sizes"}),
                     stage(sizes, {"sizes"}, {"host_sizes"}),
                     stage(exchange_ids, {"routed_ids", "host_sizes"}, {"received_ids"}),
                     stage(regroup, {"received_ids"}, {"ids"}),
                     stage(totals, {"ids"}, {"host_totals"}),
                     stage(prefetch, {"ids", "host_totals"}, {"cache_lines"}, {"cache"}),
                     stage(lookup, {"ids", "host_totals", "cache_lines", "tables"}, {"pooled"}),
                     stage(exchange_output, {"pooled"}, {"embeddings"})};
  for (const Stage& early : std::vector(stages)) {
    if (early.role >= postproc) stages.push_back(late_twin_of(early));
  }
  stages.insert(
      stages.end(),
      {stage(zero_grad, {}, {"dense_gradients"}),
       stage(forward, {"batch", "embeddings", "late_embeddings", "dense_weights"}, {"activations"}),
       stage(backward, {"activations", "dense_weights"}, {"output_gradients", "dense_gradients"}),
       stage(exchange_gradients, {"output_gradients"}, {"pooled_gradients"}),
       stage(all_reduce, {}, {"dense_gradients"}),
       stage(update, {"ids", "late_ids", "pooled_gradients"}, {"tables", "late_tables"}, {"cache"}),
       stage(optimizer, {"dense_gradients"}, {"dense_weights"}), stage(synchronize, {}, {})});
  return stages;
}

}  // namespace embsim
