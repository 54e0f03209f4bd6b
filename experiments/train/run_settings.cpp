#include <absl/strings/str_replace.h>

#include "core/base/files.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "experiments/train/setup.h"
#include "runtime/tables/checkpoint/manifest.h"

namespace embsim {
namespace {

constexpr const char* kTrace = "digest of the trace";
constexpr const char* kTraceV1 = "trace digest";
// A resumed run may change these two, if it means to.
constexpr const char* kLearningRate = "--learning-rate";
constexpr const char* kModel = "--model";

/// Checkpoints store an option under its flag.
std::string in_messages(const std::string& stored) {
  if (!stored.starts_with("--")) return stored;
  return fmt::format("`{}`", absl::StrReplaceAll(stored.substr(2), {{"-", "_"}}));
}

}  // namespace

RunSettings run_settings(TraceReader& trace, const TrainOptions& options,
                         const TrainResult& setting) {
  const bool stops = options.uneven_end == UnevenEnd::stop_together;
  const std::string model =
      options.model.empty() ? ""
                            : std::to_string(checkpoint::digest_of(read_file(options.model)).crc32);
  return {{kTrace, trace.digest()},
          {"--seed", std::to_string(options.stream.seed)},
          {"--batch-size", std::to_string(setting.batch_size)},
          {"shuffle window", options.shuffle ? std::to_string(options.shuffle_window) : "none"},
          {"number of samples",
           std::to_string(trace.samples() - (stops ? trace.samples() % setting.ranks : 0))},
          {"source of labels", setting.teacher ? "teacher" : "trace"},
          {"--bottom", joined(options.bottom)},
          {"--top", joined(options.top)},
          {kPostprocSetting, joined(options.postprocs)},
          {kLearningRate, fmt::format("{}", options.learning_rate)},
          {kModel, model}};
}

void compare_settings(const RunSettings& own, RunSettings saved, const std::string& checkpoint,
                      TraceReader& trace, std::vector<std::string>& notes) {
  if (saved.contains(kTraceV1))
    saved[kTrace] = saved[kTraceV1] == trace.digest_v1() ? own.at(kTrace) : saved[kTraceV1];
  for (const auto& [name, value] : own) {
    if (saved[name] == value) continue;
    if (name != kLearningRate && name != kModel)
      throw Error(checkpoint,
                  fmt::format("its {} is {}, but this run's is {}", in_messages(name),
                              in_quotes(saved[name]), in_quotes(value)),
                  "resume with the same trace and options");
    notes.push_back(
        fmt::format("{} is not what the checkpoint was trained with", in_messages(name)));
  }
}

}  // namespace embsim
