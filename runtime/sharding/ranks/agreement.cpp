#include "runtime/sharding/ranks/agreement.h"

#include <array>

#include "core/base/text.h"
#include "embsim/error.h"
#include "runtime/sharding/ranks/all_to_all.h"

namespace embsim {

void require_same_call(Communicator& ranks, std::string_view call) {
  if (ranks.ranks() == 1) return;
  using Name = std::array<char, 33>;
  Name own{};
  call.copy(own.data(), own.size() - 1);
  AllToAllBuffer<Name> sent, received;
  for (auto* buffer : {&sent, &received})
    buffer->resize(ranks.ranks(), [](int /*rank*/) { return 1; });
  for (int rank = 0; rank < ranks.ranks(); ++rank) sent[rank][0] = own;
  sent.exchange(ranks, received);
  for (int rank = 1; rank < ranks.ranks(); ++rank) {
    if (received[rank][0] == received[0][0]) continue;
    throw Error(fmt::format("rank {}", rank),
                fmt::format("is at {}, but rank 0 is at {}", received[rank][0].data(),
                            received[0][0].data()),
                "make the same calls on all ranks, in the same order");
  }
}

void require_alike(Communicator& ranks, const std::map<std::string, std::string>& settings) {
  for (const auto& [name, value] : settings) {
    const std::vector<std::string> values = all_gather(ranks, value);
    const auto other =
        std::ranges::find_if(values, [&](const std::string& own) { return own != values[0]; });
    if (other != values.end())
      throw Error(fmt::format("rank {}", other - values.begin()),
                  fmt::format("has another {} than rank 0", name),
                  "give all ranks the same files and options");
  }
}

}  // namespace embsim
