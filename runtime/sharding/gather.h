#pragma once

#include <string>

#include "runtime/sharding/sharded_step.h"

// What takes every shard of a collection. All ranks call these.

namespace embsim {

/// Rank 0 writes whole tables, holding only a little of each at a time.
void save_shards(Stream& stream, ShardedEmbedding::State& tables, CheckpointWriter* checkpoint);

std::string digest_of_shards(Stream& stream, ShardedEmbedding::State& tables);

}  // namespace embsim
