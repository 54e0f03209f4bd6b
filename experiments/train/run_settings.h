#pragma once

#include <map>
#include <string>
#include <vector>

#include "embsim/train.h"

namespace embsim {

/// What a training run shares with its other ranks, and with the run that it resumes.
class RunSettings {
 public:
  /// The names are those of error messages, and the keys in a checkpoint, so they cannot change.
  using Named = std::map<std::string, std::string>;

  RunSettings(TraceReader& trace, const TrainOptions& options, const TrainResult& setting);

  Named all() const;

  /// Throws if the samples' order or the dense model would differ. Returns a note on each other
  /// change.
  std::vector<std::string> compare_with(Named saved, const std::string& checkpoint,
                                        TraceReader& trace) const;

  /// Ranks on different hosts may have been given different files. All of them call this.
  void require_alike(Communicator& ranks, Named more) const;

  /// Empty if the run had none.
  static std::string postprocs_in(Named saved);

 private:
  Named fixed_;   ///< All that decides which samples come when, and the dense model's shape.
  Named tuning_;  ///< What a resumed run may change, if it means to.
};

}  // namespace embsim
