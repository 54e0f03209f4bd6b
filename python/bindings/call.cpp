#include "python/bindings/call.h"

#include <absl/cleanup/cleanup.h>

#include "core/async_stream.h"
#include "core/portable/element_math.h"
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
  return batch_fields(host, [&](ConstAnyView view) { return result.add(Array(view)); });
}

Fields batch_fields(const JaggedView& batch, const std::function<Value(ConstAnyView)>& token) {
  std::vector<Integers> sizes(batch.shape.features());
  for (int f = 0; f < batch.shape.features(); ++f) {
    for (int rank = 0; rank < batch.shape.ranks(); ++rank)
      sizes[f].push_back(batch.shape.batch_size(f, rank));
  }
  const ConstAnyView weights = batch.per_sample_weights;
  return {{"indices", token(batch.indices), ""},
          {"offsets", token(batch.offsets), ""},
          {"features", batch.shape.features(), ""},
          Field("per_sample_weights", token(weights), "").when(weights.size() > 0),
          Field(kSizes, std::move(sizes), "").when(batch.shape.is_variable())};
}

Array RecentOutputs::take(DType dtype, std::int64_t size) {
  const std::int64_t bytes = size * size_of(dtype);
  const auto is_free = [&](const std::optional<Array>& array) {
    return array && array->owner.use_count() == 1 && in_range(array->view.size() - bytes, bytes);
  };
  if (!is_free(arrays_[0])) std::swap(arrays_[0], arrays_[1]);
  Array& memory = is_free(arrays_[0]) ? *arrays_[0] : arrays_[0].emplace(DType::uint8, bytes);
  return {memory.owner, {memory.view.data(), size, dtype}};
}

SharedStream::SharedStream(const nb::dict& where) {
  const Exchange given(where);
  const auto backend = where.contains("backend") ? given.get<std::string>("backend") : "simd";
  const int threads = where.contains("threads") ? given.get<int>("threads") : 0;
  const int device = where.contains("device") ? given.get<int>("device") : -1;
  stream = find_backend(backend).make_stream({.threads = threads, .device = device});
}

void SharedStream::in_turn(const std::function<void()>& work) {
  without_gil([&] {
    const std::lock_guard lock(turn);
    if (std::exchange(is_working, true))
      throw Error("clock", "has called its own module, which is in the middle of a call",
                  "read no more than its `step`");
    const absl::Cleanup ended = [&] { is_working = false; };
    work();
  });
}

Stream& Call::stream() {
  if (caller_ != nullptr) return caller_->stream();
  uses_own_stream_ = true;
  if (CallerStream* last = std::exchange(shared_.last_caller, nullptr)) last->wait();
  return *shared_.stream;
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
  const auto on_gpu = [&] {
    const auto buffer = caller_->take_buffer(size * size_of(dtype));
    return Array(buffer, {buffer->data(), size, dtype, Memory::cuda});
  };
  const Array output = caller_ != nullptr ? on_gpu() : Array(dtype, size);
  outputs_.push_back(add(output));
  return on_backend(output, /*is_read=*/false);
}

Value Call::fetch(ConstAnyView view) {
  const Array copy(view.dtype(), view.size());
  stream().copy(view, copy.view);
  return add(copy);
}

void Call::in_turn(const std::function<void()>& work) {
  shared_.in_turn([&] {
    const Value gpu = (*this)["gpu"];
    gpu.is_null() ? work_on_own_stream(work) : work_on_callers_stream(gpu, work);
  });
}

void Call::work_on_own_stream(const std::function<void()>& work) {
  work();
  if (uses_own_stream_) stream().synchronize();
  for (const auto& [staged, host] : copies_back_) stream().copy(staged, host);
}

void Call::work_on_callers_stream(const Value& gpu, const std::function<void()>& work) {
  const auto device = gpu["device"].as<int>();
  const auto refuse = [&](std::string_view where) {
    throw Error(gpu["name"].as<std::string>(),
                fmt::format("is on GPU {}, but the module is on {}", device, where),
                fmt::format("make the module with backend=\"cuda\" and device={}", device));
  };
  const Backend& own = shared_.stream->backend();
  if (shared_.has_module && own.memory() != Memory::cuda) refuse(own.name());
  caller_ = &CallerStream::of(device, gpu["stream"].as<std::uint64_t>());
  if (shared_.has_module && &own != &stream().backend()) refuse("another GPU");
  if (shared_.has_module) follow_module(*caller_);

  const auto turn = caller_->begin_call();
  std::vector<std::shared_ptr<void>> inputs;
  for (const Array& input : arrays()) inputs.push_back(input.owner);
  try {
    work();
  } catch (...) {
    caller_->end_call(std::move(inputs));  // Some of the work may have been queued.
    throw;
  }
  caller_->end_call(std::move(inputs));
}

void Call::follow_module(CallerStream& caller) {
  CallerStream* const last = std::exchange(shared_.last_caller, &caller);
  if (last == nullptr) {
    AsyncStream::of(*shared_.stream)->record_checked_event()->stream_wait(caller.stream());
  } else if (last != &caller) {
    last->precede(caller.stream());
  }
}

AnyView Call::on_backend(const Array& array, bool is_read) {
  const Backend& backend = stream().backend();
  if (backend.memory() == array.view.memory()) return array.view;
  const AnyView host = array.view;
  const AnyView staged(staged_.emplace_back(backend, host.bytes()).data(), host.size(),
                       host.dtype(), backend.memory());
  if (is_read) stream().copy(host, staged);
  if (array.is_writable) copies_back_.emplace_back(staged, host);
  return staged;
}

}  // namespace embsim::python
