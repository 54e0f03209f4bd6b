#pragma once

#include "runtime/tables/features.h"

namespace embsim {

/// What a `BatchContext` stands for. Each kind of module derives its own, which holds its copy of
/// the batch.
struct ModuleBatch {
  enum class Stage : std::uint8_t { ended, prefetched, failed, looked_up };

  ModuleBatch() = default;
  ModuleBatch(const ModuleBatch&) = delete;
  ModuleBatch& operator=(const ModuleBatch&) = delete;
  virtual ~ModuleBatch() = default;

  /// As the module took them, in either memory.
  virtual ConstAnyView ids() const = 0;

  Stage stage = Stage::ended;
  /// Whether its prefetch did anything but copy it. If not, it is forgotten with its context.
  bool is_under_way = true;
  bool is_training = true;
  std::int64_t number = 0;  ///< In the order of the prefetches.
  std::int64_t step = 0;    ///< The module's, with this batch's `forward`.
  std::int64_t output_size = 0;
  std::int64_t given_indices = 0;
  ArrangedBatch arranged;
};

}  // namespace embsim
