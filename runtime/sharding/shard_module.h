#pragma once

#include <memory>

#include "runtime/sharding/layout.h"
#include "runtime/tables/checkpoint/writer.h"

namespace embsim {

/// The module that holds one group of shards. It sums bags, and has a feature for each segment.
class ShardModule {
 public:
  /// Takes one shard's table.
  using Sink =
      std::function<void(const checkpoint::SavedTable& table, const checkpoint::WriteTable& write)>;

  ShardModule() = default;
  ShardModule(const ShardModule&) = delete;
  ShardModule& operator=(const ShardModule&) = delete;
  virtual ~ShardModule() = default;

  virtual void prefetch(Stream& stream, const JaggedView& batch) = 0;
  /// If `ahead`, the batch before still awaits its update.
  virtual void look_up(Stream& stream, const JaggedView& batch, View<float> output, bool ahead) = 0;
  virtual void update(Stream& stream, const JaggedView& batch, View<const float> gradient) = 0;

  virtual void save(Stream& stream, int shard, const Sink& sink) = 0;
  virtual void load(Stream& stream, const Checkpoint& checkpoint) = 0;
};

std::unique_ptr<ShardModule> make_shard_module(Stream& stream, const ShardLayout& layout,
                                               const ShardLayout::Group& group);

}  // namespace embsim
