#include "python/bindings/module.h"

#include <absl/strings/str_replace.h>

#include <chrono>

#include "core/base/interruption.h"

namespace embsim::python {
namespace {

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const Error& error) {
    PyErr_SetObject(error_class().ptr(), nb::tuple(to_python(arguments_of(error))).ptr());
  }
}

}  // namespace

nb::handle& error_class() {
  static nb::handle type = PyExc_RuntimeError;
  return type;
}

std::vector<std::string> arguments_of(const Error& error) {
  return {error.place(), error.cause(),
          absl::StrReplaceAll(error.hint(), {{"`overwrite`", "overwrite=True"}})};
}

void without_gil(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  // Taking the GIL may mean waiting for another thread, so it is done seldom.
  constexpr auto kPause = std::chrono::milliseconds(100);
  const InterruptionCheck check([next = Clock::now() + kPause, kPause]() mutable {
    if (Clock::now() < next) return;
    const nb::gil_scoped_acquire gil;
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    next = Clock::now() + kPause;
  });
  const nb::gil_scoped_release released;
  work();
}

}  // namespace embsim::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own signature.
NB_MODULE(_native, module) {
  using namespace embsim::python;
  nb::set_leak_warnings(false);  // They would blame this module for what a user's cycles hold.
  nb::register_exception_translator(translate);
  module.attr("version") = EMBSIM_VERSION;
  module.def("set_error_class", [](nb::handle type) { error_class() = type.inc_ref(); });
  bind_dlpack(module);
  bind_operators(module);
  bind_modules(module);
  bind_traces(module);
  bind_cases(module);
  bind_formats(module);
  bind_jobs(module);
  bind_ptx(module);
}
