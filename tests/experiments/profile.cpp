#include "embsim/profile.h"

#include "tests/support/program.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

/// A profile of one step, written by hand.
class Recorder {
 public:
  explicit Recorder(double step_us, int rank = 0) : rank_(rank) {
    add("user_annotation", "ProfilerStep#1", 0, step_us, {});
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
    const Json device{{"id", 0}, {"numSms", 1}, {"maxThreadsPerMultiprocessor", 2048}};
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

TEST_CASE("a replay takes neither a kernel's recorded start nor a blocking call's length",
          "[profile]") {
  const double late = GENERATE(0, 5000);
  Recorder recorder(1300 + late);
  recorder.kernel("a", 7, 100, 100 + late, 1000);
  SECTION("after a synchronisation") { recorder.call("cudaStreamSynchronize", 200, 900 + late); }
  SECTION("while another thread makes calls") {
    recorder.call("cudaStreamSynchronize", 200, 900 + late).call("cudaEventRecord", 300, 0, 2);
  }
  SECTION("after a copy to pageable memory") {
    recorder.call("cudaMemcpyAsync", 200, 900 + late)
        .ran("Memcpy DtoH (Device -> Pageable)", 7, 1100 + late, 0);
  }
  CHECK(recorder.replayed() == Approx(1300).margin(5));
  if (late > 0) return;  // That is not the measured step, so a scale is refused.
  CHECK(recorder.replayed("^a", 0.5) == Approx(800).margin(5));
  CHECK(recorder.replayed("^a", 0) == Approx(400).margin(5));
}

TEST_CASE("a wait between streams is inferred, or taken from its record", "[profile]") {
  Recorder recorder(50);
  recorder.kernel("a", 7, 0, 0, 1000).kernel("b", 8, 0, 0, 400).kernel("long", 9, 0, 0, 1050);
  SECTION("inferred: all that had ended") {
    recorder.call("cudaStreamWaitEvent", 10).kernel("c", 10, 20, 1000, 100);
    CHECK(recorder.replayed("^a$", 2) == 2100);
    CHECK(recorder.replayed("^b$", 5) == 2100);
    CHECK(recorder.replayed("long", 2) == 2100);
  }
  SECTION("recorded: only that event") {
    recorder.call("cudaEventRecord", 5).call("cudaStreamWaitEvent", 10);
    recorder
        .synced("Stream Wait Event",
                {{"stream", 10}, {"wait_on_stream", 7}, {"wait_on_cuda_event_record_corr_id", 4}})
        .kernel("c", 10, 20, 1000, 100);
    CHECK(recorder.replayed("^a$", 2) == 2100);
    CHECK(recorder.replayed("^b$", 5) == 2000);
  }
}

TEST_CASE("a kernel of many waves holds other streams up until its last", "[profile]") {
  const auto with_blocks = [](int blocks) {
    return Recorder(50).kernel("a", 7, 0, 0, 1000, blocks).kernel("b", 8, 10, 750, 600).replayed();
  };
  CHECK(with_blocks(8) == 1350);
  CHECK(with_blocks(2) == 1000);
}

TEST_CASE("with all ranks a collective is waiting and transfer, and a scale moves the waiting",
          "[profile]") {
  const Scratch folder;
  const std::vector files{Recorder(50, 1)
                              .kernel("slow", 7, 0, 0, 900)
                              .kernel("ncclKernel", 7, 0, 900, 100)
                              .write(folder),
                          Recorder(50, 0)
                              .kernel("quick", 7, 0, 0, 300)
                              .kernel("ncclKernel", 7, 0, 300, 700)
                              .write(folder)};
  const ProfileResult result = profile(files, {{{"slow", 0.5}}});
  CHECK((result.ranks[0].waiting_us == 600 && result.ranks[1].waiting_us == 0 &&
         result.transfer_us == 100));
  CHECK((result.unscaled_step_us == 1000 && result.replayed_step_us == 550));
  CHECK(profile(files, {{{"nccl", 3}}}).replayed_step_us == 1200);
  CHECK(contains(profile({files[0]}).notes.at(0), "include waiting"));
  CHECK_ERROR(profile({files[0], files[0]}), "is rank 1, and so is");
}

TEST_CASE("there is no what-if on a replay that misses the measured step", "[profile]") {
  const Scratch folder;
  // Nothing in the profile explains why the kernel starts so late.
  const auto file = Recorder(50).kernel("a", 7, 0, 360, 640).write(folder);
  const ProfileResult result = profile({file});
  CHECK(result.unscaled_step_us < 0.95 * result.measured_step_us);
  CHECK_ERROR(profile({file}, {{{"a", 0.5}}}), "off the measured step");
}

TEST_CASE("a profile that misses events says so", "[profile]") {
  const Scratch folder;
  Recorder recorder(50);
  recorder.call("cudaGraphLaunch", 0)
      .ran("a", 7, 0, 100)
      .ran("a", 7, 900, 100)
      .call("cudaLaunchKernel", 20);
  const ProfileResult result = profile({recorder.write(folder)}, {{{"a", 0.5}}});
  CHECK((result.unscaled_step_us == 1000 && result.replayed_step_us == 900));
  REQUIRE(result.incomplete.size() == 2);
  CHECK(contains(result.incomplete[0], "1 gap with nothing recorded"));
  CHECK(contains(result.incomplete[1], "no work is recorded for 1 launch"));
  recorder.call("cudaMemcpyAsync", 30);
  CHECK(contains(profile({recorder.write(folder)}).incomplete.at(2),
                 "no work is recorded for 1 copy"));
}

TEST_CASE("profile names what is wrong", "[profile]") {
  const Scratch folder;
  const auto good = Recorder(50).kernel("a", 7, 0, 0, 1).write(folder);
  const std::string text = read_file(good);
  CHECK_ERROR(profile({folder.write("cut.json", text.substr(0, text.size() - 30))}),
              "cut.json: is not a whole profile");
  CHECK_ERROR(profile({folder.write("other.json", "{}")}), "has no traceEvents");
  CHECK_ERROR(profile({folder.write(
                  "bad.json", R"({"traceEvents": [{}, {"ph": "X", "name": "k", "ts": 1}]})")}),
              "bad.json: traceEvents[1]");
  CHECK_ERROR(profile({Recorder(50, 1).write(folder)}), "no work on a GPU");
  CHECK_ERROR(profile({good}, {{{"(", 1}}}), "is not a regular expression");
  CHECK_ERROR(profile({good}, {{{"b", 1}}}), "matches no kernel");
  CHECK_ERROR(profile({good}, {{{"a", -1}}}), "has the factor -1");
  CHECK_ERROR(profile({}), "needs a file");
}

TEST_CASE("real profiles replay to their step, overlap and kernels' starts", "[profile]") {
  const auto data = test_data();
  if (!data) return;
  const Scratch folder;
  const auto replay = [&](const std::string& arguments) {
    return shell(folder, "embsim profile --json " + (*data / "profiles").string() + "/" + arguments)
        .json();
  };
  // The errors in docs/how-to/profiles.md, in percent, with room for their rounding.
  for (const auto& [files, step, overlap, starts] :
       {std::tuple("a100_8rank_dlrm_r3.json.gz", 0.35, 0.4, 0.155),
        {"dlrm_8xv100/rank*.json.gz", 0.25, 0.15, 0.215},
        {"a100_16rank_torchrec_r0.json.gz", 0.035, 0.4, 2.35}}) {
    const Json all = replay(std::string(files) + " --report r.html --timeline t.json");
    INFO(files);
    CHECK(all["complete"] == !contains(files, "torchrec"));
    CHECK(all["replayed_step_us"] ==
          Approx(all["measured_step_us"].get<double>()).epsilon(step / 100));
    CHECK(all["replayed_overlap"] ==
          Approx(all["measured_overlap"].get<double>()).margin(overlap / 100));
    CHECK(all["start_error"] < starts / 100);
    for (const Json& rank : all["ranks"]) {
      CHECK(rank["replayed_step_us"] ==
            Approx(rank["measured_step_us"].get<double>()).epsilon(0.005));
      CHECK(rank["replayed_overlap"] ==
            Approx(rank["measured_overlap"].get<double>()).margin(0.004));
      CHECK(rank["start_error"] < 2 * starts / 100);
    }
  }
  CHECK(replay("a100_8rank_dlrm_r3.json.gz --scale .=0.5")["replayed_step_us"] < 70'000);
  CHECK(replay("a100_8rank_dlrm_r3.json.gz --scale .=2")["replayed_step_us"] > 120'000);
  for (const std::string name :
       {"sampled_128rank_r0", "alexnet_sync", "event_sync_multi_stream", "amd_mi250"}) {
    const Json result = replay(name + ".json.gz");
    CAPTURE(name);
    CHECK(result["complete"] == !name.ends_with("_r0"));
    CHECK(result["replayed_step_us"] ==
          Approx(result["measured_step_us"].get<double>()).epsilon(0.0055));
  }

  const Json dense = shell(folder,
                           "embsim trace generate -o t.h5 --batches 2 >&2 && embsim pipeline t.h5 "
                           "--json --from-profile " +
                               (*data / "profiles/a100_8rank_dlrm_r3.json.gz").string())
                         .json();
  CHECK((dense["dense_source"] == "profile" && dense["forward_us"] > 5000 &&
         dense["backward_us"] > dense["forward_us"]));
  CHECK(contains(shell(folder, "embsim pipeline t.h5 --from-profile " +
                                   (*data / "profiles/a100_16rank_torchrec_r0.json.gz").string())
                     .err,
                 "is incomplete"));
}

}  // namespace
}  // namespace embsim::test
