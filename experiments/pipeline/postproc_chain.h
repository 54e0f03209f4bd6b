#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/pipeline/postproc_graph.h"

namespace embsim {

/// The postprocs that `--postproc` names, each reading the one before.
class PostprocChain {
 public:
  /// Each of the `ranks` deduplicates only its own samples.
  PostprocChain(const std::vector<std::string>& steps, const TraceSchema& schema, int ranks,
                Stream& stream, std::uint64_t seed);

  const std::vector<Postproc>& postprocs() const { return postprocs_; }
  std::string output() const { return postprocs_.empty() ? kRawBatch : postprocs_.back().name; }

  /// Replaces the batch's ids with the chain's result.
  void apply(Stream& stream, std::int64_t number, TraceBatch& batch);

 private:
  std::vector<Postproc> postprocs_;
  PostprocGraph graph_;
  PostprocGraph::Results results_;
  std::int64_t samples_ = 0;
};

}  // namespace embsim
