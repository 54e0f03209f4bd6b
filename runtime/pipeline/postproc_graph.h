#pragma once

#include <map>
#include <string>
#include <vector>

#include "embsim/train_pipeline.h"

namespace embsim {

/// The name of the batch as it was read.
inline constexpr const char* kRawBatch = "batch";

/// Postprocs in an order that has each after its inputs, and which of them can be pipelined.
class PostprocGraph {
 public:
  using Results = std::map<std::string, BackendBatch>;

  /// With `pipelined` false, all run in forward.
  PostprocGraph(const std::vector<Postproc>& postprocs, bool pipelined);

  /// Whether that result comes only in forward. Errors blame `place`.
  bool is_late(const std::string& name, const std::string& place) const;
  /// Why each postproc that runs in forward does so.
  const std::vector<std::string>& notes() const { return notes_; }
  /// How many postprocs are pipelined, or with `late` how many are not.
  int count(bool late) const;

  /// Room for one batch and all that is made from it.
  Results make_results(const Backend& backend) const;
  /// Runs the postprocs that are pipelined, or with `late` the others.
  void run(Stream& stream, bool late, std::int64_t batch, SampleNumbers samples,
           Results& results) const;

 private:
  void add(const Postproc& postproc, bool pipelined);

  std::vector<Postproc> order_;
  std::map<std::string, bool> late_{{kRawBatch, false}};
  std::vector<std::string> notes_;
};

}  // namespace embsim
