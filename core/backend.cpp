#include "embsim/backend.h"

#include "core/base/text.h"
#include "core/names.h"
#include "core/ops/preconditions.h"

namespace embsim {

void Stream::copy(ConstAnyView from, AnyView to) {
  if (from.dtype() != to.dtype()) {
    throw Error(
        "the copy's target",
        fmt::format("is {}, but its source is {}", name_of(to.dtype()), name_of(from.dtype())),
        "a copy does not convert");
  }
  copy_bytes({static_cast<const std::byte*>(from.data()), from.bytes(), from.memory()},
             {static_cast<std::byte*>(to.data()), to.bytes(), to.memory()});
}

void Stream::copy_bytes(View<const std::byte> from, View<std::byte> to) {
  require_size(to.size(), from.size(), "the copy's target, in bytes");
  if (from.empty()) return;
  if (from.memory() != Memory::host) require_memory(*this, from.memory(), "the copy's source");
  if (to.memory() != Memory::host) require_memory(*this, to.memory(), "the copy's target");
  do_copy(from, to);
}

void Stream::fill_bytes(View<std::byte> target, std::uint8_t byte) {
  require_view(*this, target, "the fill's target");
  if (!target.empty()) do_fill(target, byte);
}

}  // namespace embsim
