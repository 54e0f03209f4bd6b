#pragma once

#include "embsim/profile.h"
#include "tests/support/program.h"

namespace embsim::test {

/// Writes a profile of one rank of two, event by event.
class Recorder {
 public:
  using Json = nlohmann::json;

  /// Marks a first step of that length, unless it is 0.
  explicit Recorder(double step_us, int rank = 0) : rank_(rank) {
    if (step_us > 0) range("ProfilerStep#1", 0, step_us);
  }

  Recorder& range(const std::string& name, double start, double us, int thread = 1) {
    add("user_annotation", name, start, us, {}, thread);
    return *this;
  }
  Recorder& call(const std::string& name, double start, double us = 0, int thread = 1) {
    add("cuda_runtime", name, start, us, {{"correlation", ++correlation_}}, thread);
    return *this;
  }
  /// What the last call launched.
  Recorder& ran(const std::string& name, int stream, double start, double us, int blocks = 1) {
    add(name.starts_with("Memcpy") ? "gpu_memcpy" : "kernel", name, start, us,
        {{"correlation", correlation_},
         {"stream", stream},
         {"grid", {blocks, 1, 1}},
         {"block", {1024, 1, 1}}});
    return *this;
  }
  Recorder& kernel(const std::string& name, int stream, double launch, double start, double us,
                   int blocks = 1) {
    return call("cudaLaunchKernel", launch).ran(name, stream, start, us, blocks);
  }
  Recorder& synced(const std::string& kind, Json args) {
    args["correlation"] = correlation_;
    add("cuda_sync", kind, 0, 0, args);
    return *this;
  }

  std::filesystem::path write(const Scratch& folder) const {
    const Json device{
        {"id", 0}, {"name", "NVIDIA H100"}, {"numSms", 1}, {"maxThreadsPerMultiprocessor", 2048}};
    return folder.write("r" + std::to_string(rank_) + ".json",
                        Json{{"traceEvents", events_},
                             {"deviceProperties", {device}},
                             {"distributedInfo", {{"rank", rank_}, {"world_size", 2}}}}
                            .dump());
  }
  double replayed() const { return profile({write(Scratch())}).replayed_step_us; }
  double replayed(const std::string& pattern, double factor) const {
    return profile({write(Scratch())}, {{{pattern, factor}}}).replayed_step_us;
  }

 private:
  void add(const char* category, const std::string& name, double start, double us, const Json& args,
           int thread = 1) {
    events_.push_back({{"ph", "X"},
                       {"cat", category},
                       {"name", name},
                       {"ts", 1e9 + start},
                       {"dur", us},
                       {"tid", thread},
                       {"args", args}});
  }

  int rank_;
  int correlation_ = 0;
  Json events_ = Json::array();
};

}  // namespace embsim::test
