#include <fmt/printf.h>

#include <cstdio>
#include <cstring>

#include "gpu/ptx/instructions/lanewise.h"
#include "gpu/ptx/instructions/request.h"

// `printf` and `assert`, the functions that CUDA provides to kernels. Their inputs are the
// addresses of a call's arguments, which lie in local memory.

namespace embsim::ptx {
namespace {

/// One thread's call, which reaches memory under the checks of any other access.
class Call {
 public:
  Call(Warp& warp, const Instruction& instruction, int lane)
      : warp_(warp), instruction_(instruction), lane_(lane) {}

  template <class T>
  T argument(int k) const {
    return read<T>(place_of(k));
  }
  void give_result(int value) const {
    const Request::Target target = find(place_of(instruction_.inputs - 1), sizeof(value));
    target.storage->write(target.offset, sizeof(value), &value);
  }

  template <class T>
  T read(Word address) const {
    T value;
    std::memcpy(&value, find(address, sizeof(T)).data(), sizeof(T));
    return value;
  }
  std::string read_text(Word address) const {
    if (address == 0) return "(null)";
    std::string text;
    while (const char c = read<char>(address++)) text += c;
    return text;
  }

 private:
  Word place_of(int k) const {
    return static_cast<Word>(Space::local) << kSpaceShift | warp_.input(instruction_, k).lanes[0];
  }
  Request::Target find(Word address, int bytes) const {
    Register addresses;
    addresses.lanes[lane_] = address;
    return Request(warp_, instruction_, bit_of(lane_), bytes, addresses).target(lane_);
  }

  Warp& warp_;
  const Instruction& instruction_;
  int lane_;
};

/// The values that a `printf` prints. They lie one after another, each aligned to its size.
class Values {
 public:
  explicit Values(const Call& call) : call_(call), next_(call.argument<Word>(1)) {}

  /// Prints the next value by a conversion such as "%5.2f".
  std::string print(std::string conversion) {
    for (std::size_t star = 0; (star = conversion.find('*')) != std::string::npos;) {
      conversion.replace(star, 1, std::to_string(take<int>()));
    }
    const auto is_among = [&](std::string_view letters) {
      return letters.find(conversion.back()) != std::string_view::npos;
    };
    if (is_among("%")) return "%";
    if (is_among("s")) return fmt::sprintf(conversion, call_.read_text(take<Word>()));
    if (is_among("p")) return fmt::format("{:#x}", take<Word>());
    if (is_among("aAeEfFgG")) return fmt::sprintf(conversion, take<double>());
    const bool is_wide = conversion.find_first_of("lzjt") != std::string::npos;
    return is_wide ? fmt::sprintf(conversion, take<std::int64_t>())
                   : fmt::sprintf(conversion, take<int>());
  }
  int taken() const { return taken_; }

 private:
  template <class T>
  T take() {
    const Word address = (next_ + sizeof(T) - 1) / sizeof(T) * sizeof(T);
    next_ = address + sizeof(T);
    ++taken_;
    return call_.read<T>(address);
  }

  const Call& call_;
  Word next_;
  int taken_ = 0;
};

/// Prints at once, so that the lines before a fault are seen.
void print(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  for_each_lane(lanes, [&](int lane) {
    const Call call(warp, instruction, lane);
    const std::string format = call.read_text(call.argument<Word>(0));
    Values values(call);
    std::string text;
    for (std::size_t at = 0; at < format.size(); ++at) {
      const std::size_t last =
          format[at] == '%' ? format.find_first_not_of("0123456789#+-*. hlzjt", at + 1) : at;
      const std::string piece = format.substr(at, last == std::string::npos ? last : last + 1 - at);
      try {
        text += format[at] == '%' ? values.print(piece) : piece;
      } catch (const fmt::format_error&) {
        warp.fail(instruction, lane, fmt::format("gives printf the conversion {}", piece),
                  "check the format");
      }
      at += piece.size() - 1;
    }
    fmt::print("{}", text);
    call.give_result(values.taken());
  });
  std::fflush(stdout);
}

void fail_assertion(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  const Call call(warp, instruction, first_lane(lanes));
  const std::string file = call.read_text(call.argument<Word>(1));
  warp.fail(instruction, first_lane(lanes),
            fmt::format("an assertion fails, at {}:{}: {}", file.substr(file.rfind('/') + 1),
                        call.argument<int>(2), call.read_text(call.argument<Word>(0))),
            "");
}

}  // namespace

bool decode_builtin(Decoder& decoder, std::string_view name, const std::vector<Slot>& places) {
  const Handler run = name == "vprintf" ? print : name == "__assertfail" ? fail_assertion : nullptr;
  if (run == nullptr || places.size() < 3) return false;
  decoder.emit(run, {}, places);
  return true;
}

}  // namespace embsim::ptx
