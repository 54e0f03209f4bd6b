#pragma once

#include <stdexcept>
#include <string>
#include <utility>

namespace embsim {

/// What embsim throws for bad input or usage. `what()` reads "place: cause".
class Error : public std::runtime_error {
 public:
  Error(std::string place, std::string cause, std::string hint = {})
      : std::runtime_error(place + ": " + cause),
        place_(std::move(place)),
        cause_(std::move(cause)),
        hint_(std::move(hint)) {}

  /// Where the mistake is, such as an argument's name or a file and line.
  const std::string& place() const { return place_; }
  /// What is wrong there.
  const std::string& cause() const { return cause_; }
  /// How to put the mistake right. The hint may be empty.
  const std::string& hint() const { return hint_; }

  /// Returns a copy of this error, placed inside something larger such as a file.
  Error within(const std::string& outer) const { return {outer + ": " + place_, cause_, hint_}; }

 private:
  std::string place_;
  std::string cause_;
  std::string hint_;
};

}  // namespace embsim
