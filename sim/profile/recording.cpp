#include "sim/profile/recording.h"

#include <absl/container/flat_hash_map.h>
#include <absl/container/flat_hash_set.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <set>

#include "core/base/text.h"
#include "embsim/error.h"
#include "sim/profile/trace_events.h"

namespace embsim {
namespace {

using Call = Recording::Call;
using Work = Recording::Work;

constexpr std::string_view kStepMark = "ProfilerStep#";

Call::Kind kind_of_call(std::string_view name) {
  using enum Call::Kind;
  const auto has = [&](const char* part) { return name.find(part) != std::string_view::npos; };
  if (has("GraphLaunch")) return graph_launch;
  if (has("Memcpy")) return has("Async") ? copy : blocking_copy;
  if (has("Launch") && !has("HostFunc")) return launch;
  if (has("EventRecord")) return record_event;
  if (has("StreamWaitEvent")) return wait_event;
  if (has("StreamSynchronize")) return sync_stream;
  if (has("EventSynchronize")) return sync_event;
  return has("DeviceSynchronize") || has("CtxSynchronize") ? sync_device : other;
}

std::optional<Work::Kind> kind_of_work(const TraceEvent& event) {
  if (event.category == "gpu_memcpy" || event.category == "memcpy") return Work::Kind::copy;
  if (event.category == "gpu_memset" || event.category == "memset") return Work::Kind::fill;
  if (event.category != "kernel") return std::nullopt;
  const std::string_view name =
      std::string_view(event.name).substr(event.name.starts_with("void ") ? 5 : 0);
  const bool communicates =
      name.starts_with("nccl") || name.starts_with("rccl") || name.starts_with("msccl");
  return communicates ? Work::Kind::collective : Work::Kind::kernel;
}

struct LaunchShape {
  /// The kernel's blocks over those that the GPU holds at once, by CUDA's rules of occupancy.
  double waves_on(const Numbers& device) const {
    constexpr double kMostBlocks = 32;
    if (threads <= 0 || device["numSms"] <= 0) return 0;
    const auto fitting = [](double room, double each) {
      return room > 0 && each > 0 ? std::floor(room / each) : kMostBlocks;
    };
    const double lanes = 32 * std::ceil(threads / 32);
    const double resident =
        std::min({kMostBlocks, fitting(device["maxThreadsPerMultiprocessor"], lanes),
                  fitting(device["regsPerMultiprocessor"], lanes * 8 * std::ceil(registers / 8)),
                  fitting(device["sharedMemPerMultiprocessor"], shared_bytes)});
    return blocks / (std::max(1.0, resident) * device["numSms"]);
  }

  double blocks, threads, registers, shared_bytes;
};

class Builder {
 public:
  explicit Builder(const std::filesystem::path& path) : recording_{path.string()} {}

  void take(const TraceEvent& event) {
    const std::int64_t correlation = event.args.integer("correlation").value_or(-1);
    if (const auto kind = kind_of_work(event)) return add_work(event, *kind, correlation);
    if (event.category == "cuda_sync") return add_sync(event, correlation);
    const bool is_call = event.category == "cuda_runtime" || event.category == "cuda_driver" ||
                         event.category == "runtime";
    if (is_call)
      recording_.calls.push_back(
          {kind_of_call(event.name), event.start, event.duration, event.thread, correlation});
    if (event.name.starts_with(kStepMark) && event.category != "gpu_user_annotation" &&
        step_numbers_
            .insert(static_cast<int>(std::strtol(&event.name[kStepMark.size()], nullptr, 10)))
            .second)
      recording_.steps.push_back({event.start, event.start + event.duration, event.thread});
    if (!is_call && event.category != "cpu_op" && event.category != "operator") return;
    if (event.start < whole_.start) whole_.thread = event.thread;
    whole_.start = std::min(whole_.start, event.start);
    whole_.end = std::max(whole_.end, event.start + event.duration);
  }

  Recording finish(const TraceHeader& header) && {
    Recording& r = recording_;
    if (r.work.empty() || r.calls.empty())
      throw Error(r.file, "is incomplete: it has no work on a GPU, or no calls that launched any",
                  "profile with ProfilerActivity.CUDA");
    if (devices_.size() > 1)
      throw Error(r.file, fmt::format("has work on {} GPUs", devices_.size()),
                  "profile each GPU in a process of its own");
    for (const auto& [key, value] : {std::pair("rank", &r.rank), {"world_size", &r.world_size}}) {
      if (const auto number = header.distributed.integer(key); number >= 0 && number < 1 << 24)
        *value = static_cast<int>(*number);
    }
    const auto device = std::ranges::find(header.devices, devices_.empty() ? 0 : *devices_.begin(),
                                          [](const Numbers& of) { return of["id"]; });
    for (std::size_t w = 0; device != header.devices.end() && w < r.work.size(); ++w)
      r.work[w].waves = shapes_[w].waves_on(*device);
    r.marks_steps = !r.steps.empty();
    if (!r.marks_steps) r.steps = {whole_};
    if (r.marks_steps)
      r.unmarked_steps =
          *step_numbers_.rbegin() - *step_numbers_.begin() + 1 - std::ssize(step_numbers_);
    settle_calls();
    cut_to_steps();
    r.origin_us += header.base_us;
    return std::move(r);
  }

 private:
  void add_work(const TraceEvent& event, Work::Kind kind, std::int64_t correlation) {
    const auto [name, is_new] = names_.try_emplace(event.name, names_.size());
    if (is_new) recording_.names.push_back(event.name);
    recording_.work.push_back({kind, name->second, event.start, event.duration,
                               event.args.integer("stream").value_or(event.thread), correlation, 0,
                               event.args.integer("bytes").value_or(0), event.process_group,
                               event.args.integer("Seq")});
    shapes_.push_back({event.args["grid"], event.args["block"], event.args["registers per thread"],
                       event.args["shared memory"]});
    // A copy between two GPUs has none.
    if (const auto device = event.args.find("device")) devices_.insert(*device);
  }

  void add_sync(const TraceEvent& event, std::int64_t correlation) {
    syncs_[correlation] = event.args;
    recording_.records_waits |= event.name == "Stream Wait Event";
  }

  /// Keeps the calls that matter, with what the other events tell of them.
  void settle_calls() {
    absl::flat_hash_set<std::int64_t> launching;
    for (const Work& work : recording_.work) launching.insert(work.correlation);
    for (Call& call : recording_.calls) {
      if (call.kind == Call::Kind::other && call.correlation >= 0 &&
          launching.contains(call.correlation))
        call.kind = Call::Kind::launch;
      const auto sync = syncs_.find(call.correlation);
      if (sync == syncs_.end()) continue;
      call.stream = sync->second.integer("stream");
      const auto stream = sync->second.integer("wait_on_stream");
      const auto recorded = sync->second.integer("wait_on_cuda_event_record_corr_id");
      if (stream >= 0 && recorded >= 0) call.event = {*stream, *recorded};
    }
    std::erase_if(recording_.calls,
                  [](const Call& call) { return call.kind == Call::Kind::other; });
  }

  void cut_to_steps() {
    Recording& r = recording_;
    std::ranges::stable_sort(r.steps, {}, &Recording::Step::start);
    std::ranges::stable_sort(r.calls, {}, &Call::start);
    std::ranges::stable_sort(r.work, {}, &Work::start);
    r.origin_us = r.steps.front().start;
    for (Recording::Step& step : r.steps)
      step = {step.start - r.origin_us, step.end - r.origin_us, step.thread};
    for (Call& call : r.calls) call.start -= r.origin_us;
    for (Work& work : r.work) {
      work.start -= r.origin_us;
      if (work.start < 0) work.duration += std::exchange(work.start, 0);
    }
    absl::flat_hash_set<std::int64_t> afterwards;
    std::erase_if(r.calls, [&](const Call& call) {
      if (call.start > r.steps.back().end) afterwards.insert(call.correlation);
      return call.start < 0 || call.start > r.steps.back().end;
    });
    std::erase_if(r.work, [&](const Work& work) {
      return work.duration < 0 || afterwards.contains(work.correlation);
    });
    if (r.work.empty())
      throw Error(r.file, "is incomplete: its steps have no work on a GPU", "profile whole steps");
  }

  Recording recording_;
  Recording::Step whole_{std::numeric_limits<double>::max(), std::numeric_limits<double>::lowest(),
                         0};
  std::vector<LaunchShape> shapes_;  ///< By work.
  std::set<double> devices_;
  std::set<std::int64_t> step_numbers_;
  absl::flat_hash_map<std::string, int> names_;
  absl::flat_hash_map<std::int64_t, Numbers> syncs_;
};

}  // namespace

Recording read_recording(const std::filesystem::path& path) {
  Builder builder(path);
  const TraceHeader header =
      read_trace_events(path, [&](const TraceEvent& event) { builder.take(event); });
  return std::move(builder).finish(header);
}

}  // namespace embsim
