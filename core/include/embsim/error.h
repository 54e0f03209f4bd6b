#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace embsim {

/// Bad input or usage. `what()` reads "place: cause", and `hint()` gives the remedy.
class Error : public std::runtime_error {
 public:
  Error(std::string place, std::string cause, std::string hint = {})
      : std::runtime_error(place + ": " + cause),
        place_(std::move(place)),
        cause_(std::move(cause)),
        hint_(std::move(hint)) {}

  const std::string& place() const { return place_; }
  const std::string& cause() const { return cause_; }
  const std::string& hint() const { return hint_; }

  /// The same error, placed inside something larger such as a file.
  Error within(const std::string& outer) const { return {outer + ": " + place_, cause_, hint_}; }

 private:
  std::string place_;
  std::string cause_;
  std::string hint_;
};

}  // namespace embsim
