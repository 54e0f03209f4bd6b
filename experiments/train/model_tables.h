#pragma once

#include "embsim/sharded_embedding.h"
#include "embsim/train.h"

namespace embsim {

/// The trace's tables, as the options and then the model's file change them.
std::vector<TableOptions> model_tables(const TraceSchema& schema, const TrainOptions& options,
                                       std::vector<std::string>& notes);

}  // namespace embsim
