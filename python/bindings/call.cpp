#include "python/bindings/call.h"

#include <absl/cleanup/cleanup.h>
#include <nanobind/ndarray.h>

#include <cstring>
#include <utility>

#include "embsim/backends.h"

namespace embsim::python {
namespace {

nb::object helper(const char* name) { return nb::module_::import_("embsim._arrays").attr(name); }

AnyView view_of(nb::handle array) {
  const nb::tuple exposed(helper("expose")(array));
  const auto bytes = nb::cast<nb::ndarray<nb::ro, nb::c_contig>>(exposed[0], /*convert=*/false);
  const auto dtype = parse_name<DType>(nb::cast<std::string>(exposed[1]), "dtype");
  // An array that will be written has been checked for that.
  return {const_cast<void*>(bytes.data()),
          static_cast<std::int64_t>(bytes.nbytes()) / size_of(dtype), dtype};
}

}  // namespace

Array::Array(nb::handle value, const std::string& name, Types types, bool writable) {
  nb::list names;
  for (const DType dtype : types) names.append(std::string(name_of(dtype)));
  object = helper("take")(value, name, names, writable);
  view = view_of(object);
}

Array::Array(DType dtype, std::int64_t size)
    : object(helper("empty")(size, std::string(name_of(dtype)))), view(view_of(object)) {}

nb::object to_python(ConstAnyView host) {
  const Array array(host.dtype(), host.size());
  if (host.size() > 0) std::memcpy(array.view.data(), host.data(), host.bytes());
  return array.object;
}

BatchShape shape_of(nb::handle batch, std::int64_t offsets) {
  Settings fields(batch.attr("__dict__"));
  std::optional<std::vector<std::vector<std::int64_t>>> sizes;
  fields.read("batch_size_per_feature_per_rank", sizes);
  if (sizes) return BatchShape::variable(*sizes);
  const auto features = fields.get<int>("features");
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
  nb::list sizes;
  for (int f = 0; f < host.shape.features(); ++f) {
    nb::list by_rank;
    for (int rank = 0; rank < host.shape.ranks(); ++rank)
      by_rank.append(host.shape.batch_size(f, rank));
    sizes.append(by_rank);
  }
  fields["batch_size_per_feature_per_rank"] = sizes;
  return fields;
}

SharedStream::SharedStream(const std::string& backend, int threads)
    : stream(find_backend(backend).make_stream({.threads = threads})) {}

Call::Call(SharedStream& shared)
    : stream_(*shared.stream),
      is_working_(shared.is_working),
      turn_(shared.turn, std::try_to_lock) {
  // Whoever has the turn may need the GIL to finish.
  if (!turn_) without_gil([&] { turn_.lock(); });
}

AnyView Call::in(nb::handle value, const std::string& name, Types types) {
  if (value.is_none()) return {nullptr, 0, *types.begin(), stream_.backend().memory()};
  return hold(Array(value, name, types), /*is_read=*/true, /*is_written=*/false);
}

AnyView Call::in_place(nb::handle value, const std::string& name, Types types) {
  if (value.is_none()) return in(value, name, types);
  return hold(Array(value, name, types, /*writable=*/true), /*is_read=*/true, /*is_written=*/true);
}

AnyView Call::out(DType dtype, std::int64_t size) {
  Array array(dtype, size);
  outputs_.append(array.object);
  return hold(std::move(array), /*is_read=*/false, /*is_written=*/true);
}

JaggedView Call::batch(nb::handle batch) {
  const AnyView offsets = in(batch.attr("offsets"), "offsets", kIntegers);
  return {shape_of(batch, offsets.size()), in(batch.attr("indices"), "indices", kIntegers), offsets,
          in<float>(batch.attr("per_sample_weights"), "per_sample_weights")};
}

TableView Call::table(nb::handle table, const std::string& name) {
  const bool quantized = nb::len(table) > 2;
  TableView view{quantized ? in(table[0], name, {DType::uint8}) : in(table[0], name, kFloats)};
  convert(table[1], name + ".dim", view.dim);
  if (quantized) convert(table[2], name, view.format);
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
  const Array array(view.dtype(), view.size());
  without_gil([&] { stream_.copy(view, array.view); });
  return array.object;
}

AnyView Call::hold(Array array, bool is_read, bool is_written) {
  const AnyView host = held_.emplace_back(std::move(array)).view;
  const Backend& backend = stream_.backend();
  if (backend.memory() == Memory::host) return host;
  const AnyView staged(staged_.emplace_back(backend, host.bytes()).data(), host.size(),
                       host.dtype(), backend.memory());
  if (is_read) without_gil([&] { stream_.copy(host, staged); });
  if (is_written) copies_back_.emplace_back(staged, host);
  return staged;
}

void define(nb::module_& module, const char* name, nb::object (*function)(Call&, Settings&)) {
  module.def(name, [function](SharedStream& shared, const nb::kwargs& given) {
    Call call(shared);
    Settings arguments(given);
    return function(call, arguments);
  });
}

}  // namespace embsim::python
