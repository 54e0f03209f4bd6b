#pragma once

#include <string>
#include <string_view>

#include "app/report/document.h"
#include "core/base/ratio.h"

namespace embsim::cli {

/// Where commands put their results and messages. A console serves the thread that made it, for as
/// long as it lives.
class Console {
 public:
  Console();
  Console(const Console&) = delete;
  Console& operator=(const Console&) = delete;
  virtual ~Console();

  /// Takes a command's result, as text or JSON.
  virtual void print(const std::string& text) = 0;
  /// Takes the result that was printed again, as a document with its charts.
  virtual void present(const report::Document& /*document*/) {}
  /// Takes a message, whose kind is a word such as "warning".
  virtual void tell(std::string_view kind, const std::string& message) = 0;

  /// Spells the options that a message names in backticks, as this console's users give them.
  virtual std::string spell(const std::string& text) const { return text; }

 private:
  Console* outer_;
};

/// Gives the newest console of this thread, or else the terminal.
Console& console();

/// In a command that spans ranks, only the first writes reports, or anything but errors to the
/// terminal.
bool is_rank_zero();
void speak_as_rank(int rank);

inline void print(const std::string& text) { console().print(text); }
inline void tell(std::string_view kind, const std::string& message) {
  console().tell(kind, message);
}

/// Whether standard error is a terminal. Progress is shown there, whatever the console is.
bool shows_progress();
/// Replaces the line of progress. Empty text erases it.
void show_progress(const std::string& text);
/// Gives a callback that shows the share done, if `shows_progress`. Each call is an interruption
/// point.
Progress progress_meter(std::string activity);

}  // namespace embsim::cli
