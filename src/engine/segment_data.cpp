#include "engine/segment_data.h"

#include <bit>

namespace ferrule::engine {
namespace {

using aten::Datum;

constexpr uint64_t kNoData[2] = {};

Datum number_in(const Tensor& scalar) {
  const ElementType element = scalar.type().element;
  const uint64_t bits = scalar.bits(0);
  if (element == ElementType::Bool) return {bits != 0};
  return element == ElementType::F64 ? Datum{std::bit_cast<double>(bits)} : Datum{static_cast<int64_t>(bits)};
}

int64_t bytes_of(const Datum& datum) {
  if (const auto* text = std::get_if<std::string>(&datum.value)) return std::ssize(*text);
  if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
    int64_t bytes = 0;
    for (const Datum& item : *list) bytes += bytes_of(item);
    return bytes;
  }
  return std::holds_alternative<std::monostate>(datum.value) ? 0 : array_of(datum).type().bytes();
}

}  // namespace

Dims bytes_of_each(std::span<const Datum> data) {
  Dims bytes;
  for (const Datum& datum : data) bytes.push_back(bytes_of(datum));
  return bytes;
}

Tensor without_data(Type type) { return Tensor::view(std::move(type), kNoData); }

bool has_data(const Tensor& tensor) { return tensor.data() != static_cast<const void*>(kNoData); }

Tensor tensor_of(const Value& value) {
  return value.is_placeholder() ? without_data(value.tensor_type()) : value.as_tensor();
}

Tensor array_of(const Datum& leaf) {
  if (const auto* tensor = std::get_if<aten::Strided>(&leaf.value)) return tensor->memory;
  if (const auto* flag = std::get_if<bool>(&leaf.value)) return Tensor::view({ElementType::Bool}, flag);
  if (const auto* real = std::get_if<double>(&leaf.value)) return Tensor::view({ElementType::F64}, real);
  return Tensor::view({ElementType::I64}, &std::get<int64_t>(leaf.value));
}

std::vector<Datum> gather_results(const Specialisation& specialisation, std::vector<Tensor> tensors) {
  using enum aten::Conversion::Result::Kind;
  std::vector<Datum> results;
  results.reserve(specialisation.results.size());
  auto next = tensors.begin();
  for (const aten::Conversion::Result& result : specialisation.results) {
    if (result.kind == Known) results.push_back(result.known);
    if (result.kind == Scalar) results.push_back(number_in(*next++));
    if (result.kind == Tensor)
      results.push_back({aten::Strided{std::move(*next++), result.order, true, result.strides}});
  }
  return results;
}

std::vector<Datum> results_without_data(const Specialisation& specialisation) {
  std::vector<Tensor> tensors;
  for (const Type& type : specialisation.result_types) tensors.push_back(without_data(type));
  return gather_results(specialisation, std::move(tensors));
}

}  // namespace ferrule::engine
