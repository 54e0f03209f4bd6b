#pragma once

#include <memory>

#include "runtime/sharding/layout.h"
#include "runtime/tables/checkpoint/writer.h"

namespace embsim {

/// The module that holds one group of shards. It sums bags, and has a feature for each segment.
struct ShardModule {
  /// Takes one shard's table.
  using Sink =
      std::function<void(const checkpoint::SavedTable& table, const checkpoint::WriteTable& write)>;

  std::unique_ptr<EmbeddingModule> module;
  std::function<void(Stream& stream, int shard, const Sink& sink)> save;
  std::function<void(Stream& stream, const Checkpoint& checkpoint)> load;
};

ShardModule make_shard_module(Stream& stream, const ShardLayout& layout,
                              const ShardLayout::Group& group);

}  // namespace embsim
