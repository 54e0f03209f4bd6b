#include "experiments/train/run_settings.h"

#include <algorithm>

#include "core/files.h"
#include "core/text.h"
#include "embsim/error.h"
#include "runtime/checkpoint/manifest.h"
#include "runtime/ranks/parcels.h"

namespace embsim {
namespace {

constexpr const char* kPostprocs = "--postproc";

}  // namespace

RunSettings::RunSettings(TraceReader& trace, const TrainOptions& options,
                         const TrainResult& setting) {
  const bool stops = options.uneven_end == UnevenEnd::stop_together;
  fixed_ = {{"trace digest", trace.digest()},
            {"--seed", std::to_string(options.stream.seed)},
            {"--batch-size", std::to_string(setting.batch_size)},
            {"shuffle window", options.shuffle ? std::to_string(options.shuffle_window) : "none"},
            {"number of samples",
             std::to_string(trace.samples() - (stops ? trace.samples() % setting.ranks : 0))},
            {"source of labels", setting.teacher ? "teacher" : "trace"},
            {"--bottom", joined(options.bottom)},
            {"--top", joined(options.top)},
            {kPostprocs, joined(options.postprocs)}};
  tuning_ = {
      {"--learning-rate", fmt::format("{}", options.learning_rate)},
      {"--model", options.model.empty()
                      ? ""
                      : std::to_string(checkpoint::digest_of(read_file(options.model)).crc32)}};
}

RunSettings::Named RunSettings::all() const {
  Named settings = fixed_;
  settings.insert(tuning_.begin(), tuning_.end());
  return settings;
}

std::vector<std::string> RunSettings::compare_with(Named saved,
                                                   const std::string& checkpoint) const {
  for (const auto& [name, value] : fixed_) {
    if (saved[name] == value) continue;
    throw Error(checkpoint,
                fmt::format("its {} is {}, but this run's is {}", name, in_quotes(saved[name]),
                            in_quotes(value)),
                "resume with the same trace and options");
  }
  std::vector<std::string> notes;
  for (const auto& [name, value] : tuning_) {
    if (saved[name] != value)
      notes.push_back(fmt::format("{} is not what the checkpoint was trained with", name));
  }
  return notes;
}

void RunSettings::require_alike(Communicator& ranks, Named more) const {
  more.merge(all());
  for (const auto& [name, value] : more) {
    const std::vector<std::string> values = all_gather(ranks, value);
    const auto other =
        std::ranges::find_if(values, [&](const std::string& own) { return own != values[0]; });
    if (other != values.end())
      throw Error(fmt::format("rank {}", other - values.begin()),
                  fmt::format("has another {} than rank 0", name),
                  "give all ranks the same files and options");
  }
}

std::string RunSettings::postprocs_in(Named saved) { return saved[kPostprocs]; }

}  // namespace embsim
