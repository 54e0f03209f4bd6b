#include "gpu/ptx/module.h"

#include <algorithm>
#include <boost/core/demangle.hpp>
#include <cctype>
#include <deque>

#include "embsim/error.h"
#include "gpu/ptx/decoder.h"

namespace embsim::ptx {
namespace {

std::deque<Site>& sites() {
  static auto* all = new std::deque<Site>;  // Kernels may still run while the program exits.
  return *all;
}

bool is_letter(char c) { return std::isalnum(static_cast<unsigned char>(c)) != 0 || c == '_'; }

}  // namespace

int add_site(Site site) {
  sites().push_back(std::move(site));
  return static_cast<int>(sites().size()) - 1;
}

const Site& site_at(int index) { return sites()[index]; }

Module::Module(std::string text, GlobalMemory& memory)
    : text_(std::move(text)), syntax_(parse_module(text_)), memory_(memory) {}

const Kernel& Module::kernel(const std::string& symbol) {
  auto found = kernels_.find(symbol);
  if (found == kernels_.end()) found = kernels_.emplace(symbol, decode(*this, symbol)).first;
  return found->second;
}

std::uint64_t Module::address_of(std::string_view variable) {
  const auto declared = std::ranges::find(syntax_.variables, variable, &Declaration::name);
  if (declared == syntax_.variables.end()) {
    throw Error(readable_name(variable), "is not a variable of its module",
                "the interpreter has no pointers to functions, and does not link modules");
  }
  if (addresses_.contains(variable)) return addresses_[variable];

  Storage& storage = *memory_.allocate(declared->bytes(), Placement::device, kEveryDevice);
  storage.name = readable_name(variable);
  addresses_[declared->name] = storage.address;
  storage.fill(0, storage.size(), 0);
  std::int64_t offset = 0;
  for (const Operand& value : declared->initial) {
    const std::uint64_t bits = value.kind == Operand::Kind::name
                                   ? address_of(value.name) + value.bits
                                   : value.literal(declared->type);
    storage.write(offset, declared->type.bytes(), &bits);
    offset += declared->type.bytes();
  }
  return storage.address;
}

// A short name of C's, such as f, must not be taken for the code of a type.
std::string demangled(std::string_view symbol) {
  const std::string text(symbol);
  return symbol.starts_with("_Z") ? boost::core::demangle(text.c_str()) : text;
}

std::string readable_name(std::string_view symbol) {
  const std::string full = demangled(symbol);
  std::string name;
  int parentheses = 0;
  bool ends_in_parameters = false;
  for (const char c : std::string_view(full).substr(full.starts_with("void ") ? 5 : 0)) {
    if (parentheses > 0 || c == '(') {
      parentheses += c == '(' ? 1 : c == ')' ? -1 : 0;
      ends_in_parameters = true;
    } else if (c != ':') {
      name += c;
      ends_in_parameters = false;
    } else if (!name.empty() &&
               (name.back() == '>' || (ends_in_parameters && is_letter(name.back())))) {
      name += '.';  // A template or a function stays, as the scope of a lambda or a variable.
    } else {
      while (!name.empty() && is_letter(name.back())) name.pop_back();
    }
  }
  return name;
}

}  // namespace embsim::ptx
