#include <cstdio>
#include <exception>

#include "check/registry.h"
#include "core/base/text.h"
#include "embsim/error.h"
#include "tests/device/steps.h"

namespace embsim::device {

void Log::write(const nlohmann::ordered_json& fields) const {
  nlohmann::ordered_json line{{"step", step_}};
  line.update(fields);
  std::puts(line.dump().c_str());
  std::fflush(stdout);
}

void Log::write(std::string_view op, const std::string& shape, const Verdict& verdict) {
  passed_ = passed_ && verdict.passed();
  write({{"op", op},
         {"shape", shape},
         {"passed", verdict.passed()},
         {"values_compared", verdict.values_compared},
         {"failure", verdict.failure}});
}

namespace {

bool run_step(const std::string& step) {
  const Device device = open_device();
  Log log(step);
  if (step == "intrinsics") {
    log.write({{"backend", device.backend.name()}, {"device", device.name}});
    log.write("intrinsics", "two blocks",
              {.values_compared = 1, .failure = joined(device.wrong_intrinsics())});
  } else if (step == "sanitize" || (step == "shapes" && device.rehearsal)) {
    check_awkward_shapes(device, 1, kAwkwardRounds / 3, log);
  } else if (step == "shapes") {
    check_awkward_shapes(device, 10, kAwkwardRounds, log);
  } else if (step == "large") {
    check_large_batches(device, log);
  } else if (step == "far") {
    check_far_positions(device, log);
  } else if (step == "time") {
    time_operators(device, log);
  } else {
    throw Error("step", in_quotes(step) + " is unknown", "start run.sh, which runs them all");
  }
  return log.passed();
}

}  // namespace
}  // namespace embsim::device

int main(int argc, char** argv) {
  try {
    return embsim::device::run_step(argc == 2 ? argv[1] : "") ? 0 : 1;
  } catch (const embsim::Error& error) {
    std::fprintf(stderr, "error: %s\nhint: %s\n", error.what(), error.hint().c_str());
  } catch (const std::exception& error) {
    std::fprintf(stderr, "error: %s\n", error.what());
  }
  return 2;
}
