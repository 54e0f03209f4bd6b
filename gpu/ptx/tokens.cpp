#include "gpu/ptx/tokens.h"

#include <absl/strings/ascii.h>

#include <algorithm>
#include <charconv>

#include "core/base/text.h"
#include "embsim/error.h"

namespace embsim::ptx {
namespace {

bool is_letter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '$' || c == '%'; }

/// The length of the word at the front. A directive ends at the next dot, and an opcode does not.
std::size_t word_length(std::string_view text) {
  const bool is_decimal =
      absl::ascii_isdigit(text[0]) && (text[0] != '0' || !absl::ascii_isalpha(text[1]));
  std::size_t end = 1;
  while (end < text.size()) {
    const char c = text[end];
    const bool signs_exponent =
        is_decimal && (c == '+' || c == '-') && absl::ascii_tolower(text[end - 1]) == 'e';
    if (is_letter(c) || (c == '.' && text[0] != '.') || signs_exponent) {
      ++end;
    } else if (text.substr(end).starts_with("::")) {
      end += 2;
    } else {
      break;
    }
  }
  return end;
}

}  // namespace

Tokens::Tokens(std::string_view text, int first_line) : rest_(text), line_(first_line) {
  advance();
}

std::string_view Tokens::take() {
  if (token_.empty()) fail("more");
  const std::string_view taken = token_;
  advance();
  return taken;
}

bool Tokens::accept(std::string_view token) {
  if (token_ != token) return false;
  advance();
  return true;
}

void Tokens::expect(std::string_view token) {
  if (!accept(token)) fail(in_quotes(token));
}

std::uint64_t Tokens::integer() {
  std::string_view digits = token_.substr(0, token_.find('U'));
  int base = 10;
  if (digits.size() > 1 && digits[0] == '0') {
    const char mark = absl::ascii_tolower(digits[1]);
    base = mark == 'x' ? 16 : mark == 'b' ? 2 : 8;
    digits.remove_prefix(base == 8 ? 1 : 2);
  }
  std::uint64_t value = 0;
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), value, base);
  if (error != std::errc() || end != digits.end()) fail("a whole number");
  advance();
  return value;
}

std::string_view Tokens::braced() {
  if (token_ != "{") fail("\"{\"");
  const std::string_view whole = rest_;
  for (int depth = 1; depth > 0; rest_.remove_prefix(1)) {
    skip_blanks();
    token_ = rest_.substr(0, 1);
    if (token_.empty()) fail("\"}\"");
    depth += token_[0] == '{' ? 1 : token_[0] == '}' ? -1 : 0;
  }
  const std::string_view inside = whole.substr(0, whole.size() - rest_.size() - 1);
  advance();
  return inside;
}

void Tokens::skip_line() {
  for (const int line = line_; line_ == line && !token_.empty();) advance();
}

void Tokens::fail(const std::string& expected) const {
  throw Error(fmt::format("PTX line {}", line_),
              fmt::format("expected {}, but found {}", expected,
                          token_.empty() ? "the end" : in_quotes(token_)));
}

void Tokens::advance() {
  skip_blanks();
  std::size_t length = 1;
  if (rest_.starts_with('"')) {
    length = std::min(rest_.find('"', 1), rest_.size()) + 1;
  } else if (rest_.size() > 1 && (is_letter(rest_[0]) || rest_[0] == '.')) {
    length = word_length(rest_);
  }
  token_ = rest_.substr(0, length);
  rest_.remove_prefix(token_.size());
}

void Tokens::skip_blanks() {
  while (!rest_.empty()) {
    std::size_t length = 1;
    if (rest_.starts_with("//")) {
      length = rest_.find('\n');
    } else if (rest_.starts_with("/*")) {
      length = std::min(rest_.find("*/", 2), rest_.size()) + 2;
    } else if (!absl::ascii_isspace(rest_[0])) {
      return;
    }
    const std::string_view blank = rest_.substr(0, length);
    line_ += static_cast<int>(std::ranges::count(blank, '\n'));
    rest_.remove_prefix(blank.size());
  }
}

}  // namespace embsim::ptx
