#include "runtime/pipeline/postproc_graph.h"

#include <algorithm>

#include "core/base/text.h"
#include "core/names.h"
#include "embsim/error.h"

namespace embsim {
namespace {

std::string place_of(const Postproc& postproc) { return "postproc " + in_quotes(postproc.name); }

void require_names(const std::vector<Postproc>& postprocs) {
  std::vector<std::string_view> names{kRawBatch};
  for (const Postproc& postproc : postprocs) {
    if (std::ranges::count(names, postproc.name) > 0)
      throw Error(place_of(postproc), "has a name that is taken", "give each its own");
    if (!postproc.run) throw Error(place_of(postproc), "has no function", "set its run");
    names.push_back(postproc.name);
  }
  for (const Postproc& postproc : postprocs) {
    for (const std::string& input : postproc.inputs) choose(input, names, place_of(postproc));
  }
}

}  // namespace

PostprocGraph::PostprocGraph(const std::vector<Postproc>& postprocs, bool pipelined) {
  require_names(postprocs);
  const auto is_added = [&](const std::string& name) { return late_.contains(name); };
  while (order_.size() < postprocs.size()) {
    const auto next = std::ranges::find_if(postprocs, [&](const Postproc& postproc) {
      return !is_added(postproc.name) && std::ranges::all_of(postproc.inputs, is_added);
    });
    if (next == postprocs.end()) {
      throw Error(place_of(*std::ranges::find_if_not(postprocs, is_added, &Postproc::name)),
                  "depends on a circle of postprocs", "none may read its own result");
    }
    add(*next, pipelined);
  }
}

void PostprocGraph::add(const Postproc& postproc, bool pipelined) {
  const auto late_input = std::ranges::find_if(
      postproc.inputs, [&](const std::string& name) { return late_.at(name); });
  std::string why;
  if (postproc.has_parameters) {
    why = "it has parameters";
  } else if (postproc.reads_model) {
    why = "it reads the model";
  } else if (!pipelined) {
    why = "postproc pipelining is off";
  } else if (late_input != postproc.inputs.end()) {
    why = fmt::format("it reads {}, which does", in_quotes(*late_input));
  }
  if (!why.empty())
    notes_.push_back(fmt::format("{} runs in forward, since {}", place_of(postproc), why));
  late_[postproc.name] = !why.empty();
  order_.push_back(postproc);
}

bool PostprocGraph::is_late(const std::string& name, const std::string& place) const {
  std::vector<std::string_view> names;
  for (const auto& entry : late_) names.push_back(entry.first);
  choose(name, names, place);
  return late_.at(name);
}

int PostprocGraph::count(bool late) const {
  return static_cast<int>(late ? notes_.size() : order_.size() - notes_.size());
}

PostprocGraph::Results PostprocGraph::make_results(const Backend& backend) const {
  Results results;
  for (const auto& entry : late_) results.emplace(entry.first, backend);
  return results;
}

void PostprocGraph::run(Stream& stream, bool late, std::int64_t batch, SampleNumbers samples,
                        Results& results) const {
  std::vector<const BackendBatch*> inputs;
  for (const Postproc& postproc : order_) {
    if (late_.at(postproc.name) != late) continue;
    inputs.clear();
    for (const std::string& name : postproc.inputs) inputs.push_back(&results.at(name));
    // Nothing of the batch that had this room before may pass for a result.
    BackendBatch& out = results.at(postproc.name);
    out.clear();
    try {
      postproc.run(stream, {inputs, batch, samples}, out);
    } catch (const Error& error) {
      throw error.within(place_of(postproc));
    }
    if (out.offsets.size() != out.shape.bags() + 1)
      throw Error(place_of(postproc), "left no offsets for its bags",
                  "have it write a whole batch");
    if (inputs.empty() || inputs[0]->inverse_indices.size() == 0 || out.inverse_indices.size() > 0)
      continue;
    if (out.shape != inputs[0]->shape)
      throw Error(place_of(postproc),
                  "changes the shape of a deduplicated batch, and gives no inverse_indices",
                  "deduplicate after it");
    out.inverse_indices.assign(stream, inputs[0]->inverse_indices.view());
  }
}

}  // namespace embsim
