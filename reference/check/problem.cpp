#include "reference/check/problem.h"

#include <algorithm>

#include "core/text.h"
#include "embsim/error.h"
#include "reference/plain/operators.h"

namespace embsim {
namespace {

HostArray converted(const std::vector<std::int64_t>& values, DType dtype) {
  HostArray array(dtype, {std::ssize(values)});
  for (std::int64_t i = 0; i < array.size(); ++i) array.set_integer(i, values[i]);
  return array;
}

}  // namespace

void Verdict::add(const Verdict& other) {
  compared += other.compared;
  worst = std::max(worst, other.worst);
  if (passed()) failure = other.failure;
}

const HostArray& Problem::expected(const std::string& name) const {
  if (const auto found = expected_.find(name); found != expected_.end()) return found->second;
  std::vector<std::string> names;
  for (const auto& entry : expected_) names.push_back(entry.first);
  throw Error("outputs", formatted("{} has no output {}", op(), in_quotes(name)),
              "its outputs are " + joined(names));
}

Verdict Problem::judge(const Outputs& outputs) const {
  Verdict verdict;
  for (const auto& [name, output] : outputs) {
    if (output.size() != expected(name).size()) {
      verdict.add({.failure = formatted("{} has {}, not {}", name, counted(output.size(), "value"),
                                        with_commas(expected(name).size()))});
    } else {
      verdict.add(judge_output(name, output));
    }
  }
  return verdict;
}

Verdict Problem::check(Stream& stream) const {
  try {
    return judge(run(stream));
  } catch (const Error& error) {
    return {.failure = error.what()};
  }
}

Stream& Problem::oracle() {
  thread_local const auto stream = plain::backend().make_stream({.threads = 1});
  return *stream;
}

Verdict Problem::judge_output(const std::string& name, const HostArray& output) const {
  const HostArray& right = expected(name);
  Verdict verdict{.compared = output.size()};
  for (std::int64_t i = 0; i < output.size() && verdict.passed(); ++i) {
    if (output.integer(i) == right.integer(i)) continue;
    verdict.failure = formatted("{}: got {}, expected {}", place_of(name, i), output.integer(i),
                                right.integer(i));
  }
  return verdict;
}

TypedBatch::TypedBatch(const JaggedBatch& batch, DType index_type, DType offset_type)
    : shape(batch.shape),
      indices(converted(batch.indices, index_type)),
      offsets(converted(batch.offsets, offset_type)),
      per_sample_weights(batch.per_sample_weights) {}

OutputArray::OutputArray(Stream& stream, DType dtype, std::int64_t size)
    : dtype_(dtype), size_(size), bytes_(stream.backend(), size * size_of(dtype)) {
  stream.fill(bytes_.view(), is_float(dtype) ? 0xff : 0xa5);
}

OutputArray::OutputArray(Stream& stream, ConstAnyView values)
    : dtype_(values.dtype()), size_(values.size()), bytes_(stream.backend()) {
  bytes_.assign(stream, {static_cast<const std::byte*>(values.data()), values.bytes()});
}

HostArray OutputArray::to_host(Stream& stream, std::int64_t count) const {
  HostArray array(dtype_, {count < 0 ? size_ : std::min(count, size_)});
  stream.copy(bytes_.view().subview(0, array.bytes().size()), array.bytes());
  stream.synchronize();
  return array;
}

}  // namespace embsim
