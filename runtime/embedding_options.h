#pragma once

#include "embsim/embedding.h"

namespace embsim {

/// Refuses by name what a module does not offer. In the result, the feature map is spelt out.
EmbeddingOptions completed(EmbeddingOptions options);

DType line_type(const EmbeddingOptions& options);

}  // namespace embsim
