#include "core/base/text.h"
#include "embsim/profile.h"
#include "tests/support/program.h"

// Profiles with what real jobs put in them, from tests/data/profiles. Each was made from a known
// program, so its step is known with the embeddings' kernels at full and at half their time.

namespace embsim::test {
namespace {

using Json = nlohmann::json;

std::string stored(const std::string& name) { return source_file("data/profiles/" + name); }

void check_steps(const Scratch& folder, const std::string& files, double unscaled, double scaled) {
  INFO(files);
  const Json result = shell(folder, "embsim profile --json --scale embedding=0.5 " + files).json();
  CHECK(result["unscaled_step_us"] == Approx(unscaled).epsilon(0.005));
  CHECK(result["replayed_step_us"] == Approx(scaled).epsilon(0.005));
}

TEST_CASE("collectives meet by group and order, on clocks that are aligned", "[profile]") {
  const Scratch folder;
  for (const char* name : {"control", "leftover", "skew"})
    check_steps(folder, stored(name) + "_r?.json", 3420, 2420);
  check_steps(folder, stored("groups_r?.json"), 4520, 4270);
}

TEST_CASE("a name may hold quotation marks that PyTorch did not escape", "[profile]") {
  check_steps(Scratch(), stored("quote_in_name.json"), 3020, 2020);
}

TEST_CASE("a folder stands for the profiles in it", "[profile]") {
  const Scratch folder;
  shell(folder, "mkdir run && cp " + stored("control_r?.json") + " run && gzip run/*1.json");
  folder.write("run/notes.txt", "Two ranks.\n");
  check_steps(folder, "run", 3420, 2420);
}

TEST_CASE("a copy between GPUs has no device, and is on that of the rest", "[profile]") {
  const Scratch folder;
  Json file = Json::parse(read_file(stored("control_r1.json")));
  Json copy;
  for (Json& event : file["traceEvents"]) {
    if (event.value("cat", "") != "kernel") continue;
    event["args"]["device"] = 1;
    if (copy.is_null()) copy = event;
  }
  copy.update({{"cat", "gpu_memcpy"},
               {"name", "Memcpy PtoP (Device -> Device)"},
               {"dur", 1},
               {"args", {{"fromDevice", 1}, {"toDevice", 0}, {"stream", 99}, {"bytes", 8}}}});
  file["traceEvents"].push_back(copy);
  CHECK(profile({folder.write("r1.json", file.dump())}, {}).unscaled_step_us ==
        Approx(3420).epsilon(0.005));
}

}  // namespace
}  // namespace embsim::test
