#include "formats/pt2/subclass.h"

#include <algorithm>

#include "base/error.h"
#include "formats/pt2/pickle.h"

namespace ferrule::formats {
namespace {

using Node = Pickle::Node;
using NodeKind = Node::Kind;

constexpr size_t kMostAxes = 64;
constexpr size_t kMostAttributes = 64;
constexpr std::string_view kKnown[] = {aten::kInt8Tensor, aten::kIntxTensor,
                                       "torchao.quantization.Float8Tensor"};
constexpr std::pair<std::string_view, ElementType> kStorages[] = {
    {"torch.CharStorage", ElementType::I8},
    {"torch.ByteStorage", ElementType::U8},
    {"torch.ShortStorage", ElementType::I16},
    {"torch.IntStorage", ElementType::I32},
    {"torch.LongStorage", ElementType::I64},
    {"torch.HalfStorage", ElementType::F16},
    {"torch.BFloat16Storage", ElementType::BF16},
    {"torch.FloatStorage", ElementType::F32},
    {"torch.DoubleStorage", ElementType::F64},
    {"torch.BoolStorage", ElementType::Bool},
    {"torch.float8_e4m3fn", ElementType::F8E4M3FN},
    {"torch.float8_e5m2", ElementType::F8E5M2},
    {"torch.float8_e4m3fnuz", ElementType::F8E4M3FNUZ},
    {"torch.float8_e5m2fnuz", ElementType::F8E5M2FNUZ}};

[[noreturn]] void refuse(std::string_view name) {
  fail(Code::Unimplemented, "it is made by ", Json(std::string(name)).dump(),
       ", and of pickled weights Ferrule reads only torchao's Int8Tensor, IntxUnpackedToInt8Tensor and "
       "Float8Tensor");
}

int64_t size_from(const Node& node) {
  require(node.as(NodeKind::Integer).integer >= 0, "a size in the pickle is negative");
  return node.integer;
}

Dims sizes_from(const Node& node) {
  require(node.as(NodeKind::Sequence).items.size() <= kMostAxes, "a tensor has too many dimensions");
  Dims sizes;
  for (const Node* item : node.items) sizes.push_back(size_from(*item));
  return sizes;
}

/// The arguments are (storage, offset, sizes, strides, requires_grad, hooks), and in version 3 the type.
aten::TensorSubclass::Inner read_tensor(const Node& call) {
  const bool has_type = call.callee() == "torch._utils._rebuild_tensor_v3";
  if (!has_type && call.callee() != "torch._utils._rebuild_tensor_v2") refuse(call.callee());
  const Node& arguments = call[1];
  if (arguments.items.size() > (has_type ? 7 : 6))
    fail(Code::Unimplemented, "it holds a conjugated or negated view");
  // ("storage", class, key, device, size)
  const Node& storage = arguments[0].as(NodeKind::Persistent)[0];
  const std::string& type = (has_type ? arguments[6] : storage[1]).as(NodeKind::Global).text;
  const auto* known = std::ranges::find(kStorages, type, &std::pair<std::string_view, ElementType>::first);
  if (known == std::end(kStorages))
    fail(Code::Unimplemented, "it holds a tensor of the unsupported type ", Json(type).dump());
  aten::TensorSubclass::Inner tensor{.type = {known->second, sizes_from(arguments[2])},
                                     .storage = storage[2].as(NodeKind::Text).text,
                                     .offset = size_from(arguments[1]),
                                     .strides = sizes_from(arguments[3])};
  require(tensor.strides.size() == tensor.type.dims.size(), "a tensor lacks a stride for each dimension");
  return tensor;
}

}  // namespace

aten::TensorSubclass read_subclass(std::string_view pickle) {
  const Pickle parsed(pickle);
  const Node& root = parsed.root().as(NodeKind::Call);
  if (root.callee() != "torch._tensor._rebuild_from_type_v2") refuse(root.callee());
  // (function, class, the function's arguments, attributes)
  const Node& arguments = root[1];
  aten::TensorSubclass subclass{.name = arguments[1].as(NodeKind::Global).text};
  if (std::ranges::count(kKnown, subclass.name) == 0) refuse(subclass.name);

  const Node& attributes = arguments[3].as(NodeKind::Dict);
  require(attributes.items.size() <= 2 * kMostAttributes, "a tensor has too many attributes");
  for (size_t i = 0; i < attributes.items.size(); i += 2) {
    const std::string& name = attributes[i].as(NodeKind::Text).text;
    const Node* value = &attributes[i + 1];
    if (value->callee() == "torch._utils._rebuild_parameter") value = &(*value)[1][0];
    if (name == "block_size" && value->kind == NodeKind::Sequence) subclass.block_size = sizes_from(*value);
    if (value->callee().find("._rebuild_") != std::string_view::npos)
      subclass.tensors[name] = read_tensor(*value);
  }
  return subclass;
}

}  // namespace ferrule::formats
