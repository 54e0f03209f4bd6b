#pragma once

#include "check/problem.h"
#include "embsim/quantize.h"

namespace embsim {

/// Its outputs are "bytes" and, below 16 bits, what they say: "scale", "bias" and "codes". Its
/// parts are its rows.
class QuantizeProblem final : public ExactProblem {
 public:
  /// `rows` has two dimensions.
  QuantizeProblem(HostArray rows, const RowFormat& format);

  std::string_view op() const override { return "quantize_rows"; }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;

  Parts parts() const override { return all_parts(rows_.shape()[0]); }
  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return value.position / width_of(value.output);
  }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::int64_t width_of(const std::string& name) const {
    return expected(name).size() / rows_.shape()[0];
  }
  std::string place_in(const std::string& name, std::int64_t position) const override;

  HostArray rows_;
  RowFormat format_;
};

}  // namespace embsim
