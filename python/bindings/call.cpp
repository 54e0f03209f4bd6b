#include "python/bindings/call.h"

#include <absl/cleanup/cleanup.h>

#include "embsim/backends.h"

namespace embsim::python {

constexpr const char* kSizes = "batch_size_per_feature_per_rank";

BatchShape shape_of(const Exchange& arguments, std::int64_t offsets) {
  if (!arguments[kSizes].is_null())
    return BatchShape::variable(arguments.get<std::vector<Integers>>(kSizes));
  const auto features = arguments.get<int>("features");
  if (features < 1 || offsets < 1 || (offsets - 1) % features != 0) {
    throw Error("offsets",
                fmt::format("its {} do not suit {}", pluralize(offsets, "element"),
                            pluralize(features, "feature")),
                "give every feature as many bags, and end with the number of indices");
  }
  return BatchShape::fixed(features, (offsets - 1) / features);
}

Fields add_batch(Exchange& result, const JaggedView& host) {
  std::vector<Integers> sizes(host.shape.features());
  for (int f = 0; f < host.shape.features(); ++f) {
    for (int rank = 0; rank < host.shape.ranks(); ++rank)
      sizes[f].push_back(host.shape.batch_size(f, rank));
  }
  const ConstAnyView weights = host.per_sample_weights;
  return {{"indices", result.add(Array(host.indices)), ""},
          {"offsets", result.add(Array(host.offsets)), ""},
          {"features", host.shape.features(), ""},
          Field("per_sample_weights", result.add(Array(weights)), "").when(weights.size() > 0),
          Field(kSizes, std::move(sizes), "").when(host.shape.is_variable())};
}

SharedStream::SharedStream(const nb::dict& where) {
  const Exchange given(where);
  const auto backend = where.contains("backend") ? given.get<std::string>("backend") : "simd";
  const int threads = where.contains("threads") ? given.get<int>("threads") : 0;
  stream = find_backend(backend).make_stream({.threads = threads});
}

AnyView Call::array(const Value& token, DType usual) {
  if (token.is_null()) return {nullptr, 0, usual, stream().backend().memory()};
  return on_backend(array_of(token), /*is_read=*/true);
}

JaggedView Call::batch() {
  const AnyView offsets = array((*this)["offsets"]);
  return {shape_of(*this, offsets.size()), array((*this)["indices"]), offsets,
          array<float>("per_sample_weights")};
}

AnyView Call::out(DType dtype, std::int64_t size) {
  const Array output(dtype, size);
  outputs_.push_back(add(output));
  return on_backend(output, /*is_read=*/false);
}

Value Call::fetch(ConstAnyView view) {
  const Array copy(view.dtype(), view.size());
  stream().copy(view, copy.view);
  return add(copy);
}

void Call::in_turn(const std::function<void()>& work) {
  without_gil([&] {
    const std::lock_guard turn(shared_.turn);
    if (std::exchange(shared_.is_working, true))
      throw Error("clock", "has called its own module, which is in the middle of a call",
                  "read no more than its `step`");
    const absl::Cleanup ended = [&] { shared_.is_working = false; };
    work();
    stream().synchronize();
    for (const auto& [staged, host] : copies_back_) stream().copy(staged, host);
  });
}

AnyView Call::on_backend(const Array& array, bool is_read) {
  const Backend& backend = stream().backend();
  const AnyView host = array.view;
  if (backend.memory() == Memory::host) return host;
  const AnyView staged(staged_.emplace_back(backend, host.bytes()).data(), host.size(),
                       host.dtype(), backend.memory());
  if (is_read) stream().copy(host, staged);
  if (array.is_writable) copies_back_.emplace_back(staged, host);
  return staged;
}

}  // namespace embsim::python
