#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>

#include <array>
#include <bit>
#include <charconv>

#include "gpu/ptx/syntax.h"
#include "gpu/ptx/tokens.h"

namespace embsim::ptx {
namespace {

using Kind = Operand::Kind;

std::optional<Space> space_named(std::string_view directive) {
  if (directive == ".shared") return Space::shared;
  if (directive == ".local") return Space::local;
  if (directive == ".param") return Space::param;
  if (directive == ".global" || directive == ".const") return Space::global;
  return std::nullopt;
}

bool starts_declaration(std::string_view token) { return token == ".reg" || space_named(token); }

bool starts_number(std::string_view token) {
  return !token.empty() && (token == "-" || absl::ascii_isdigit(token[0]));
}

Operand parse_number(Tokens& tokens) {
  const bool is_negative = tokens.accept("-");
  const std::string_view text = tokens.peek();
  const char mark = text.size() > 2 && text[0] == '0' ? absl::ascii_tolower(text[1]) : '\0';
  Operand number{Kind::real64};
  if (mark == 'f' || mark == 'd') {
    if (mark == 'f') number.kind = Kind::real32;
    if (std::from_chars(text.begin() + 2, text.end(), number.bits, 16).ptr != text.end()) {
      tokens.fail("the bits of a float");
    }
  } else if (mark != 'x' && text.find_first_of(".eE") != std::string_view::npos) {
    double value = 0;
    if (!absl::SimpleAtod({text.data(), text.size()}, &value)) tokens.fail("a number");
    number.bits = std::bit_cast<std::uint64_t>(value);
  } else {
    const std::uint64_t magnitude = tokens.integer();
    return {.kind = Kind::integer, .bits = is_negative ? -magnitude : magnitude};
  }
  tokens.take();
  if (is_negative) number.bits ^= std::uint64_t{1} << (number.kind == Kind::real32 ? 31 : 63);
  return number;
}

std::uint64_t parse_offset(Tokens& tokens) {
  return tokens.accept("+") || tokens.peek() == "-" ? parse_number(tokens).bits : 0;
}

Operand parse_operand(Tokens& tokens);

std::vector<Operand> parse_operands(Tokens& tokens, std::string_view end) {
  std::vector<Operand> operands;
  while (!tokens.accept(end)) {
    if (!operands.empty()) tokens.expect(",");
    operands.push_back(parse_operand(tokens));
  }
  return operands;
}

Operand parse_operand(Tokens& tokens) {
  if (starts_number(tokens.peek())) return parse_number(tokens);
  if (tokens.accept("{")) return {.kind = Kind::list, .parts = parse_operands(tokens, "}")};
  if (tokens.accept("(")) return {.kind = Kind::list, .parts = parse_operands(tokens, ")")};
  if (tokens.accept("[")) {
    Operand address = parse_operand(tokens);
    address.kind = Kind::address;
    // Textures and tensor maps have coordinates here, and are refused by their opcodes.
    while (tokens.accept(",")) parse_operand(tokens);
    tokens.expect("]");
    return address;
  }
  Operand operand{.is_negated = tokens.accept("!")};
  operand.name = tokens.take();
  if (operand.name == "generic" && tokens.accept("(")) {
    operand.name = tokens.take();
    tokens.expect(")");
  }
  operand.bits = parse_offset(tokens);
  if (tokens.accept("|")) return {.kind = Kind::list, .parts = {operand, parse_operand(tokens)}};
  return operand;
}

void flatten(const Operand& operand, std::vector<Operand>& leaves) {
  if (operand.kind != Kind::list) return leaves.push_back(operand);
  for (const Operand& part : operand.parts) flatten(part, leaves);
}

/// Parses a declaration from its state space up to its first name.
Declaration parse_type(Tokens& tokens) {
  Declaration declared{.space = space_named(tokens.take())};
  bool has_type = false;
  while (tokens.peek().starts_with('.')) {
    const std::string_view word = tokens.take().substr(1);
    if (const auto type = Type::named(word)) {
      declared.type = *type;
      has_type = true;
    } else if (word == "align") {
      tokens.integer();  // Every variable is aligned for any access.
    } else if (word == "v2" || word == "v4") {
      declared.elements = word[1] - '0';
    } else if (word == "attribute") {
      parse_operand(tokens);
    }
  }
  if (!has_type) tokens.fail("a fundamental type before it");
  return declared;
}

Declaration parse_declarator(Tokens& tokens, Declaration declared) {
  declared.name = tokens.take();
  if (tokens.accept("<")) {
    declared.is_numbered = true;
    declared.elements = static_cast<std::int64_t>(tokens.integer());
    tokens.expect(">");
  }
  while (tokens.accept("[")) {
    declared.elements *= tokens.peek() == "]" ? 0 : static_cast<std::int64_t>(tokens.integer());
    tokens.expect("]");
  }
  if (tokens.accept("=")) flatten(parse_operand(tokens), declared.initial);
  declared.elements = std::max(declared.elements, std::ssize(declared.initial));
  return declared;
}

std::vector<Declaration> parse_declarations(Tokens& tokens) {
  const Declaration type = parse_type(tokens);
  std::vector all{parse_declarator(tokens, type)};
  while (tokens.accept(",")) all.push_back(parse_declarator(tokens, type));
  tokens.expect(";");
  return all;
}

std::vector<Declaration> parse_parameters(Tokens& tokens) {
  std::vector<Declaration> all;
  if (!tokens.accept("(")) return all;
  while (!tokens.accept(")")) {
    if (!all.empty()) tokens.expect(",");
    all.push_back(parse_declarator(tokens, parse_type(tokens)));
  }
  return all;
}

void parse_function(Tokens& tokens, ModuleSyntax& module) {
  Function function{.is_kernel = tokens.take() == ".entry", .results = parse_parameters(tokens)};
  const std::string_view name = tokens.take();
  function.parameters = parse_parameters(tokens);
  while (tokens.peek() != "{") {
    const std::string_view directive = tokens.take();
    if (directive == ";") return void(module.functions.emplace(name, function));
    if (directive == ".pragma") tokens.skip_line();
    if (directive == ".maxntid" || directive == ".reqntid") {
      function.needs_most_threads = directive == ".reqntid";
      function.most_threads = static_cast<std::int64_t>(tokens.integer());
      while (tokens.accept(",")) function.most_threads *= static_cast<int>(tokens.integer());
    }
  }
  function.first_line = tokens.line();
  function.body = tokens.braced();
  module.functions[name] = function;
}

/// Follows the `.loc` directives of a body.
class LineTracker {
 public:
  void parse(Tokens& tokens, std::vector<SourceLine>& lines) {
    const Position here = parse_position(tokens);
    SourceLine line{here[0], here[1]};
    while (tokens.accept(",")) {
      if (tokens.take() != "inlined_at") {
        parse_operand(tokens);
      } else if (const auto call = latest_.find(parse_position(tokens)); call != latest_.end()) {
        line.inlined_at = call->second;
      }
    }
    if (line.line == 0) return;  // Code that the compiler made up belongs to the line before.
    latest_[here] = current = static_cast<int>(lines.size());
    lines.push_back(line);
  }

  int current = -1;

 private:
  using Position = std::array<int, 3>;  ///< A file, a line and a column.

  static Position parse_position(Tokens& tokens) {
    Position position{};
    for (int& number : position) number = static_cast<int>(tokens.integer());
    return position;
  }

  std::map<Position, int> latest_;
};

Statement parse_instruction(Tokens& tokens) {
  Statement statement{.kind = Statement::Kind::instruction, .ptx_line = tokens.line()};
  if (tokens.accept("@")) {
    statement.guard = {.is_negated = tokens.accept("!")};
    statement.guard->name = tokens.take();
  }
  statement.name = tokens.take();
  if (tokens.accept(":")) {
    statement.kind = Statement::Kind::label;
  } else {
    statement.operands = parse_operands(tokens, ";");
  }
  return statement;
}

}  // namespace

std::optional<Type> Type::named(std::string_view name) {
  if (name == "pred") return Type{Kind::predicate, 8};
  Type type;
  if (name.ends_with("f16x2")) {
    type.count = 2;
    name.remove_suffix(2);
  }
  if (name == "bf16") return Type{Kind::bfloat, 16, type.count};
  const std::size_t kind = std::string_view("busf").find(name.substr(0, 1));
  if (name.empty() || kind == std::string_view::npos) return std::nullopt;
  type.kind = static_cast<Kind>(kind);
  for (type.bits = type.is_float() ? 16 : 8; type.bits <= 64; type.bits *= 2) {
    if (name.substr(1) == std::to_string(type.bits)) return type;
  }
  return std::nullopt;
}

std::uint64_t Operand::literal(Type type) const {
  if (type.kind == Type::Kind::predicate) return bits != 0 ? 1 : 0;
  if (type != kFloat && type != kDouble) return bits;
  if (kind == (type == kFloat ? Kind::real32 : Kind::real64)) return bits;
  const double value = kind == Kind::integer  ? static_cast<double>(static_cast<std::int64_t>(bits))
                       : kind == Kind::real32 ? std::bit_cast<float>(static_cast<unsigned>(bits))
                                              : std::bit_cast<double>(bits);
  return type == kDouble ? std::bit_cast<std::uint64_t>(value)
                         : std::bit_cast<std::uint32_t>(static_cast<float>(value));
}

ModuleSyntax parse_module(std::string_view text) {
  ModuleSyntax module;
  for (Tokens tokens(text, 1); !tokens.peek().empty();) {
    if (starts_declaration(tokens.peek())) {
      for (const Declaration& one : parse_declarations(tokens)) module.variables.push_back(one);
    } else if (tokens.peek() == ".entry" || tokens.peek() == ".func") {
      parse_function(tokens, module);
    } else if (tokens.accept(".target")) {
      const std::string_view target = tokens.peek();
      if (!target.starts_with("sm_")) tokens.fail("a target such as sm_80");
      std::from_chars(target.begin() + 3, target.end(), module.target);
      tokens.skip_line();
    } else if (tokens.accept(".address_size")) {
      tokens.expect("64");
    } else if (tokens.accept(".file")) {
      const auto number = static_cast<int>(tokens.integer());
      module.files[number] = tokens.peek().substr(1, tokens.peek().size() - 2);
      tokens.skip_line();
    } else if (tokens.accept(".section")) {
      tokens.take();
      tokens.braced();
    } else if (tokens.peek() == ".version" || tokens.peek() == ".pragma") {
      tokens.skip_line();
    } else if (!tokens.accept(".visible") && !tokens.accept(".weak") && !tokens.accept(".extern") &&
               !tokens.accept(".common")) {
      tokens.fail("a directive");
    }
  }
  return module;
}

Body parse_body(const Function& function) {
  Body body;
  LineTracker lines;
  for (Tokens tokens(function.body, function.first_line); !tokens.peek().empty();) {
    if (tokens.accept("{")) {
      body.statements.push_back({Statement::Kind::open_scope});
    } else if (tokens.accept("}")) {
      body.statements.push_back({Statement::Kind::close_scope});
    } else if (tokens.accept(".loc")) {
      lines.parse(tokens, body.lines);
    } else if (starts_declaration(tokens.peek())) {
      for (const Declaration& one : parse_declarations(tokens)) {
        body.statements.push_back({.kind = Statement::Kind::declaration, .declared = one});
      }
    } else if (tokens.accept(".branchtargets")) {
      // The list belongs to the label before it.
      if (body.statements.empty()) tokens.fail("a label before the targets");
      body.statements.back().operands = parse_operands(tokens, ";");
    } else if (tokens.accept(".pragma") || tokens.accept(".callprototype")) {
      while (!tokens.accept(";")) tokens.take();
    } else {
      body.statements.push_back(parse_instruction(tokens));
      body.statements.back().source_line = lines.current;
    }
  }
  return body;
}

}  // namespace embsim::ptx
