#pragma once

#include "gpu/ptx/instructions/lanewise.h"

// What arithmetic, comparisons and conversions share. The interpreter computes on 16-bit floats as
// doubles, and rounds once at the end.

namespace embsim::ptx {

/// The modifiers of a statement on floats, and the steps that they add around it.
class FloatModifiers {
 public:
  /// Takes the modifiers from the statement.
  explicit FloatModifiers(Decoder& decoder);

  /// Reads a value of that type, or number `part` of a packed one. The result is a float for
  /// `.f32`, and else a double.
  Slot read(Slot value, Type type, int part = 0);
  /// Computes a float or a double under the statement's rounding mode.
  Slot compute(Handler run, const std::vector<Slot>& inputs);
  /// Turns a result, which is a float for `.f32` and else a double, into a value of that type.
  Slot finish(Slot value, Type type);
  /// Emits the statement's last instruction, which stores one value or packs two, lowest first.
  void store(const std::vector<Slot>& parts);

  /// Whether the statement is one instruction of the host's, with no step around it.
  bool is_plain(Type type) const;

 private:
  Decoder& decoder_;
  int rounding_;
  bool flushes_, saturates_, rectifies_;
};

/// A 16-bit float of that type as a double, and the nearest such float in the host's rounding mode.
double widen_half(Word bits, bool is_bfloat);
Word narrow_to_half(double value, bool is_bfloat);

}  // namespace embsim::ptx
