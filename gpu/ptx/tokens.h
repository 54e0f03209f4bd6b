#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace embsim::ptx {

/// Splits PTX into words, numbers, strings and punctuation, and skips its comments.
class Tokens {
 public:
  Tokens(std::string_view text, int first_line);

  /// The next token, or nothing at the end of the text.
  std::string_view peek() const { return token_; }
  int line() const { return line_; }

  std::string_view take();
  /// Takes the next token if it is this one.
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Takes a whole number in any of C's bases.
  std::uint64_t integer();
  /// Takes all from an opening brace to the one that closes it, and returns what lies between.
  std::string_view braced();
  /// Takes the tokens that remain on the present line.
  void skip_line();

  /// Throws an error that names the line and the next token.
  [[noreturn]] void fail(const std::string& expected) const;

 private:
  void advance();
  void skip_blanks();

  std::string_view rest_;
  std::string_view token_;
  int line_;
};

}  // namespace embsim::ptx
