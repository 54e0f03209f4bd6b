#include "embsim/optimizer.h"

#include <cmath>

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {

StateWidths state_widths(OptimizerType type, int dim) {
  using enum OptimizerType;
  if (type == exact_sgd) return {};
  if (type == exact_row_wise_adagrad) return {1, 0};
  if (type == exact_adagrad || type == lars_sgd) return {dim, 0};
  return {dim, type == adam || type == lamb ? dim : 1};
}

void require_optimizer(const Optimizer& optimizer) {
  using enum OptimizerType;
  const auto require = [](bool holds, const char* name, float value, const char* range) {
    if (!holds) throw Error(name, fmt::format("{} is out of range", value), range);
  };
  for (const auto& [name, value] : {std::pair("learning_rate", optimizer.learning_rate),
                                    {"eps", optimizer.eps},
                                    {"eta", optimizer.eta},
                                    {"momentum", optimizer.momentum},
                                    {"weight_decay", optimizer.weight_decay},
                                    {"max_norm", optimizer.max_norm}}) {
    require(value >= 0 && std::isfinite(value), name, value, "give a finite number from 0");
  }
  for (const auto& [name, value] :
       {std::pair("beta1", optimizer.beta1), {"beta2", optimizer.beta2}}) {
    require(value >= 0 && value < 1, name, value, "give a number in [0, 1)");
  }
  require(optimizer.max_gradient > 0, "max_gradient", optimizer.max_gradient,
          "give a positive number");

  const OptimizerType type = optimizer.type;
  const auto refuse = [&](const char* setting, const char* hint) {
    throw Error(setting, fmt::format("has no effect on {}", name_of(type)), hint);
  };
  if (optimizer.max_norm > 0 && type != exact_row_wise_adagrad) {
    refuse("max_norm", "leave it at 0, or choose exact_row_wise_adagrad");
  }
  if (optimizer.weight_decay == 0) return;
  if (type == exact_sgd || type == exact_adagrad) {
    refuse("weight_decay", "leave it at 0, or choose another optimizer");
  }
  if (type == exact_row_wise_adagrad && optimizer.weight_decay_mode == WeightDecayMode::none) {
    refuse("weight_decay", "set weight_decay_mode to l2 or decouple");
  }
}

}  // namespace embsim
