#include "gpu/ptx/exemptions.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>
#include <span>

#include "gpu/ptx/instructions/memory.h"

namespace embsim::ptx {
namespace {

bool is_load(const Instruction& instruction) {
  return instruction.run == loading(instruction.type);
}

/// An address as a sum of pointers from the kernel's parameters, other registers, and a number.
struct Address {
  std::set<std::pair<Slot, std::uint64_t>> parameters{};
  std::multiset<Slot> registers{};
  std::uint64_t offset = 0;
  bool varies = false;  ///< Whether one of the registers has several writers, as in a loop.
};

/// Whether two addresses are known to differ. Of two with different registers, that is known only
/// if they point into different arguments.
bool differ(const Address& a, const Address& b) {
  if (!a.parameters.empty() && !b.parameters.empty() &&
      std::ranges::find_first_of(a.parameters, b.parameters) == a.parameters.end()) {
    return true;
  }
  // An address in shared memory has only 32 bits.
  return !a.varies && a.registers == b.registers &&
         (a.parameters != b.parameters || static_cast<std::uint32_t>(a.offset - b.offset) != 0);
}

/// Follows values back to the instructions that they come from.
class Origins {
 public:
  explicit Origins(Kernel& kernel) : kernel_(kernel) {
    for (Instruction& one : kernel.code) {
      for (int k = 0; k < one.outputs; ++k) writers_.emplace(one.output(k), &one);
    }
  }

  /// The instruction that writes a register, or null unless there is exactly one.
  const Instruction* only_writer(Slot slot) const {
    return writers_.count(slot) == 1 ? writers_.find(slot)->second : nullptr;
  }

  /// The loads from global or shared memory whose value may reach a register unchanged.
  std::vector<Instruction*> loads_of(Slot slot) const {
    std::vector<Instruction*> loads;
    std::set<Slot> seen;
    for (std::vector left{slot}; !left.empty();) {
      const Slot next = left.back();
      left.pop_back();
      if (!seen.insert(next).second) continue;
      for (auto [entry, end] = writers_.equal_range(next); entry != end; ++entry) {
        Instruction& writer = *entry->second;
        if (const auto source = copied_from(writer)) {
          left.push_back(*source);
        } else if (is_load(writer) && writer.space != Space::param &&
                   writer.space != Space::local) {
          loads.push_back(&writer);
        }
      }
    }
    return loads;
  }

  Address address_of(const Instruction& access) const {
    constexpr int kMostSteps = 200;
    Address sum{.offset = access.offset};
    std::vector terms{access.input(0)};
    for (int steps = 0; !terms.empty(); ++steps) {
      const Slot term = terms.back();
      terms.pop_back();
      const Instruction* writer = steps < kMostSteps ? only_writer(term) : nullptr;
      if (term < 0) {
        sum.offset += kernel_.constants[~term].lanes[0];
      } else if (writer == nullptr) {
        sum.registers.insert(term);
        sum.varies = true;
      } else if (const auto source = copied_from(*writer)) {
        terms.push_back(*source);
      } else if (is_addition(*writer)) {
        terms.insert(terms.end(), {writer->input(0), writer->input(1)});
      } else if (is_load(*writer) && writer->space == Space::param && writer->input(0) < 0 &&
                 writer->outputs == 1 && writer->type.bits == 64) {
        sum.parameters.emplace(writer->input(0), writer->offset);
      } else {
        sum.registers.insert(term);
      }
    }
    return sum;
  }

 private:
  /// The register that a move copies, or that a caller has stored as the argument that is loaded.
  std::optional<Slot> copied_from(const Instruction& writer) const {
    if (writer.run == copy_lanes) return writer.input(0);
    if (!is_load(writer) || writer.space != Space::local) return std::nullopt;
    const Instruction* first = kernel_.code.data();
    const auto earlier = std::span(first, &writer) | std::views::reverse;
    const auto passed = std::ranges::find_if(earlier, [&](const Instruction& one) {
      return one.stores && one.input(0) == writer.input(0) && one.offset == writer.offset;
    });
    return passed != earlier.end() ? std::optional(passed->input(1)) : std::nullopt;
  }

  const Kernel& kernel_;
  std::multimap<Slot, Instruction*> writers_;
};

}  // namespace

void excuse_guesses(Kernel& kernel) {
  if (std::ranges::none_of(kernel.code, is_compare_and_swap)) return;
  const Origins origins(kernel);
  for (const Instruction& swap : kernel.code) {
    if (!is_compare_and_swap(swap)) continue;
    for (Instruction* load : origins.loads_of(swap.input(1))) {
      // A vector may hold the guesses for several words.
      if (load->is_strong ||
          (load->outputs == 1 && differ(origins.address_of(*load), origins.address_of(swap)))) {
        continue;
      }
      load->is_strong = true;
      load->mode = kExempt;
    }
  }
}

void excuse_bit_fields(Kernel& kernel) {
  if (std::ranges::none_of(kernel.code, is_bitwise_or)) return;
  const Origins origins(kernel);
  for (Instruction& one : kernel.code) {
    for (int k = 0; k < 2 && is_bitwise_or(one); ++k) {
      const Instruction* mask = origins.only_writer(one.input(k));
      if (mask != nullptr && is_bitwise_and(*mask)) one.mode |= 1 << k;
    }
  }
}

void excuse_repeated_stores(Kernel& kernel) {
  for (Instruction& one : kernel.code) {
    if (!one.stores || one.space != Space::shared || one.is_async || one.is_strong) continue;
    one.mode = kExempt;
    one.site = add_site(site_at(one.site));
  }
}

}  // namespace embsim::ptx
