#include "python/bindings/call.h"

#include <absl/cleanup/cleanup.h>

#include <utility>

#include "embsim/backends.h"

namespace embsim::python {

BatchShape shape_of(const nb::dict& arguments, std::int64_t offsets) {
  constexpr const char* kSizes = "batch_size_per_feature_per_rank";
  if (!arguments[kSizes].is_none())
    return BatchShape::variable(get<std::vector<std::vector<std::int64_t>>>(arguments, kSizes));
  const auto features = get<int>(arguments, "features");
  if (features < 1 || offsets < 1 || (offsets - 1) % features != 0) {
    throw Error("offsets",
                fmt::format("its {} do not suit {}", pluralize(offsets, "element"),
                            pluralize(features, "feature")),
                "give every feature as many bags, and end with the number of indices");
  }
  return BatchShape::fixed(features, (offsets - 1) / features);
}

nb::dict to_python(const JaggedView& host) {
  nb::dict fields;
  fields["indices"] = to_python(host.indices);
  fields["offsets"] = to_python(host.offsets);
  fields["features"] = host.shape.features();
  if (!host.per_sample_weights.empty())
    fields["per_sample_weights"] = to_python(ConstAnyView(host.per_sample_weights));
  if (!host.shape.is_variable()) return fields;
  std::vector<std::vector<std::int64_t>> sizes(host.shape.features());
  for (int f = 0; f < host.shape.features(); ++f) {
    for (int rank = 0; rank < host.shape.ranks(); ++rank)
      sizes[f].push_back(host.shape.batch_size(f, rank));
  }
  fields["batch_size_per_feature_per_rank"] = sizes;
  return fields;
}

SharedStream::SharedStream(const nb::dict& where) {
  const auto backend = where.contains("backend") ? get<std::string>(where, "backend") : "simd";
  const int threads = where.contains("threads") ? get<int>(where, "threads") : 0;
  stream = find_backend(backend).make_stream({.threads = threads});
}

Call::Call(SharedStream& shared, nb::dict arguments)
    : stream_(*shared.stream),
      is_working_(shared.is_working),
      turn_(shared.turn, std::try_to_lock),
      arguments_(std::move(arguments)) {
  // Whoever has the turn may need the GIL to finish.
  if (!turn_) without_gil([&] { turn_.lock(); });
}

AnyView Call::array(nb::handle given, DType usual) {
  if (given.is_none()) return {nullptr, 0, usual, stream_.backend().memory()};
  const bool is_writable = !nb::cast<bool>(given.attr("readonly"));
  return on_backend(view_of(given), /*is_read=*/true, is_writable);
}

AnyView Call::out(DType dtype, std::int64_t size) {
  const nb::object output = new_array(dtype, {size});
  outputs_.append(output);
  return on_backend(view_of(output), /*is_read=*/false, /*is_written=*/true);
}

JaggedView Call::batch() {
  const AnyView offsets = array(arguments_["offsets"]);
  return {shape_of(arguments_, offsets.size()), array(arguments_["indices"]), offsets,
          array<float>("per_sample_weights")};
}

TableView Call::table(nb::handle table, const std::string& name) {
  TableView view{array(table[0]), setting<int>(table[1], name + ".dim")};
  if (!table[2].is_none()) view.format = setting<RowFormat>(table[2], name);
  return view;
}

nb::list Call::run(const std::function<void()>& work) {
  if (std::exchange(is_working_, true))
    throw Error("clock", "has called its own module, which is in the middle of a call",
                "read no more than its `step`");
  const absl::Cleanup ended = [&] { is_working_ = false; };
  without_gil([&] {
    work();
    stream_.synchronize();
    for (const auto& [staged, host] : copies_back_) stream_.copy(staged, host);
  });
  return outputs_;
}

nb::object Call::fetch(ConstAnyView view) {
  nb::object copy = new_array(view.dtype(), {view.size()});
  without_gil([&, host = view_of(copy)] { stream_.copy(view, host); });
  return copy;
}

AnyView Call::on_backend(AnyView host, bool is_read, bool is_written) {
  const Backend& backend = stream_.backend();
  if (backend.memory() == Memory::host) return host;
  const AnyView staged(staged_.emplace_back(backend, host.bytes()).data(), host.size(),
                       host.dtype(), backend.memory());
  if (is_read) without_gil([&] { stream_.copy(host, staged); });
  if (is_written) copies_back_.emplace_back(staged, host);
  return staged;
}

void define(nb::module_& module, const char* name, std::function<nb::object(Call&)> function) {
  module.def(name, [work = std::move(function)](SharedStream& shared, const nb::kwargs& arguments) {
    Call call(shared, arguments);
    return work(call);
  });
}

}  // namespace embsim::python
