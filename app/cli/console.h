#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "app/report/document.h"
#include "core/base/ratio.h"

namespace embsim::cli {

/// Where commands speak. It is the terminal, unless a `Redirection` lives on the thread.
class Console {
 public:
  Console() = default;
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  virtual ~Console() = default;

  /// A result, as text or JSON.
  virtual void print(const std::string& text) = 0;
  /// The same result, with its charts.
  virtual void present(const report::Document& /*document*/) {}
  /// A message, whose kind is a word such as "warning".
  virtual void tell(std::string_view kind, const std::string& message) = 0;

  /// Spells the options that a message names in backticks, as this console's users give them.
  virtual std::string spell(const std::string& text) const { return text; }
  virtual bool shows_progress() const = 0;
  /// Replaces the line before.
  virtual void show_progress(const std::string& text) = 0;
};

class Redirection {
 public:
  explicit Redirection(Console& to);
  Redirection(const Redirection&) = delete;
  Redirection& operator=(const Redirection&) = delete;
  ~Redirection();

 private:
  Console* outer_;
};

Console& console();
Console& terminal();

/// In a command that spans ranks, only the first writes reports, or anything but errors to the
/// terminal.
bool is_rank_zero();
void speak_as_rank(int rank);

inline void print(const std::string& text) { console().print(text); }
inline void tell(std::string_view kind, const std::string& message) {
  console().tell(kind, message);
}
void warn(const std::vector<std::string>& warnings);

/// Shows the share done, if the console wants it. Each call is an interruption point.
Progress progress_meter(std::string activity);

}  // namespace embsim::cli
