#include "python/bindings/direct.h"

#include <nanobind/ndarray.h>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/names.h"
#include "core/portable/element_math.h"
#include "python/bindings/element_types.h"

namespace embsim::python {
namespace {

/// The start of DLPack's table of C functions, which PyTorch's tensors offer in place of a buffer.
struct ExchangeApi {
  std::uint32_t major_version, minor_version;
  const void* older;
  std::array<void (*)(), 3> other_functions;
  int (*describe_tensor)(PyObject* tensor, nb::dlpack::dltensor* description);
};

const ExchangeApi* exchange_api_of(nb::handle array) {
  static const nb::handle kName = PyUnicode_InternFromString("__dlpack_c_exchange_api__");
  const nb::object capsule = nb::getattr(array.type(), kName, nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return nullptr;
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->major_version == 1 && api->describe_tensor != nullptr ? api : nullptr;
}

/// The type of a buffer's elements, from their format as Python's `struct` spells it.
std::optional<DType> dtype_of_format(std::string_view format, Py_ssize_t bytes) {
  if (format == "f") return DType::fp32;
  if (format == "e") return DType::fp16;
  if (format == "B") return DType::uint8;
  if (format != "i" && format != "l" && format != "q") return {};
  return bytes == 4 ? DType::int32 : DType::int64;
}

}  // namespace

DirectCall::DirectCall(SharedStream& shared)
    : shared_(shared), is_declined_(shared.stream->backend().memory() != Memory::host) {}

DirectCall::~DirectCall() {
  for (Py_buffer& buffer : buffers_) PyBuffer_Release(&buffer);
}

DirectCall::Borrowed DirectCall::borrow(nb::handle array) {
  if (is_declined_) return {};
  const Borrowed borrowed =
      PyObject_CheckBuffer(array.ptr()) != 0 ? borrow_buffer(array) : borrow_tensor(array);
  const auto address = std::bit_cast<std::uintptr_t>(borrowed.view.data());
  decline_unless(borrowed.rank > 0 && address != 0 &&
                 address % size_of(borrowed.view.dtype()) == 0);
  PyErr_Clear();
  return borrowed;
}

DirectCall::Borrowed DirectCall::borrow_buffer(nb::handle array) {
  Py_buffer& buffer = buffers_.emplace_back();
  if (PyObject_GetBuffer(array.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    buffers_.pop_back();
    return {};
  }
  const std::optional<DType> dtype = dtype_of_format(buffer.format, buffer.itemsize);
  if (!dtype || buffer.ndim == 0) return {};
  return {{buffer.buf, buffer.len / buffer.itemsize, *dtype},
          buffer.ndim,
          buffer.shape[buffer.ndim - 1]};
}

DirectCall::Borrowed DirectCall::borrow_tensor(nb::handle array) {
  const ExchangeApi* api = exchange_api_of(array);
  nb::dlpack::dltensor tensor;
  if (api == nullptr || api->describe_tensor(array.ptr(), &tensor) != 0) return {};
  const ElementType* type = find_element_type(tensor.dtype);
  const std::optional size = size_without_gaps(tensor.ndim, tensor.shape, tensor.strides);
  if (tensor.device.device_type != nb::device::cpu::value || tensor.data == nullptr ||
      tensor.ndim == 0 || type == nullptr || !size)
    return {};
  // PyTorch may negate a view lazily, of which DLPack says nothing.
  const nb::object storage = nb::getattr(array, "untyped_storage", nb::none());
  if (storage.is_none() || nb::cast<bool>(array.attr("is_neg")())) return {};
  storages_.push_back(storage());
  return {{static_cast<const std::byte*>(tensor.data) + tensor.byte_offset, *size, type->dtype},
          tensor.ndim,
          tensor.shape[tensor.ndim - 1]};
}

ConstAnyView DirectCall::integers(nb::handle array) {
  const ConstAnyView view = borrow(array).view;
  decline_unless(view.dtype() == DType::int32 || view.dtype() == DType::int64);
  return view;
}

int DirectCall::number(nb::handle given) {
  int value = 0;
  decline_unless(PyLong_CheckExact(given.ptr()) && nb::try_cast(given, value));
  return value;
}

std::string_view DirectCall::text(nb::handle given) {
  Py_ssize_t size = 0;
  const char* first = PyUnicode_AsUTF8AndSize(given.ptr(), &size);
  if (first != nullptr && std::strlen(first) == static_cast<std::size_t>(size)) return first;
  PyErr_Clear();
  is_declined_ = true;
  return {};
}

template <class Enum>
Enum DirectCall::choice(nb::handle given) {
  const auto place = std::ranges::find(kNames<Enum>, text(given)) - kNames<Enum>.begin();
  decline_unless(place < std::ssize(kNames<Enum>));
  return is_declined_ ? Enum() : static_cast<Enum>(place);
}

Pooling DirectCall::pooling(nb::handle given) { return choice<Pooling>(given); }

DType DirectCall::output_dtype(nb::handle given) {
  const auto dtype = choice<DType>(given);
  decline_unless(is_float(dtype));
  return dtype;
}

JaggedView DirectCall::batch(nb::handle given, int features) {
  const auto member = [&](const char* name) { return given.attr(name); };
  JaggedView batch{{}, integers(member("indices")), integers(member("offsets"))};
  if (const nb::object weights = member("per_sample_weights"); !weights.is_none()) {
    const ConstAnyView view = borrow(weights).view;
    decline_unless(view.dtype() == DType::fp32);
    batch.per_sample_weights = {static_cast<const float*>(view.data()), view.size()};
  }
  if (const nb::object keys = member("keys"); !keys.is_none()) {
    decline_unless(nb::isinstance<nb::list>(keys) || nb::isinstance<nb::tuple>(keys));
    if (is_declined_) return {};
    for (const nb::handle key : keys) keys_.emplace_back(text(key));
    batch.keys = keys_;
    features = static_cast<int>(keys_.size());
  }
  const nb::object stated = member("features");
  const std::int64_t bags = batch.offsets.size() - 1;
  decline_unless((stated.is_none() || number(stated) == features) &&
                 member("batch_size_per_feature_per_rank").is_none() && features > 0 && bags > 0 &&
                 bags % features == 0);
  if (!is_declined_) batch.shape = BatchShape::fixed(features, bags / features);
  return batch;
}

TableView DirectCall::table(nb::handle given) {
  if (!nb::isinstance<nb::dict>(given)) {
    const auto [view, rank, width] = borrow(given);
    decline_unless(is_float(view.dtype()) && rank == 2 && width <= kMaxDim);
    return {view, static_cast<int>(width)};
  }
  TableView table;
  for (const auto [key, value] : nb::borrow<nb::dict>(given)) {
    const std::string_view name = text(key);
    if (name == "bytes") {
      table.weights = borrow(value).view;
    } else if (name == "layout") {
      table.format.layout = choice<RowLayout>(value);
    } else if (name == "dim") {
      table.dim = number(value);
    } else if (name == "bits") {
      table.format.bits = number(value);
    } else {
      decline_unless(name == "row_alignment");
      table.format.row_alignment = number(value);
    }
  }
  decline_unless(table.is_quantized() && table.dim > 0 && table.format.bits <= 16);
  return table;
}

std::vector<TableView> DirectCall::tables(nb::handle given) {
  std::vector<TableView> tables;
  decline_unless(nb::isinstance<nb::list>(given) || nb::isinstance<nb::tuple>(given));
  if (is_declined_) return tables;
  tables.reserve(nb::len(given));
  for (const nb::handle item : given) tables.push_back(table(item));
  return tables;
}

std::vector<int> DirectCall::numbers(nb::handle given, int end) {
  std::vector<int> numbers;
  if (given.is_none()) return numbers;
  decline_unless(nb::isinstance<nb::list>(given) && nb::len(given) > 0);
  if (is_declined_) return numbers;
  for (const nb::handle item : given)
    decline_unless(in_range(numbers.emplace_back(number(item)), end));
  return numbers;
}

ConstAnyView DirectCall::gradients(nb::handle given, std::int64_t width) {
  const Borrowed array = borrow(given);
  decline_unless(is_float(array.view.dtype()) && array.rank == 2 && array.width == width);
  return array.view;
}

void DirectCall::run(const std::function<void(Stream&)>& work) {
  shared_.in_turn([&] { work(*shared_.stream); });
}

nb::object DirectCall::look_up(DType dtype, std::int64_t width,
                               const std::function<std::int64_t()>& size,
                               const std::function<void(Stream&, AnyView)>& look_up) {
  std::optional<Array> output;
  run([&](Stream& stream) {
    output = shared_.outputs.take(dtype, size());
    look_up(stream, output->view);
  });
  output->extents = {output->view.size() / width, width};
  return to_python(*output);
}

}  // namespace embsim::python
