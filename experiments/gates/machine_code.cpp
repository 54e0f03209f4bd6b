#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <deque>
#include <filesystem>
#include <regex>

#include "core/base/text.h"
#include "embsim/error.h"
#include "experiments/gates/gates.h"

namespace embsim::gates {
namespace {

std::string disassemble(const std::string& cuobjdump, const std::string& symbol) {
  setenv("EMBSIM_CUOBJDUMP", cuobjdump.c_str(), 1);
  setenv("EMBSIM_PROGRAM", std::filesystem::canonical("/proc/self/exe").c_str(), 1);
  // cuobjdump starts nvdisasm, which lies beside it, and warns of each file without the kernel.
  const std::string command = fmt::format(
      R"sh(PATH=$(dirname "$EMBSIM_CUOBJDUMP"):$PATH "$EMBSIM_CUOBJDUMP" -res-usage -sass )sh"
      R"sh(-fun '{}' "$EMBSIM_PROGRAM" 2>/dev/null)sh",
      symbol);
  std::string text;
  FILE* output = popen(command.c_str(), "r");
  std::array<char, 4096> line{};
  while (output != nullptr && std::fgets(line.data(), line.size(), output) != nullptr) {
    text += line.data();
  }
  if (output == nullptr || pclose(output) != 0) {
    throw Error(cuobjdump, "could not disassemble the kernels",
                "name it with --cuobjdump, and keep nvdisasm beside it");
  }
  return text;
}

/// Reads one GPU's code of a kernel. A 16-byte load fills four registers, and is in flight until an
/// instruction names one of them. Loads arrive in order.
MachineCode read_listing(const std::string& listing) {
  static const std::regex instruction(R"(\*/\s+(@!?\w+ )?([A-Z][\w.]*)([^;]*);)");
  static const std::regex a_register(R"(\bR(\d+))");
  MachineCode code;
  std::deque<int> in_flight;
  for (std::sregex_iterator one(listing.begin(), listing.end(), instruction), end; one != end;
       ++one) {
    const std::string opcode = (*one)[2], operands = (*one)[3];
    std::vector<int> registers;
    for (std::sregex_iterator r(operands.begin(), operands.end(), a_register); r != end; ++r) {
      registers.push_back(std::stoi((*r)[1]));
    }
    const auto is_used = [&](int first) {
      return std::ranges::any_of(registers, [&](int r) { return r >= first && r < first + 4; });
    };
    while (std::ranges::any_of(in_flight, is_used)) in_flight.pop_front();
    if (!(*one)[1].matched && (opcode == "BRA" || opcode == "EXIT")) in_flight.clear();
    // A generic load, as of a row that may lie in either of two arrays, is LD.
    if (!opcode.starts_with("LDG.") && !opcode.starts_with("LD.")) continue;
    const auto has = [&](const char* size) { return opcode.find(size) != std::string::npos; };
    const int width = has(".128") ? 16 : has(".64") ? 8 : has("16") ? 2 : has("8") ? 1 : 4;
    code.widest_load = std::max(code.widest_load, width);
    if (width == 16 && !registers.empty()) in_flight.push_back(registers.front());
    code.wide_loads_in_flight = std::max<int>(code.wide_loads_in_flight, in_flight.size());
  }
  return code;
}

}  // namespace

MachineCode read_machine_code(const std::string& cuobjdump, const std::string& symbol) {
  const std::regex usage("Function " + symbol + R"(:\s+REG:(\d+))");
  const std::string text = disassemble(cuobjdump, symbol);
  std::optional<MachineCode> worst;
  for (const std::string& listing :
       std::vector<std::string>(absl::StrSplit(text, "Fatbin elf code:"))) {
    std::smatch found;
    if (!std::regex_search(listing, found, usage)) continue;
    MachineCode code = read_listing(listing);
    code.registers = std::stoi(found[1]);
    const MachineCode before = worst.value_or(code);
    worst = {std::max(code.registers, before.registers),
             std::min(code.widest_load, before.widest_load),
             std::min(code.wide_loads_in_flight, before.wide_loads_in_flight)};
  }
  if (!worst) {
    throw Error(symbol, "has no machine code in this program",
                "build for a real architecture, such as CUDAARCHS=90");
  }
  return *worst;
}

}  // namespace embsim::gates
