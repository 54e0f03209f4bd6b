#include "experiments/train/run_settings.h"

#include <algorithm>

#include <absl/strings/str_replace.h>
#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/sharding/ranks/agreement.h"
#include "runtime/tables/checkpoint/manifest.h"

namespace embsim {
namespace {

constexpr const char* kPostprocs = "--postproc";
constexpr const char* kTrace = "digest of the trace";
constexpr const char* kTraceV1 = "trace digest";

/// Checkpoints store an option under its flag.
std::string in_messages(const std::string& stored) {
  if (!stored.starts_with("--")) return stored;
  return fmt::format("`{}`", absl::StrReplaceAll(stored.substr(2), {{"-", "_"}}));
}

}  // namespace

RunSettings::RunSettings(TraceReader& trace, const TrainOptions& options,
                         const TrainResult& setting) {
  const bool stops = options.uneven_end == UnevenEnd::stop_together;
  fixed_ = {{kTrace, trace.digest()},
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

std::vector<std::string> RunSettings::compare_with(Named saved, const std::string& checkpoint,
                                                   TraceReader& trace) const {
  if (saved.contains(kTraceV1))
    saved[kTrace] = saved[kTraceV1] == trace.digest_v1() ? fixed_.at(kTrace) : saved[kTraceV1];
  for (const auto& [name, value] : fixed_) {
    if (saved[name] == value) continue;
    throw Error(checkpoint,
                fmt::format("its {} is {}, but this run's is {}", in_messages(name),
                            in_quotes(saved[name]), in_quotes(value)),
                "resume with the same trace and options");
  }
  std::vector<std::string> notes;
  for (const auto& [name, value] : tuning_) {
    if (saved[name] != value)
      notes.push_back(
          fmt::format("{} is not what the checkpoint was trained with", in_messages(name)));
  }
  return notes;
}

void RunSettings::require_alike(Communicator& ranks, Named more) const {
  more.merge(all());
  embsim::require_alike(ranks, more);
}

std::string RunSettings::postprocs_in(Named saved) { return saved[kPostprocs]; }

}  // namespace embsim
