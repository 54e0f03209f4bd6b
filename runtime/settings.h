#pragma once

#include "core/base/fields.h"
#include "embsim/sharded_embedding.h"

namespace embsim {

/// Those of a table's collision options that act on a table of that module.
Fields collision_fields(CollisionOptions& options, Module module);

/// `bits` and `layout`, where 32 bits stand for no format: rows then stay as they were saved.
Fields format_fields(std::optional<RowFormat>& format);

}  // namespace embsim
