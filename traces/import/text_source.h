#pragma once

#include <memory>
#include <string_view>

#include "traces/import/byte_source.h"

namespace embsim {

/// Whether content that starts so is UTF-16: it has the mark, or every other byte is zero.
bool is_utf16(std::string_view start);

/// The content as UTF-8 without a byte order mark, from either that or UTF-16.
std::unique_ptr<ByteSource> open_text(const Input& input);

}  // namespace embsim
