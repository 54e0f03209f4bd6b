#include <nanobind/stl/array.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "gpu/ptx/program.h"
#include "python/bindings/module.h"

namespace embsim::python {
namespace {

using ptx::Program;

/// An array's name, its address on the host, its bytes, its margin, and whether it is read-only.
using Lent = std::tuple<std::string, std::uintptr_t, std::size_t, std::int64_t, bool>;

/// Gives NumPy's letter for a kind of type. A struct, and bits of no stated meaning, are "V".
const char* kind_of(const ptx::Declaration& parameter) {
  if (parameter.elements != 1 || parameter.type.kind == ptx::Type::Kind::bits) return "V";
  return parameter.type.is_float() ? "f" : "i";
}

/// Gives each kernel's symbol, its C++ signature, and each parameter's kind and size.
nb::list kernels_of(const Program& program) {
  nb::list kernels;
  for (const auto& [symbol, function] : program.syntax().functions) {
    if (!function.is_kernel || function.body.empty()) continue;
    nb::list parameters;
    for (const ptx::Declaration& one : function.parameters) {
      parameters.append(nb::make_tuple(kind_of(one), one.bytes()));
    }
    kernels.append(nb::make_tuple(std::string(symbol), ptx::demangled(symbol), parameters));
  }
  return kernels;
}

/// Gives the symbols of the variables in global memory, by their C++ names.
nb::dict variables_of(const Program& program) {
  nb::dict symbols;
  for (const ptx::Declaration& one : program.syntax().variables) {
    if (one.space == ptx::Space::global) {
      symbols[ptx::demangled(one.name).c_str()] = std::string(one.name);
    }
  }
  return symbols;
}

nb::object variable(const std::shared_ptr<Program>& program, const std::string& symbol) {
  std::span<std::byte> bytes;
  without_gil([&] { bytes = program->variable(symbol); });
  Array array(DType::uint8, 0);
  array.owner = program;
  array.view = {bytes.data(), std::ssize(bytes), DType::uint8};
  array.extents = {std::ssize(bytes)};
  return to_python(array);
}

nb::object launch(Program& program, const std::string& symbol, ptx::Extent grid, ptx::Extent block,
                  std::int64_t shared_bytes, std::int64_t shared_limit, std::uint64_t seed,
                  const std::vector<nb::bytes>& arguments, const std::vector<Lent>& arrays) {
  Program::Call call{symbol, grid, block, shared_bytes, shared_limit, seed};
  for (const nb::bytes& argument : arguments) {
    const auto* first = static_cast<const std::byte*>(argument.data());
    call.arguments.emplace_back(first, first + argument.size());
  }
  for (const auto& [name, address, bytes, margin, is_read_only] : arrays) {
    auto* first = reinterpret_cast<std::byte*>(address);  // NOLINT(performance-no-int-to-ptr)
    call.arrays.push_back({name, {first, bytes}, margin, is_read_only});
  }
  ptx::KernelCounts counts;
  without_gil([&] { counts = program.launch(call); });
  return to_python(counts);
}

}  // namespace

void bind_ptx(nb::module_& module) {
  module.attr("static_shared_bytes") = ptx::kStaticSharedBytes;
  module.def("address_of_lent_array", ptx::address_of_lent_array);
  nb::class_<Program>(module, "PtxProgram")
      .def(nb::init<std::string>())
      .def("kernels", kernels_of)
      .def("variables", variables_of)
      .def("variable", variable)
      .def("launch", launch);
}

}  // namespace embsim::python
