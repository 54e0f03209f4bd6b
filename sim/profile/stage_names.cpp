#include "sim/profile/stage_names.h"

#include <absl/strings/match.h>

#include <algorithm>
#include <regex>
#include <span>

namespace embsim {
namespace {

using enum Role;

/// A name that has this part belongs to this stage. The first rule that fits holds.
using Rule = std::pair<std::string_view, Role>;

constexpr Rule kKernels[] = {{"embedding_backward", update},
                             {"embedding_nobag_backward", update},
                             {"grad_indice_weights", update},
                             {"grad_mean_kernel", update},
                             {"linearize_index_kernel", update},
                             {"lru_cache", prefetch},
                             {"lfu_cache", prefetch},
                             {"lfu_update", prefetch},
                             {"lxu_cache", prefetch},
                             {"linearize_cache", prefetch},
                             {"codegen_forward", lookup},
                             {"codegen_lookup", lookup},
                             {"bounds_check_indices", lookup},
                             {"bucketize_sparse_features", route}};

/// The names are those of TorchRec 1.9, and of earlier versions where they differ.
constexpr Rule kRanges[] = {{"## next_batch", read},
                            {"## load_batch", read},
                            {"## load batch", read},
                            {"enumerate(DataLoader)", read},
                            {"copy_batch_to_gpu", copy},
                            {"copy_to_gpu", copy},
                            {"## input_postproc", postproc},
                            {"## input_preproc", postproc},
                            {"## start_sparse_data_dist", route},
                            {"## sparse_data_dist", route},
                            {"[splits_dist]", route},
                            {"all2all_data:kjt splits", exchange_sizes},
                            {"all2all_data:lengths", exchange_sizes},
                            {"all2all_data:kjt", exchange_ids},
                            {"[tensors_dist]", exchange_ids},
                            {"SplitsAwaitable wait", exchange_ids},
                            {"## wait_sparse_data_dist", exchange_ids},
                            {"TensorsAwaitable wait", regroup},
                            {"KJTListAwaitable wait", regroup},
                            {"recat_values", regroup},
                            {"assemble_KJT", regroup},
                            {"## sharded_module_prefetch", prefetch},
                            {"## _prefetch_embeddings", prefetch},
                            {"## ssd_prefetch", prefetch},
                            {"[lookup]", lookup},
                            {"## start_embedding_lookup", lookup},
                            {"LookupFunction", update},
                            {"_ReqBackward", exchange_gradients},
                            {"_WaitBackward", exchange_gradients},
                            {"_bwd ", exchange_gradients},
                            {"_bw (", exchange_gradients},
                            {"alltoall_bwd", exchange_gradients},
                            {"[output_dist", exchange_output},
                            {"All2All", exchange_output},
                            {"ReduceScatter", exchange_output},
                            {"alltoall_fwd", exchange_output},
                            {"## all2all_pooled", exchange_output},
                            {"## all2all_sequence", exchange_output},
                            {"## variable_batch_all2all_pooled", exchange_output},
                            {"## reduce_scatter", exchange_output},
                            {"nccl:all_reduce", all_reduce}};

/// A name must start with one of these, after any "## ". Users' own loops often have them too.
constexpr Rule kDenseRanges[] = {{"forward", forward},     {"eval ", forward},
                                 {"backward", backward},   {"emb_backward", backward},
                                 {"autograd::", backward}, {"optimizer.zero_grad", zero_grad},
                                 {"zero_grad", zero_grad}, {"optimizer", optimizer}};

std::optional<Role> first_part_in(std::string_view name, std::span<const Rule> rules) {
  for (const auto& [part, stage] : rules) {
    if (name.find(part) != std::string_view::npos) return stage;
  }
  return std::nullopt;
}

}  // namespace

std::optional<Role> stage_of_kernel(std::string_view name) { return first_part_in(name, kKernels); }

std::optional<Role> stage_of_range(std::string_view name) {
  if (const auto stage = first_part_in(name, kRanges)) return stage;
  if (const auto stage = stage_of_kernel(name)) return stage;
  if (name.starts_with("## ")) name.remove_prefix(3);
  for (const auto& [start, stage] : kDenseRanges) {
    if (absl::StartsWithIgnoreCase({name.data(), name.size()}, {start.data(), start.size()}))
      return stage;
  }
  return std::nullopt;
}

bool is_permutation(std::string_view kernel) {
  return std::ranges::any_of(
      std::array{"permute_1D", "permute_2D", "permute_indices", "permute_lengths"},
      [&](const char* part) { return kernel.find(part) != std::string_view::npos; });
}

std::vector<std::string> listed_range_names(const Recording& recording) {
  std::vector<std::string> names = recording.range_names;
  std::vector<std::size_t> calls(names.size());
  for (const Recording::Range& range : recording.ranges) ++calls[range.name];
  // A number that comes back in every step, as in "## layer 2 ##", is not a batch's.
  const std::regex number(R"( -?\d+(?= ))");
  for (std::size_t n = 0; n < names.size(); ++n) {
    if (calls[n] < recording.steps.size() && names[n].starts_with("## "))
      names[n] = std::regex_replace(searched_part(names[n]), number, "");
  }
  return names;
}

}  // namespace embsim
