#pragma once

#include "check/ops/lookup.h"

namespace embsim {

/// A lookup. Its one output is "output", and its parts are its bags.
class ForwardProblem final : public Problem {
 public:
  explicit ForwardProblem(ForwardInputs inputs);

  std::string_view op() const override {
    if (inputs_.tables->any_quantized()) return "tbe_forward_quantized";
    return inputs_.cache_lines ? "cached_tbe_forward" : "tbe_forward";
  }
  CaseInputs case_inputs() const override;
  Outputs run(Stream& stream) const override;
  Verdict judge(const Outputs& outputs) const override;

  HostArray adopt(const std::string& name, HostArray output) const override;
  std::vector<std::string> departures(const Outputs& outputs) const override;
  std::vector<std::string> blind_spots(const Outputs& outputs) const override;

  Parts parts() const override { return all_parts(std::ssize(bags_)); }
  std::optional<std::int64_t> part_of(const WrongValue& value) const override {
    return bag_at(value.position);
  }
  Slice slice(const Parts& parts, const Outputs& outputs) const override;

 private:
  std::int64_t bag_at(std::int64_t position) const;
  std::string place_of(std::int64_t position) const;

  ForwardInputs inputs_;
  std::vector<plain::Bag> bags_;
};

}  // namespace embsim
