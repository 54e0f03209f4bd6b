#include "python/bindings/user_kernel.h"

#include "python/bindings/cases.h"

namespace embsim::python {
namespace {

UserKernel::Outcome check(nb::handle timed, const std::string& name, const Problem& problem) {
  const nb::gil_scoped_acquire gil;
  const nb::object refusal = timed.attr("check")(name, lend(problem));
  return {text_of(refusal, "kernel"), nb::cast<bool>(timed.attr("on_gpu"))};
}

std::function<void()> prepare(nb::handle timed, const CaseInputs& first,
                              const std::vector<CaseInputs>& batches) {
  const nb::gil_scoped_acquire gil;
  nb::list own;
  for (const CaseInputs& batch : batches) own.append(copies_of(batch));
  const auto release = [](nb::object* function) {
    const nb::gil_scoped_acquire held;
    delete function;
  };
  const std::shared_ptr<nb::object> call(
      new nb::object(timed.attr("prepare")(copies_of(first), own)), release);
  return [call] {
    const nb::gil_scoped_acquire held;
    (*call)();
  };
}

}  // namespace

UserKernel user_kernel_of(nb::handle timed) {
  const Exchange settings(nb::cast<nb::dict>(timed.attr("settings")));
  return {settings.get<std::string>("op"), settings["supports"], std::bind_front(check, timed),
          std::bind_front(prepare, timed)};
}

}  // namespace embsim::python
