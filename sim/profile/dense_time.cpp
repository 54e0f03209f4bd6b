#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>

#include "embsim/error.h"
#include "sim/profile/profile.h"

namespace embsim {
namespace {

using Work = Recording::Work;

bool is_sparse(const std::string& kernel) {
  return std::ranges::any_of(
      std::array{"fbgemm", "embedding_codegen", "_embedding_backward", "_embedding_nobag",
                 "bounds_check_indices", "linearize_", "lru_cache", "lfu_cache", "lxu_cache",
                 "permute_pooled_embs", "cub::"},
      [&](const char* part) { return kernel.find(part) != std::string::npos; });
}

std::int64_t busiest_stream(const Recording& recording) {
  std::map<std::int64_t, double> busy;
  for (const Work& work : recording.work)
    busy[work.stream] += work.kind == Work::Kind::kernel ? work.duration : 0;
  return std::ranges::max_element(busy, {}, [](const auto& stream) { return stream.second; })
      ->first;
}

StageTimes of_rank(const ProfiledRank& rank) {
  const Recording& recording = rank.recording;
  const std::int64_t stream = busiest_stream(recording);
  absl::flat_hash_map<std::int64_t, double> launched_us;
  for (const Work& work : recording.work) {
    if (work.stream == stream && work.kind == Work::Kind::kernel &&
        !is_sparse(recording.names[work.name]))
      launched_us[work.correlation] += (work.duration + rank.program.dispatch_gap_us) /
                                       static_cast<double>(recording.steps.size());
  }
  StageTimes times{{"forward", 0}, {"backward", 0}, {"optimizer", 0}};
  auto step = recording.steps.begin();
  bool after_backward = false;
  for (const Recording::Call& call : recording.calls) {
    for (; step + 1 != recording.steps.end() && call.start >= step[1].start; ++step)
      after_backward = false;
    const auto launched = launched_us.find(call.correlation);
    if (launched == launched_us.end()) continue;
    const bool in_backward = call.thread != step->thread;
    after_backward |= in_backward;
    times[in_backward ? "backward" : after_backward ? "optimizer" : "forward"] += launched->second;
  }
  if (times["backward"] == 0)
    throw Error(recording.file, "has no kernels from autograd's thread",
                "profile a training step, or pass `dense_us`");
  return times;
}

}  // namespace

StageTimes dense_time_of(const Profile& profile) {
  std::vector<StageTimes> times;
  for (const ProfiledRank& rank : profile.ranks) times.push_back(of_rank(rank));
  return std::ranges::max(
      times, {}, [](const StageTimes& own) { return own.at("forward") + own.at("backward"); });
}

}  // namespace embsim
