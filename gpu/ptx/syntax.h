#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

// PTX as it is written. Names are views of the module's text, and nothing here knows what an
// instruction means.

namespace embsim::ptx {

/// A state space. An address without one is generic.
enum class Space : std::uint8_t { generic, shared, local, param, global };

/// A fundamental type, such as `.u32` or `.f16x2`.
struct Type {
  enum class Kind : std::uint8_t { bits, unsigned_int, signed_int, real, bfloat, predicate };

  static std::optional<Type> named(std::string_view name);

  bool is_float() const { return kind == Kind::real || kind == Kind::bfloat; }
  bool is_signed() const { return kind == Kind::signed_int; }
  int bytes() const { return bits * count / 8; }
  bool operator==(const Type&) const = default;

  Kind kind = Kind::bits;
  std::uint8_t bits = 64;
  std::uint8_t count = 1;  ///< A packed type such as `.f16x2` holds two numbers.
};

inline constexpr Type kFloat{Type::Kind::real, 32};
inline constexpr Type kDouble{Type::Kind::real, 64};

struct Operand {
  enum class Kind : std::uint8_t {
    name,     ///< A register, variable, label or function, perhaps with an offset in `bits`.
    integer,  ///< A literal, in `bits`, as are the next two.
    real32,
    real64,
    address,  ///< `[name + bits]`. The name is empty in an absolute address.
    list,     ///< `{a, b}`, `(a, b)` or `a|b`, in `parts`.
  };

  /// A literal's bits, as an instruction of that type reads it.
  std::uint64_t literal(Type type) const;

  Kind kind = Kind::name;
  std::string_view name{};
  std::uint64_t bits = 0;
  bool is_negated = false;  ///< A predicate with `!` before it.
  std::vector<Operand> parts{};
};

/// A variable, a parameter, or a run of registers.
struct Declaration {
  std::int64_t bytes() const { return elements * type.bytes(); }

  std::string_view name{};
  std::optional<Space> space{};  ///< Registers have none.
  Type type{};
  std::int64_t elements = 1;  ///< An array without a size has 0.
  bool is_numbered = false;   ///< `%r<4>` declares `%r0` to `%r3`.
  std::vector<Operand> initial{};
};

/// A line of the source that the PTX was compiled from.
struct SourceLine {
  int file = 0;
  int line = 0;
  int inlined_at = -1;  ///< The line of the call, as an index in `Body::lines`.
};

struct Statement {
  enum class Kind : std::uint8_t { instruction, label, declaration, open_scope, close_scope };

  Kind kind;
  std::string_view name{};  ///< A label, or an opcode with its modifiers.
  std::optional<Operand> guard{};
  std::vector<Operand> operands{};
  Declaration declared{};
  int ptx_line = 0;
  int source_line = -1;  ///< An index in `Body::lines`, if the PTX has line information.
};

struct Body {
  std::vector<Statement> statements;
  std::vector<SourceLine> lines;
};

/// A kernel or a device function.
struct Function {
  bool is_kernel = false;
  std::vector<Declaration> results{}, parameters{};
  std::int64_t most_threads = 1024;
  bool needs_most_threads = false;  ///< Whether smaller blocks are refused too, as Triton asks.
  /// The body's text, which is parsed only if the function runs. An external function has none.
  std::string_view body{};
  int first_line = 0;
};

struct ModuleSyntax {
  int target = 0;  ///< 80 for `sm_80`.
  std::map<std::string_view, Function> functions;
  std::vector<Declaration> variables;
  std::map<int, std::string_view> files;
};

/// Parses all but the functions' bodies. The result points into `text`.
ModuleSyntax parse_module(std::string_view text);
Body parse_body(const Function& function);

}  // namespace embsim::ptx
