#include "reference/check/linearize.h"

#include "core/staging.h"
#include "core/text.h"

namespace embsim {

LinearizeProblem::LinearizeProblem(CacheSpace space, TypedBatch batch,
                                   std::int64_t indices_base_offset)
    : space_(std::move(space)), batch_(std::move(batch)), base_offset_(indices_base_offset) {
  Outputs outputs = run(oracle());
  linear_ids_ = outputs.begin()->second.integers();
  expect(std::move(outputs));
}

Outputs LinearizeProblem::run(Stream& stream) const {
  StagedBatch staged(stream.backend());
  const OutputArray out(stream, DType::int64, batch_.indices.size());
  linearize_cache_indices(stream, space_, staged.stage(stream, batch_.view()), out.as<LinearId>(),
                          base_offset_);
  return {{"linear_cache_indices", out.to_host(stream)}};
}

std::string LinearizeProblem::place_of(const std::string& /*name*/, std::int64_t position) const {
  std::int64_t bag = 0;
  while (batch_.offsets.integer(bag + 1) <= base_offset_ + position) ++bag;
  int feature = 0;
  while (batch_.shape.first_bag(feature + 1) <= bag) ++feature;
  return formatted("feature {}, bag {}, position {} (index {})", feature,
                   bag - batch_.shape.first_bag(feature), position,
                   batch_.indices.integer(position));
}

}  // namespace embsim
