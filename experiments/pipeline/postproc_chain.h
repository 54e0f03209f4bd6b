#pragma once

#include <string>
#include <vector>

#include "runtime/pipeline/postproc_graph.h"

namespace embsim {

/// The postprocs that `--postproc` names, each reading the one before. Edits that follow one
/// another are fused into one postproc, and a new one starts at the first position weights. Each of
/// the `ranks` deduplicates only its own samples.
std::vector<Postproc> postproc_chain(const std::vector<std::string>& steps,
                                     const TraceSchema& schema, int ranks, Stream& host,
                                     std::uint64_t seed);

/// The name of a chain's result.
inline std::string output_of(const std::vector<Postproc>& chain) {
  return chain.empty() ? kRawBatch : chain.back().name;
}

}  // namespace embsim
