#pragma once

#include <map>
#include <string>

#include "gpu/ptx/kernel.h"
#include "gpu/ptx/memory.h"

namespace embsim::ptx {

/// The PTX of one source file, with its variables in global memory.
class Module {
 public:
  Module(std::string text, GlobalMemory& memory);
  Module(const Module&) = delete;
  Module& operator=(const Module&) = delete;

  const ModuleSyntax& syntax() const { return syntax_; }
  /// Decodes a kernel when it is first asked for. Throws if it uses what the interpreter lacks.
  const Kernel& kernel(const std::string& symbol);
  /// The address of a `__device__` or `__constant__` variable, which is allocated on first use.
  std::uint64_t address_of(std::string_view variable);

 private:
  std::string text_;
  ModuleSyntax syntax_;
  GlobalMemory& memory_;
  std::map<std::string, Kernel> kernels_;
  std::map<std::string_view, std::uint64_t> addresses_;
};

/// A C++ symbol in full, with its namespaces and the types of its parameters.
std::string demangled(std::string_view symbol);
/// A C++ symbol as the source spells it, without namespaces and parameters.
std::string readable_name(std::string_view symbol);

}  // namespace embsim::ptx
