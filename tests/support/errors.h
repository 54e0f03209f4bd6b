#pragma once

#include <string>

#include "embsim/error.h"
#include "tests/support/catch.h"

namespace embsim::test {

inline bool contains(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

/// The message and hint of the `Error` that `action` throws, or "no error".
template <class Action>
std::string error_of(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    return error.what() + (" (hint: " + error.hint() + ")");
  }
  return "no error";
}

/// Checks that the expression throws an `Error` whose message or hint holds `part`.
#define CHECK_ERROR(expression, part)                                                  \
  do {                                                                                 \
    const std::string message = ::embsim::test::error_of([&] { (void)(expression); }); \
    INFO(message);                                                                     \
    CHECK(::embsim::test::contains(message, part));                                    \
  } while (false)

}  // namespace embsim::test
