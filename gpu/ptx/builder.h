#pragma once

#include <absl/container/flat_hash_map.h>

#include <deque>
#include <map>
#include <vector>

#include "gpu/ptx/decoder.h"
#include "gpu/ptx/module.h"

namespace embsim::ptx {

/// Builds a kernel from its statements: keeps the scopes of names, and decodes what steers control,
/// which is branches, calls and returns. A call is replaced by a copy of the function.
class KernelBuilder {
 public:
  /// What a name stands for.
  struct Symbol {
    std::optional<Space> space{};  ///< A register has none.
    std::uint64_t value = 0;       ///< A register's slot, or a variable's address in its space.
    Type type{};
  };

  KernelBuilder(Module& module, const std::string& symbol);
  Kernel build() &&;

  /// Looks a name up from the innermost scope outward, and then among the module's variables.
  std::optional<Symbol> find(std::string_view name);
  Slot new_register() { return kernel_.registers++; }
  Slot constant(std::uint64_t bits);
  /// Appends an instruction that has the present statement's guard.
  Instruction& append(int site);

  const Slot carry = 0;  ///< The first register stands for the carry flag.

 private:
  struct Scope {
    std::map<std::string_view, Symbol> symbols{};
    std::map<std::string_view, const Declaration*> numbered{};  ///< Runs such as `%r<4>`.
    std::map<std::string_view, const Statement*> labels{};
    std::vector<std::size_t> locals{};  ///< Its own variables, as indices in `Kernel::locals`.
  };
  /// One copy of a function.
  struct Frame {
    const Function* function;
    Body body;
    std::vector<Scope> scopes{};
    std::map<const Statement*, int> labels{};  ///< Indices in `label_positions_`.
    std::map<int, int> sites{};                ///< By source line.
    int return_label = -1;                     ///< The kernel itself has none.
    int line = -1;                             ///< The source line of the present statement.
  };

  void add_function(const Function& function, Scope parameters, int return_label);
  void open_scope(std::size_t first_statement);
  void close_scope();
  Symbol declare(const Declaration& declared);
  std::size_t add_shared(const Declaration& declared);
  std::size_t add_local(std::int64_t bytes);
  std::string describe_line() const;
  int site_of(const Statement& statement);
  void add_statement(const Statement& statement);
  bool decode_control(Decoder& decoder, int site);
  void decode_call(Decoder& decoder);

  int new_label();
  void place(int label) { label_positions_[label] = static_cast<int>(kernel_.code.size()); }
  const Statement& find_label(const Decoder& decoder, const Operand& name) const;
  int label_of(const Statement& label);
  Instruction& jump(int label, int site);

  Module& module_;
  Kernel kernel_;
  std::deque<Frame> frames_;
  Scope globals_;
  /// All copies of a function have the same shared variables, known by their place in the text.
  std::map<const char*, std::size_t> shared_;
  std::multimap<std::int64_t, std::size_t> idle_locals_;  ///< Those of closed scopes, by size.
  absl::flat_hash_map<std::uint64_t, Slot> constants_;
  std::vector<int> label_positions_;
  std::optional<Slot> guard_;
  bool guard_is_negated_ = false;
};

}  // namespace embsim::ptx
