#pragma once

#include "gpu/ptx/instructions/lanewise.h"

// What the instructions that touch memory share.

namespace embsim::ptx {

/// Takes one state space from a statement. If it has two, the global one comes first.
Space take_space(Decoder& decoder);

/// Emits an access to the address in an operand, and takes its state space, its ordering and its
/// cache hints. `values` are its other inputs.
Instruction& emit_access(Decoder& decoder, Handler run, std::size_t address_at,
                         const std::vector<Slot>& outputs, std::vector<Slot> values);

/// The handlers of a load and of a store, for elements of a type.
Handler loading(Type type);
Handler storing(Type type);

}  // namespace embsim::ptx
