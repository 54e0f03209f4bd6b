#include <algorithm>
#include <boost/program_options.hpp>
#include <iostream>

#include "core/base/fields.h"
#include "core/base/text.h"
#include "core/names.h"
#include "experiments/gates/gates.h"
#include "gpu/backends.h"

// The program behind `./run gates`. It exits with 1 if a gate is not met, and with 2 on an error.

namespace embsim::gates {

Fields fields_of(const Gate& gate) {
  return {
      Field("name", gate.name, "the operator or step, and what is counted"),
      Field("value", gate.value, "the count"),
      Field("target", gate.target, "its limit"),
      Field("is_floor", gate.is_floor, "whether the count must be at least the target"),
      Field("met", gate.is_met(), "whether the count keeps to the target"),
  };
}

namespace {

namespace options = boost::program_options;

struct Group {
  std::string_view name;
  std::function<void(Bench&)> measure;
};

std::vector<Group> groups(const std::string& workload) {
  return {{"forward", forward},
          {"quantized", quantized},
          {"backward", backward},
          {"cache", cache},
          {"cached-step", cached_step},
          {"kv", key_value},
          {"mch", mch},
          {"hash", hash_zch},
          {"postprocs", postprocs},
          {"pipeline", pipeline},
          {"scaling", [workload](Bench& bench) { scaling(bench, workload); }}};
}

void print(const Gate& gate) {
  fmt::print("{:<74} {:>8.4g} {} {:<5g} {}\n", gate.name, gate.value,
             gate.is_floor ? ">=" : "<=", gate.target, gate.is_met() ? "met" : "MISSED");
  std::fflush(stdout);
}

int run(int argc, char** argv) {
  std::vector<std::string_view> names;
  for (const Group& group : groups({})) names.push_back(group.name);
  std::vector<std::string> only;
  std::string workload, cuobjdump;
  std::uint64_t seed = 0;
  options::options_description known(
      "Usage: ./run gates [OPTIONS]\n\nCounts what the CUDA kernels do on the PTX interpreter, and "
      "holds each count to its target.\nOptions");
  const std::string groups_help = "only this group of gates: " + joined(names);
  auto add = known.add_options();
  add("only", options::value(&only), groups_help.c_str());
  add("workload", options::value(&workload),
      "in `scaling`, only workloads with this in their name");
  add("kernels", "also print each kernel's counts, to standard error");
  add("seed", options::value(&seed), "seeds the order of blocks and warps");
  add("cuobjdump", options::value(&cuobjdump)->default_value(EMBSIM_CUOBJDUMP), "the disassembler");
  add("json", "print the gates as JSON");
  add("help,h", "print this help");
  options::variables_map given;
  store(options::command_line_parser(argc, argv).options(known).positional({}).run(), given);
  notify(given);
  if (given.contains("help")) {
    std::cout << known;
    return 0;
  }
  for (std::string& name : only) name = names[choose(name, names, "--only")];

  if (!workload.empty() && only != std::vector<std::string>{"scaling"}) {
    throw Error("--workload", "acts only on the group scaling", "add --only scaling");
  }

  std::vector<Gate> gates;
  for (const Group& group : groups(workload)) {
    if (!only.empty() && std::ranges::count(only, group.name) == 0) continue;
    ptx::seed_schedule(seed);
    const auto stream = cuda::backend().make_stream({});
    Bench bench{*stream, cuobjdump, given.contains("kernels")};
    group.measure(bench);
    if (bench.gates.empty()) throw Error("--workload", "no workload has that in its name");
    if (!given.contains("json")) std::ranges::for_each(bench.gates, print);
    gates.insert(gates.end(), bench.gates.begin(), bench.gates.end());
  }
  const auto met = std::ranges::count_if(gates, &Gate::is_met);
  fmt::print("{}\n", given.contains("json")
                         ? dump(Value::of(Fields{Field("gates", std::as_const(gates), "")}))
                         : fmt::format("{} of {} gates are met", met, gates.size()));
  return met == std::ssize(gates) ? 0 : 1;
}

}  // namespace
}  // namespace embsim::gates

int main(int argc, char** argv) {
  try {
    return embsim::gates::run(argc, argv);
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    const auto* own = dynamic_cast<const embsim::Error*>(&error);
    if (own != nullptr && !own->hint().empty()) std::cerr << "hint: " << own->hint() << '\n';
    return 2;
  }
}
