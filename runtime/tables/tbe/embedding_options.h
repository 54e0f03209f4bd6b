#pragma once

#include <initializer_list>
#include <string>

#include "embsim/embedding.h"
#include "embsim/error.h"
#include "runtime/tables/features.h"

// What the embedding modules ask of their options. Each refuses by name what it does not offer.

namespace embsim {

/// An error placed at one of the tables.
Error table_error(const std::vector<TableSpec>& tables, std::size_t index, const std::string& cause,
                  const std::string& hint);

/// Throws unless the tables are sound, are of these modules, and pool alike.
void require_tables(const std::vector<TableSpec>& tables, std::initializer_list<Module> modules);
void require_table_index(int index, const std::vector<TableSpec>& tables);

EmbeddingOptions with_defaults(EmbeddingOptions options, std::initializer_list<Module> modules);

}  // namespace embsim
