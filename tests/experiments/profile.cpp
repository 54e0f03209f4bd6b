#include "embsim/profile.h"

#include "tests/support/recorder.h"

namespace embsim::test {
namespace {

using Json = nlohmann::json;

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

const ProfilePart& named(const std::vector<ProfilePart>& parts, const std::string& name) {
  const auto part = std::ranges::find(parts, name, &ProfilePart::name);
  REQUIRE(part != parts.end());
  return *part;
}

TEST_CASE("kernels and ranges are listed by their time on the critical path", "[profile]") {
  Recorder recorder(1500);
  recorder.range("prepare", 0, 100).range("train", 100, 1400).range("log", 1200, 300);
  recorder.kernel("hidden", 8, 100, 100, 1200).kernel("first", 7, 100, 100, 600);
  recorder.kernel("second", 7, 150, 700, 250).kernel("second", 7, 200, 950, 246);
  recorder.call("cudaStreamSynchronize", 250, 950);
  const ProfileResult result = profile({recorder.write(Scratch())});
  CHECK((result.kernels[0].name == "first" && result.kernels[0].critical_us == 600));
  CHECK((result.kernels[1].calls == 2 && result.kernels[1].critical_us == 496));
  CHECK((result.kernels[2].gpu_us == 1200 && result.kernels[2].critical_us == 0));
  const ProfilePart& train = result.ranges[0];
  CHECK((train.name == "train" && train.gpu_us == 2296 && train.critical_us == 1396));
  CHECK((train.host_us == 450 && train.blocked_us == 950));
  CHECK(named(result.ranges, "prepare").critical_us == 100);
  CHECK(named(result.ranges, "log").critical_us == 300);
}

TEST_CASE("the critical path crosses ranks, and runs through a kernel that fills the GPU",
          "[profile]") {
  const Scratch folder;
  const ProfileResult full = profile(
      {Recorder(50).kernel("wide", 7, 0, 0, 1000, 8).kernel("b", 8, 10, 750, 600).write(folder)});
  CHECK((full.kernels[0].name == "wide" && full.kernels[0].critical_us == 750));
  CHECK(full.kernels[1].critical_us == 600);

  Recorder(50, 0)
      .kernel("quick", 7, 0, 0, 300)
      .kernel("nccl", 7, 0, 300, 700)
      .kernel("last", 7, 0, 1000, 50)
      .write(folder);
  Recorder(50, 1).kernel("slow", 7, 0, 0, 900).kernel("nccl", 7, 0, 900, 100).write(folder);
  const ProfileResult both = profile({folder.path()});
  for (const auto& [name, us] : {std::pair("slow", 900), {"nccl", 100}, {"last", 50}, {"quick", 0}})
    CHECK(named(both.kernels, name).critical_us == us);
}

TEST_CASE("a long launch is a wait only if the GPU is behind", "[profile]") {
  Recorder recorder(2000);
  recorder.call("cudaLaunchKernel", 0, 500).ran("loaded late", 7, 500, 1400);
  recorder.call("cudaLaunchKernel", 600, 325).ran("queued", 7, 1900, 100);
  const ProfilePart forward = named(profile({recorder.write(Scratch())}).stages, "forward");
  CHECK((forward.host_us == 1700 && forward.blocked_us == 300));
}

TEST_CASE("a last step that launches nothing is not counted", "[profile]") {
  Recorder recorder(1000);
  recorder.kernel("a", 7, 0, 0, 500).range("ProfilerStep#2", 1000, 10);
  CHECK(profile({recorder.write(Scratch())}).measured_step_us == 1010);
}

TEST_CASE("names are short in text, whole in JSON, and text in HTML", "[profile]") {
  const Scratch folder;
  const std::string kernel = "void at::native::gemm<" + std::string(500, 'x') + ">(int)";
  Recorder(100)
      .range("<script>alert(1)</script>", 0, 50)
      .kernel(kernel, 7, 0, 0, 200)
      .write(folder);
  CHECK(shell(folder, "embsim profile r0.json --json").json()["kernels"][0]["name"] == kernel);
  const std::string line = shell(folder, "embsim profile r0.json --report r.html | grep gemm").out;
  CHECK((line.size() == 101 && contains(line, "  gemm<xxx") && line.ends_with("...\n")));
  const std::string page = read_file(folder / "r.html");
  CHECK((contains(page, "alert(1)") && !contains(page, "<script>alert")));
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
    double critical_us = 0;
    for (const Json& stage : all["stages"]) critical_us += stage["critical_us"].get<double>();
    // With several ranks, the path starts with the rank that starts last.
    if (all["ranks"].size() == 1)
      CHECK(all["replayed_step_us"] == Approx(critical_us).epsilon(0.002));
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
}

}  // namespace
}  // namespace embsim::test
