#include "bindings/torch_values.h"

#include <bit>
#include <utility>

#include "base/error.h"
#include "base/type.h"
#include "formats/strided.h"
#include "values/wire.h"

namespace ferrule::bindings {
namespace {

aten::Strided to_strided(const values::WireTensor& tensor) {
  const auto [data, storage_offset, element, sizes, strides] = tensor;
  ensure(strides.size() == sizes.size(), "PyTorch's tensors come with their strides");
  // A broadcast axis keeps its place. Of two with one stride, that of size 1 lies inside the other.
  Dims order = sequence(0, std::ssize(sizes));
  for (size_t i = 1; i < order.size(); ++i) {
    if (strides[order[i]] == 0) continue;
    const auto key = [&](size_t at) { return std::pair(strides[order[at]], sizes[order[at]]); };
    for (size_t moving = i, j = i; j-- > 0;) {
      if (strides[order[j]] == 0) continue;
      if (key(j) >= key(moving)) break;
      std::swap(order[j], order[std::exchange(moving, j)]);
    }
  }

  Type type{element, {}};
  type.dims.reserve(order.size());
  for (int64_t axis : order) type.dims.push_back(sizes[axis]);
  bool is_dense = true;
  int64_t run = 1;
  for (size_t i = order.size(); i-- > 0; run *= type.dims[i])
    is_dense = is_dense && (type.dims[i] == 1 || strides[order[i]] == run);
  if (is_dense && run > 0)
    return {Tensor::view(std::move(type), data), std::move(order), storage_offset == 0};

  int64_t last = 0;
  for (size_t axis = 0; axis < sizes.size(); ++axis) last += (sizes[axis] - 1) * strides[axis];
  const size_t bytes = run == 0 ? 0 : (last + 1) * byte_width(element);
  const formats::Bytes memory{{reinterpret_cast<const char*>(data), bytes}};
  Tensor dense = formats::gather(memory, type, pick(Dims(strides.begin(), strides.end()), order));
  aten::Strided copy{std::move(dense), std::move(order)};
  copy.outline = aten::outline_of(copy, strides);
  return copy;
}

aten::Datum read_datum(values::WireReader& reader) {
  const int64_t kind = reader.word();
  if (kind == ValueType::Tensor) return {to_strided(reader.tensor())};
  if (kind == ValueType::None) return {};
  const int64_t word = reader.word();
  if (kind == ValueType::Bool) return {word != 0};
  if (kind == ValueType::Int) return {word};
  if (kind == ValueType::Float) return {std::bit_cast<double>(word)};
  ensure(kind == ValueType::Tuple, "a segment takes tensors, numbers, None and tuples");
  aten::Datum::List items;
  items.reserve(word);
  while (std::ssize(items) < word) items.push_back(read_datum(reader));
  return {std::move(items)};
}

}  // namespace

std::vector<aten::Datum> read_arguments(std::span<const int64_t> words) {
  values::WireReader reader(words);
  return std::get<aten::Datum::List>(read_datum(reader).value);
}

std::span<const int64_t> write_results(std::vector<aten::Datum> results, std::optional<int> gpu) {
  values::WireWriter writer;
  writer.word(ValueType::Tuple);
  writer.word(std::ssize(results));
  const auto write = [&]<typename T>(T& result) {
    if constexpr (std::is_same_v<T, aten::Strided>) {
      writer.tensor(std::move(result.memory), result.order, gpu);
    } else if constexpr (std::is_arithmetic_v<T>) {
      writer.value(result);
    } else {
      ensure(std::is_same_v<T, std::monostate>, "a segment returns tensors, numbers and None");
      writer.value({});
    }
  };
  for (aten::Datum& result : results) std::visit(write, result.value);
  return writer.finish();
}

}  // namespace ferrule::bindings
