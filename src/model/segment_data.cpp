#include "model/segment_data.h"

#include <bit>

#include "client/device_memory.h"

namespace ferrule::model {
namespace {

using aten::Conversion;
using aten::Datum;
using aten::Strided;

int64_t bytes_of(const Datum& datum) {
  if (const auto* tensor = std::get_if<Strided>(&datum.value)) return tensor->memory.type().bytes();
  if (const auto* text = std::get_if<std::string>(&datum.value)) return std::ssize(*text);
  if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
    int64_t bytes = 0;
    for (const Datum& item : *list) bytes += bytes_of(item);
    return bytes;
  }
  return std::holds_alternative<std::monostate>(datum.value) ? 0
         : std::holds_alternative<bool>(datum.value)         ? 1
                                                             : 8;
}

Datum number_in(const Tensor& scalar) {
  const ElementType element = scalar.type().element;
  const uint64_t bits = scalar.bits(0);
  if (element == ElementType::Bool) return {bits != 0};
  return element == ElementType::F64 ? Datum{std::bit_cast<double>(bits)} : Datum{static_cast<int64_t>(bits)};
}

}  // namespace

Tensor without_data(Type type) {
  static constexpr uint64_t kZero[2] = {};
  return Tensor::view(std::move(type), kZero);
}

Dims bytes_of_each(std::span<const Datum> data) {
  Dims bytes;
  for (const Datum& datum : data) bytes.push_back(bytes_of(datum));
  return bytes;
}

Buffer upload(const Client& client, const Datum& leaf, bool uses_device_memory) {
  if (const auto* tensor = std::get_if<Strided>(&leaf.value))
    return uses_device_memory ? client::view_device_memory(client, tensor->memory)
                              : client.upload(tensor->memory);
  if (const auto* flag = std::get_if<bool>(&leaf.value)) return client.upload({ElementType::Bool}, flag);
  if (const auto* real = std::get_if<double>(&leaf.value)) return client.upload({ElementType::F64}, real);
  return client.upload({ElementType::I64}, &std::get<int64_t>(leaf.value));
}

std::vector<Datum> gather_results(const Conversion& conversion, std::vector<Tensor> tensors) {
  using enum Conversion::Result::Kind;
  std::vector<Datum> results;
  results.reserve(conversion.results.size());
  auto next = tensors.begin();
  for (const Conversion::Result& result : conversion.results) {
    if (result.kind == Known) results.push_back(result.known);
    if (result.kind == Scalar) results.push_back(number_in(*next++));
    if (result.kind == Tensor) results.push_back({Strided{std::move(*next++), result.order, true}});
  }
  return results;
}

std::vector<Tensor> run_in_device_memory(const Executable& executable, const Conversion& conversion,
                                         std::span<const Buffer* const> arguments) {
  using Kind = Conversion::Result::Kind;
  Execution execution = executable.execute(arguments);
  execution.done.wait();
  std::vector<Tensor> tensors;
  for (const Conversion::Result& result : conversion.results) {
    if (result.kind == Kind::Known) continue;
    Buffer& buffer = execution.results[tensors.size()];
    tensors.push_back(result.kind == Kind::Scalar ? buffer.read()
                                                  : client::lend_device_memory(std::move(buffer)));
  }
  if (!conversion.checks.empty()) tensors.push_back(execution.results.back().read());
  return tensors;
}

std::vector<Datum> results_without_data(const Conversion& conversion) {
  const ir::Region& body = conversion.module.function("main").body;
  std::vector<Tensor> tensors;
  for (Type& type : body.types(body.results())) tensors.push_back(without_data(std::move(type)));
  return gather_results(conversion, std::move(tensors));
}

}  // namespace ferrule::model
