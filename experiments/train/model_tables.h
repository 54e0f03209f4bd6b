#pragma once

#include "core/names.h"
#include "embsim/sharded_embedding.h"
#include "embsim/train.h"

namespace embsim {

template <>
inline constexpr auto kNames<Store> = std::to_array<std::string_view>({"resident", "dram",
                                                                       "rocksdb"});

/// The trace's tables, as the options and then the model's file change them.
std::vector<TableOptions> model_tables(const TraceSchema& schema, const TrainOptions& options,
                                       std::vector<std::string>& notes);

}  // namespace embsim
