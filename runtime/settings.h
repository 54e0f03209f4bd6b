#pragma once

#include "core/base/fields.h"
#include "embsim/sharded_embedding.h"

namespace embsim {

/// The collision options that act on a table of that module.
Fields collision_fields(CollisionOptions& options, Module module);

/// The fields `bits` and `layout`. With 32 bits there is no format, and rows stay as they were
/// saved.
Fields format_fields(std::optional<RowFormat>& format);

}  // namespace embsim
