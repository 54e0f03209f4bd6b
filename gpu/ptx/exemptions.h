#pragma once

#include "gpu/ptx/kernel.h"

// Right kernels, as compilers translate them, break the interpreter's rules in a few patterns.
// These functions find such patterns in a kernel, and mark their instructions for the handlers.
// Each register must still have a slot to itself.

namespace embsim::ptx {

/// The `mode` of a load or a store that has an exemption.
inline constexpr int kExempt = -1;

/// A loop around `atomicCAS` takes its first guess from a plain load of the same word, and a stale
/// value only costs it a round. Such a load then races with no atomic, but it orders nothing.
void excuse_guesses(Kernel& kernel);

/// A compiler sets a bit field by loading its word, which may be unwritten, clearing the field with
/// `and`, and filling it with `or`. The `mode` of each `or` gets a bit for each input that is
/// masked.
void excuse_bit_fields(Kernel& kernel);

/// Triton lets all lanes that hold a sum store it to one place, though they may have rounded it
/// differently. Each store to shared memory gets a site of its own, and does not race with itself.
void excuse_repeated_stores(Kernel& kernel);

// The files that decode these instructions know their handlers.
bool is_addition(const Instruction& instruction);
bool is_bitwise_and(const Instruction& instruction);
bool is_bitwise_or(const Instruction& instruction);
bool is_compare_and_swap(const Instruction& instruction);

}  // namespace embsim::ptx
