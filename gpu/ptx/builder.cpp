#include "gpu/ptx/builder.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "core/base/text.h"
#include "embsim/error.h"
#include "gpu/ptx/exemptions.h"
#include "gpu/ptx/instructions/lanewise.h"

namespace embsim::ptx {
namespace {

using Kind = Statement::Kind;

/// Whether a file is one of CUDA's headers, or of Triton's library.
bool is_library_file(std::string_view path) {
  constexpr std::array kFolders{"/targets/", "/include/cccl/", "/nvidia/cu", "/triton/language/"};
  return std::ranges::any_of(
      kFolders, [&](const char* folder) { return path.find(folder) != std::string_view::npos; });
}

/// Cooperative groups keep the barriers of tiles of several warps in memory that CUDA sets aside.
constexpr std::string_view kReservedShared = "%reserved_smem_offset_1";
constexpr std::int64_t kReservedBytes = 1024;

/// The name of the shared memory that Triton's compiler lays out.
constexpr std::string_view kTritonShared = "global_smem";

/// A debug build of CUDA's atomics has such calls where no thread goes, so only a call that is
/// reached is refused.
void refuse_indirect_call(Warp& warp, const Instruction& instruction, LaneMask lanes) {
  warp.fail(instruction, first_lane(lanes), "the interpreter lacks calls through a pointer",
            "run this kernel on a GPU");
}

}  // namespace

Kernel decode(Module& module, const std::string& symbol) {
  return KernelBuilder(module, symbol).build();
}

KernelBuilder::KernelBuilder(Module& module, const std::string& symbol)
    : module_(module), kernel_{.symbol = symbol, .name = readable_name(symbol), .registers = 1} {}

Kernel KernelBuilder::build() && {
  const auto entry = module_.syntax().functions.find(kernel_.symbol);
  if (entry == module_.syntax().functions.end() || entry->second.body.empty()) {
    throw Error("kernel " + kernel_.name, "is not in the PTX");
  }
  kernel_.most_threads = entry->second.most_threads;
  kernel_.needs_most_threads = entry->second.needs_most_threads;
  Scope parameters;
  for (const Declaration& one : entry->second.parameters) {
    parameters.symbols[one.name] = {Space::param, address_of_variable(kernel_.parameters.size())};
    kernel_.parameters.push_back(
        {fmt::format("parameter {}", kernel_.parameters.size()), one.bytes()});
  }
  add_function(entry->second, std::move(parameters), -1);
  append(add_site({"kernel " + kernel_.name, "its end"})).flow = Flow::exit;

  for (Instruction& instruction : kernel_.code) {
    if (instruction.flow != Flow::branch) continue;
    instruction.taken.target = label_positions_[instruction.taken.target];
  }
  excuse_guesses(kernel_);
  excuse_bit_fields(kernel_);
  if (kernel_.needs_most_threads && globals_.symbols.contains(kTritonShared)) {
    excuse_repeated_stores(kernel_);
  }
  analyse_flow(kernel_);
  return std::move(kernel_);
}

std::optional<KernelBuilder::Symbol> KernelBuilder::find(std::string_view name) {
  const std::string_view stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
  std::int64_t number = -1;
  std::from_chars(name.begin() + stem.size(), name.end(), number);
  for (Scope& scope : frames_.back().scopes | std::views::reverse) {
    if (const auto found = scope.symbols.find(name); found != scope.symbols.end()) {
      return found->second;
    }
    const auto run = scope.numbered.find(stem);
    if (run != scope.numbered.end() && number >= 0 && number < run->second->elements) {
      return scope.symbols[name] = declare(*run->second);
    }
  }
  if (globals_.symbols.contains(name)) return globals_.symbols[name];
  const auto& functions = module_.syntax().functions;
  if (const auto function = functions.find(name); function != functions.end()) {
    // A function's address only tells it from others, since nothing can call through it.
    const auto index = static_cast<std::uint64_t>(std::distance(functions.begin(), function));
    return Symbol{Space::global, 1 + index};
  }
  if (name == kReservedShared) {
    kernel_.shared.push_back({"the shared memory that CUDA reserves", kReservedBytes, true});
    return globals_.symbols[name] = {Space::shared, address_of_variable(kernel_.shared.size() - 1)};
  }
  const auto& variables = module_.syntax().variables;
  const auto declared = std::ranges::find(variables, name, &Declaration::name);
  if (declared == variables.end()) return std::nullopt;
  return globals_.symbols[name] = declare(*declared);
}

Slot KernelBuilder::constant(std::uint64_t bits) {
  const auto [found, is_new] = constants_.emplace(bits, ~static_cast<Slot>(constants_.size()));
  if (is_new) kernel_.constants.emplace_back().lanes.fill(bits);
  return found->second;
}

Instruction& KernelBuilder::append(int site) {
  return kernel_.code.emplace_back(Instruction{.is_guarded = guard_.has_value(),
                                               .guard_is_negated = guard_is_negated_,
                                               .guard = guard_.value_or(0),
                                               .site = site});
}

void KernelBuilder::add_function(const Function& function, Scope parameters, int return_label) {
  Frame& frame = frames_.emplace_back(Frame{&function, parse_body(function)});
  frame.return_label = return_label;
  frame.scopes.push_back(std::move(parameters));
  open_scope(0);
  for (std::size_t s = 0; s < frame.body.statements.size(); ++s) {
    const Statement& statement = frame.body.statements[s];
    const Declaration& declared = statement.declared;
    if (statement.kind == Kind::open_scope) {
      open_scope(s + 1);
    } else if (statement.kind == Kind::close_scope) {
      close_scope();
    } else if (statement.kind == Kind::label) {
      place(label_of(statement));
    } else if (statement.kind == Kind::instruction) {
      add_statement(statement);
    } else if (declared.is_numbered) {
      frame.scopes.back().numbered[declared.name] = &declared;
    } else {
      frame.scopes.back().symbols[declared.name] = declare(declared);
    }
  }
  close_scope();
  frames_.pop_back();
}

/// A branch may come before its label, so a scope's labels are gathered when it opens.
void KernelBuilder::open_scope(std::size_t first_statement) {
  Frame& frame = frames_.back();
  Scope& scope = frame.scopes.emplace_back();
  int depth = 0;
  for (const Statement& statement : std::span(frame.body.statements).subspan(first_statement)) {
    depth += statement.kind == Kind::open_scope ? 1 : statement.kind == Kind::close_scope ? -1 : 0;
    if (depth < 0) break;
    if (depth == 0 && statement.kind == Kind::label) scope.labels[statement.name] = &statement;
  }
}

/// A debug build makes thousands of calls, so later scopes reuse the local memory of this one.
void KernelBuilder::close_scope() {
  std::vector<Scope>& scopes = frames_.back().scopes;
  for (const std::size_t index : scopes.back().locals) {
    idle_locals_.emplace(kernel_.locals[index].bytes, index);
  }
  scopes.pop_back();
}

KernelBuilder::Symbol KernelBuilder::declare(const Declaration& declared) {
  if (!declared.space) {
    return {.value = static_cast<std::uint64_t>(new_register()), .type = declared.type};
  }
  if (declared.space == Space::global) return {Space::global, module_.address_of(declared.name)};
  if (declared.space == Space::shared) {
    return {Space::shared, address_of_variable(add_shared(declared))};
  }
  // The arguments of a call lie in local memory too.
  return {Space::local, address_of_variable(add_local(declared.bytes()))};
}

std::size_t KernelBuilder::add_shared(const Declaration& declared) {
  if (declared.elements == 0) return 0;
  const auto [found, is_new] = shared_.emplace(declared.name.begin(), kernel_.shared.size());
  if (is_new) {
    const std::string name = readable_name(declared.name);
    kernel_.shared.push_back(
        {"the shared variable " + name.substr(name.rfind('.') + 1), declared.bytes()});
  }
  return found->second;
}

std::size_t KernelBuilder::add_local(std::int64_t bytes) {
  const auto idle = idle_locals_.extract(bytes);
  const std::size_t index = idle ? idle.mapped() : kernel_.locals.size();
  if (!idle) kernel_.locals.push_back({"the thread's local memory", bytes});
  frames_.back().scopes.back().locals.push_back(index);
  return index;
}

/// Names the present line and the calls that lead to it. Libraries' lines are left out, unless
/// nothing else is there.
std::string KernelBuilder::describe_line() const {
  const auto& files = module_.syntax().files;
  std::vector<std::string> own, all;
  for (const Frame& frame : frames_ | std::views::reverse) {
    const std::vector<SourceLine>& lines = frame.body.lines;
    for (int index = frame.line; index >= 0; index = lines[index].inlined_at) {
      const auto file = files.find(lines[index].file);
      const std::string_view path = file == files.end() ? "?" : file->second;
      all.push_back(fmt::format("{}:{}", path.substr(path.rfind('/') + 1), lines[index].line));
      if (!is_library_file(path)) own.push_back(all.back());
    }
  }
  return joined(own.empty() ? all : own, ", from ");
}

int KernelBuilder::site_of(const Statement& statement) {
  const std::string actor = "kernel " + kernel_.name;
  Frame& frame = frames_.back();
  frame.line = statement.source_line;
  if (std::ranges::all_of(frames_, [](const Frame& one) { return one.line < 0; })) {
    return add_site({actor, fmt::format("PTX line {}", statement.ptx_line)});
  }
  const auto [site, is_new] = frame.sites.emplace(frame.line, 0);
  if (is_new) site->second = add_site({actor, describe_line()});
  return site->second;
}

void KernelBuilder::add_statement(const Statement& statement) {
  const int site = site_of(statement);
  Decoder decoder(*this, statement, site);
  int after = -1;
  if (statement.guard) {
    guard_ = decoder.output(*statement.guard);
    guard_is_negated_ = statement.guard->is_negated;
    // The scheduler knows guards only on branches and plain instructions. Lanes skip the others.
    constexpr std::array kSkipped{"exit", "ret",  "call",  "brx",   "bar",      "barrier",
                                  "shfl", "vote", "match", "redux", "ldmatrix", "stmatrix"};
    if (std::ranges::count(kSkipped, decoder.name()) != 0) {
      guard_is_negated_ = !guard_is_negated_;
      jump(after = new_label(), site);
      guard_.reset();
    }
  }
  const std::size_t before = kernel_.code.size();
  if (!decode_control(decoder, site) && !decode_move(decoder) && !decode_memory(decoder) &&
      !decode_async(decoder) && !decode_matrix_move(decoder) && !decode_packed(decoder) &&
      !decode_comparison(decoder) && !decode_conversion(decoder) && !decode_collective(decoder) &&
      !decode_float(decoder) && !decode_integer(decoder)) {
    decoder.refuse();
  }
  decoder.require_all_taken();
  if (kernel_.code.size() > before) kernel_.code.back().is_counted = true;
  if (after >= 0) place(after);
  guard_.reset();
}

bool KernelBuilder::decode_control(Decoder& decoder, int site) {
  const std::string_view name = decoder.name();
  if (name == "bra") {
    jump(label_of(find_label(decoder, decoder.operand(0))), site).dependence = Dependence::blocks;
  } else if (name == "brx" && decoder.take("idx")) {
    const auto equal = lanewise([](std::uint32_t a, std::uint32_t b) { return a == b; });
    std::uint64_t index = 0;
    for (const Operand& target : find_label(decoder, decoder.operand(1)).operands) {
      guard_ = decoder.compute(equal, {decoder.input(0), constant(index++)});
      guard_is_negated_ = false;
      jump(label_of(find_label(decoder, target)), site).dependence = Dependence::blocks;
      guard_.reset();
    }
  } else if (name == "ret" && frames_.back().return_label >= 0) {
    jump(frames_.back().return_label, site);
  } else if (name == "ret" || name == "exit") {
    append(site).flow = Flow::exit;
  } else if (name == "call") {
    decode_call(decoder);
  } else {
    return false;
  }
  decoder.take("uni");
  return true;
}

void KernelBuilder::decode_call(Decoder& decoder) {
  const std::size_t name_at = decoder.operand(0).kind == Operand::Kind::list ? 1 : 0;
  const std::string_view name = decoder.operand(name_at).name;
  const auto found = module_.syntax().functions.find(name);
  if (found == module_.syntax().functions.end()) {
    return void(decoder.emit(refuse_indirect_call, {}, {}));
  }
  const Function& function = found->second;
  if (std::ranges::count(frames_, &function, &Frame::function) != 0) decoder.refuse("recursion");

  // The function's parameters and results are other names for the caller's.
  Scope scope;
  std::vector<std::uint64_t> addresses;
  const auto bind = [&](const std::vector<Declaration>& declared, std::size_t index) {
    if (declared.empty()) return;
    const auto given = decoder.parts(index);
    if (given.size() != declared.size()) decoder.refuse("calls with other arguments than declared");
    for (std::size_t k = 0; k < given.size(); ++k) {
      const auto symbol = find(given[k].name);
      if (!symbol || !symbol->space) decoder.refuse("arguments outside the .param space");
      scope.symbols[declared[k].name] = *symbol;
      addresses.push_back(symbol->value);
    }
  };
  bind(function.parameters, name_at + 1);
  bind(function.results, 0);

  if (function.body.empty()) {
    std::vector<Slot> places;
    for (const std::uint64_t address : addresses) places.push_back(constant(address));
    if (!decode_builtin(decoder, name, places)) {
      decoder.refuse("the external function " + readable_name(name));
    }
    return;
  }
  const int return_label = new_label();
  add_function(function, std::move(scope), return_label);
  place(return_label);
}

int KernelBuilder::new_label() {
  label_positions_.push_back(0);
  return static_cast<int>(label_positions_.size()) - 1;
}

const Statement& KernelBuilder::find_label(const Decoder& decoder, const Operand& name) const {
  for (const Scope& scope : frames_.back().scopes | std::views::reverse) {
    if (scope.labels.contains(name.name)) return *scope.labels.at(name.name);
  }
  decoder.refuse("a label " + std::string(name.name));
}

int KernelBuilder::label_of(const Statement& label) {
  const auto [found, is_new] = frames_.back().labels.emplace(&label, 0);
  if (is_new) found->second = new_label();
  return found->second;
}

Instruction& KernelBuilder::jump(int label, int site) {
  Instruction& instruction = append(site);
  instruction.flow = Flow::branch;
  instruction.taken.target = label;
  return instruction;
}

}  // namespace embsim::ptx
