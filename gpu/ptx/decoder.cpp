#include "gpu/ptx/decoder.h"

#include <algorithm>

#include "core/base/text.h"
#include "embsim/error.h"
#include "gpu/ptx/builder.h"
#include "gpu/ptx/instructions/lanewise.h"

namespace embsim::ptx {
namespace {

/// The hardware that an opcode or a register needs, if the interpreter has no model of it.
std::string_view feature_of(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kFeatures[]{
      {"mma", "tensor cores"}, {"matrix", "tensor cores"}, {"tcgen05", "tensor cores"},
      {"bulk", "TMA"},         {"tensormap", "TMA"},       {"cluster", "clusters"},
      {"mapa", "clusters"},    {"%envreg", "grid syncs"},  {"tex.", "textures"},
      {"_tx", "TMA"},          {"suld", "surfaces"},       {"sust", "surfaces"}};
  for (const auto& [word, feature] : kFeatures) {
    if (name.find(word) != std::string_view::npos) return feature;
  }
  return {};
}

}  // namespace

Decoder::Decoder(KernelBuilder& builder, const Statement& statement, int site)
    : builder_(builder), statement_(statement), site_(site) {
  std::string_view rest = statement.name;
  name_ = rest.substr(0, rest.find('.'));
  for (rest.remove_prefix(name_.size()); !rest.empty();) {
    const std::string_view word = rest.substr(1, rest.find('.', 1) - 1);
    rest.remove_prefix(1 + word.size());
    const auto type = Type::named(word);
    type ? types_.push_back(*type) : modifiers_.push_back(word);
  }
}

Type Decoder::type(std::size_t index) const {
  if (index >= types_.size()) refuse();
  return types_[index];
}

bool Decoder::has(std::string_view modifier) const {
  return std::ranges::count(modifiers_, modifier) != 0;
}

bool Decoder::take(std::string_view modifier) { return std::erase(modifiers_, modifier) != 0; }

int Decoder::take_one(std::initializer_list<std::string_view> modifiers) {
  const auto* found = std::ranges::find_if(modifiers, [this](auto one) { return take(one); });
  return found == modifiers.end() ? -1 : static_cast<int>(found - modifiers.begin());
}

int Decoder::require_one(std::initializer_list<std::string_view> modifiers) {
  const int index = take_one(modifiers);
  if (index < 0) refuse();
  return index;
}

void Decoder::ignore(std::initializer_list<std::string_view> prefixes) {
  for (const std::string_view prefix : prefixes) {
    std::erase_if(modifiers_, [&](std::string_view one) { return one.starts_with(prefix); });
  }
}

const Operand& Decoder::operand(std::size_t index) const {
  if (index >= operands()) refuse(fmt::format("{} with so few operands", statement_.name));
  return statement_.operands[index];
}

std::span<const Operand> Decoder::parts(std::size_t index) const {
  const Operand& whole = operand(index);
  return whole.kind == Operand::Kind::list ? std::span(whole.parts) : std::span(&whole, 1);
}

Slot Decoder::input(const Operand& operand, Type type) {
  if (operand.kind == Operand::Kind::list) refuse(fmt::format("{} on vectors", statement_.name));
  // An address leaves its offset to the instruction.
  const bool is_address = operand.kind == Operand::Kind::address;
  if (operand.name.empty()) return constant(is_address ? 0 : operand.literal(type));
  const auto symbol = builder_.find(operand.name);
  if (!symbol) {
    if (const auto special = decode_special(*this, operand.name)) return *special;
    const std::string_view feature = feature_of(operand.name);
    refuse(feature.empty() ? "the name " + readable_name(operand.name) : std::string(feature));
  }
  if (symbol->space) return constant(symbol->value + (is_address ? 0 : operand.bits));
  const auto slot = static_cast<Slot>(symbol->value);
  return operand.is_negated ? compute(lanewise([](bool p) { return !p; }), {slot}) : slot;
}

Slot Decoder::output(const Operand& operand) {
  if (operand.name == "_") return temporary();
  const auto symbol = builder_.find(operand.name);
  if (!symbol || symbol->space) refuse("a register " + std::string(operand.name));
  return static_cast<Slot>(symbol->value);
}

Slot Decoder::constant(std::uint64_t bits) { return builder_.constant(bits); }

Slot Decoder::temporary() { return builder_.new_register(); }

Slot Decoder::carry() { return builder_.carry; }

std::optional<Space> Decoder::space_of(const Operand& operand) {
  const auto symbol = builder_.find(operand.name);
  return symbol ? symbol->space : std::nullopt;
}

bool Decoder::is_predicate(const Operand& operand) {
  const auto symbol = builder_.find(operand.name);
  return symbol && symbol->type.kind == Type::Kind::predicate;
}

Instruction& Decoder::emit(Handler run, const std::vector<Slot>& outputs,
                           const std::vector<Slot>& inputs) {
  Instruction& instruction = builder_.append(site_);
  if (outputs.size() + inputs.size() > instruction.slots.size()) refuse();
  instruction.run = run;
  instruction.outputs = static_cast<std::uint8_t>(outputs.size());
  instruction.inputs = static_cast<std::uint8_t>(inputs.size());
  std::ranges::copy(inputs, std::ranges::copy(outputs, instruction.slots.begin()).out);
  if (!types_.empty()) instruction.type = types_.front();
  return instruction;
}

Slot Decoder::compute(Handler run, const std::vector<Slot>& inputs) {
  return emit(run, {temporary()}, inputs).output(0);
}

void Decoder::refuse(const std::string& cause) const {
  const std::string_view feature = feature_of(statement_.name);
  const std::string lacked = !cause.empty()    ? cause
                             : feature.empty() ? fmt::format("the instruction {}", statement_.name)
                                               : fmt::format("{} ({})", feature, statement_.name);
  const Site& site = site_at(site_);
  throw Error(
      fmt::format("{}, at {}", site.actor, site.line), "the interpreter lacks " + lacked,
      feature == "TMA"
          ? "run this kernel on a GPU, or compile it for sm_80, where memcpy_async needs no TMA"
          : "run this kernel on a GPU");
}

void Decoder::require_all_taken() const {
  if (!modifiers_.empty()) refuse();
}

}  // namespace embsim::ptx
