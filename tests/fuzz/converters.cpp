// Calls one converter with arguments of any kind, shape and value. It must convert them or decline.
#include <fuzzer/FuzzedDataProvider.h>

#include <limits>

#include "aten/convert.h"

namespace {

using namespace ferrule;
using aten::Datum;

Datum any_datum(FuzzedDataProvider& data, bool may_nest) {
  const auto small = [&](int64_t low, int64_t high) { return data.ConsumeIntegralInRange(low, high); };
  switch (small(0, may_nest ? 8 : 6)) {
    case 0: return {};
    case 1: return {data.ConsumeBool()};
    case 2:
    case 3: return {small(-4, 12)};
    case 4: return {data.PickValueInArray({0.0, 0.5, -1.0, 2.0, std::numeric_limits<double>::quiet_NaN()})};
    case 5:
      return {data.PickValueInArray({"none", "floor", "same", "reflect", "mean", "cpu", "ij", "...ii,ij"})};
    case 6: {
      using enum ElementType;
      Type type{data.PickValueInArray({F32, I64, Bool, BF16, U8, C64})};
      for (int64_t rank = small(0, 5); rank > 0; --rank) type.dims.push_back(small(0, 4));
      Dims order = sequence(0, type.rank());
      if (!order.empty()) std::swap(order.back(), order[small(0, type.rank() - 1)]);
      return {aten::Strided{Tensor(type), order, data.ConsumeBool()}};
    }
    default: {
      Datum::List items;
      for (int64_t count = small(0, 4); count > 0; --count) items.push_back(any_datum(data, false));
      return {items};
    }
  }
}

}  // namespace

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* bytes, size_t size) {
  static const std::vector<std::string_view> names = aten::operator_names();
  FuzzedDataProvider data(bytes, size);
  aten::Op call{aten::Opcode::Call};
  call.attributes.name = names[data.ConsumeIntegralInRange<size_t>(0, names.size() - 1)];
  aten::Region region;
  std::vector<Datum> arguments;
  while (data.remaining_bytes() > 0 && arguments.size() < 20) {
    arguments.push_back(any_datum(data, true));
    call.operands.push_back(region.add_parameter({}));
  }
  region.append(std::move(call), {});
  const auto converted = aten::convert(region, arguments, {});
  if (const auto* conversion = std::get_if<aten::Conversion>(&converted)) aten::flattened(conversion->module);
  return 0;
}
