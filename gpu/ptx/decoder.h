#pragma once

#include <initializer_list>
#include <span>
#include <string>

#include "gpu/ptx/kernel.h"

namespace embsim::ptx {

class Module;
class KernelBuilder;

/// Decodes a kernel of a module, with the functions that it calls.
Kernel decode(Module& module, const std::string& symbol);

/// Cuts the code into basic blocks, ranks their edges, and lets short-lived registers share slots.
/// On entry, a branch has only the target of `taken`, and each register has a slot to itself.
void analyse_flow(Kernel& kernel);

/// One statement of PTX, while it is turned into instructions. The files of instructions/ take the
/// modifiers that they understand, and a statement with any left over is refused.
class Decoder {
 public:
  Decoder(KernelBuilder& builder, const Statement& statement, int site);

  /// The opcode without its modifiers, such as "ld".
  std::string_view name() const { return name_; }
  /// The statement's types in order, such as the two of `cvt.f32.s32`.
  Type type(std::size_t index = 0) const;
  bool has_float_type() const { return !types_.empty() && types_.back().is_float(); }

  /// Whether the statement has a modifier that is not yet taken, and how many it has.
  bool has(std::string_view modifier) const;
  std::size_t modifiers() const { return modifiers_.size(); }
  /// Takes a modifier, if the statement has it.
  bool take(std::string_view modifier);
  /// Takes one of these modifiers and returns its index, or -1 if the statement has none.
  int take_one(std::initializer_list<std::string_view> modifiers);
  /// As `take_one`, but refuses a statement that has none.
  int require_one(std::initializer_list<std::string_view> modifiers);
  /// Takes the modifiers that begin with any of these, which are hints that change no result.
  void ignore(std::initializer_list<std::string_view> prefixes);

  std::size_t operands() const { return statement_.operands.size(); }
  const Operand& operand(std::size_t index) const;
  /// The parts of an operand such as `{a, b}` or `a|b`, or else the operand alone.
  std::span<const Operand> parts(std::size_t index) const;

  /// The slot of a register, a literal of that type, or a variable's address.
  Slot input(const Operand& operand, Type type = {});
  Slot input(std::size_t index, Type type = {}) { return input(operand(index), type); }
  Slot output(const Operand& operand);
  Slot output(std::size_t index = 0) { return output(operand(index)); }
  Slot constant(std::uint64_t bits);
  Slot temporary();
  /// The register that stands for the carry flag.
  Slot carry();
  /// The state space of the variable that an operand names, if it names one.
  std::optional<Space> space_of(const Operand& operand);
  bool is_predicate(const Operand& operand);

  /// Appends an instruction with the statement's guard. The result is valid until the next call.
  Instruction& emit(Handler run, const std::vector<Slot>& outputs, const std::vector<Slot>& inputs);
  /// Appends an instruction that writes a new temporary register, and returns that.
  Slot compute(Handler run, const std::vector<Slot>& inputs);

  /// Throws an error that names the statement and its line.
  [[noreturn]] void refuse(const std::string& cause = {}) const;
  /// Refuses the statement if a modifier was not taken.
  void require_all_taken() const;

 private:
  KernelBuilder& builder_;
  const Statement& statement_;
  int site_;
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
  std::vector<Type> types_;
};

// Each family of instructions has a file in instructions/. These return false for a statement of
// another family.
bool decode_move(Decoder& decoder);
bool decode_memory(Decoder& decoder);
bool decode_async(Decoder& decoder);
bool decode_matrix_move(Decoder& decoder);
bool decode_packed(Decoder& decoder);
bool decode_comparison(Decoder& decoder);
bool decode_conversion(Decoder& decoder);
bool decode_collective(Decoder& decoder);
bool decode_float(Decoder& decoder);
bool decode_integer(Decoder& decoder);

/// Decodes a read of a special register such as `%tid.x`, and returns the slot that holds it.
std::optional<Slot> decode_special(Decoder& decoder, std::string_view name);
/// Decodes a call to a function that CUDA provides. `places` has the addresses in local memory of
/// the call's arguments, and then that of its result.
bool decode_builtin(Decoder& decoder, std::string_view name, const std::vector<Slot>& places);
/// Takes the operation of an atomic or a reduction.
Combination take_combination(Decoder& decoder);

}  // namespace embsim::ptx
