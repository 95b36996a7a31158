#include "torch/values.h"

#include <ATen/core/Tensor.h>
#include <ATen/core/class_type.h>
#include <c10/core/CPUAllocator.h>

#include <algorithm>

#include "base/error.h"
#include "engine/torch/host_types.h"

namespace ferrule::bridge {
namespace {

using engine::member;
using engine::value_type;
using TypeKind = aten::Type::Kind;

constexpr std::pair<ElementType, c10::ScalarType> kElements[] = {
    {ElementType::F32, c10::kFloat},
    {ElementType::I64, c10::kLong},
    {ElementType::Bool, c10::kBool},
    {ElementType::F64, c10::kDouble},
    {ElementType::F16, c10::kHalf},
    {ElementType::BF16, c10::kBFloat16},
    {ElementType::I8, c10::kChar},
    {ElementType::I16, c10::kShort},
    {ElementType::I32, c10::kInt},
    {ElementType::U8, c10::kByte},
    {ElementType::U16, c10::kUInt16},
    {ElementType::U32, c10::kUInt32},
    {ElementType::U64, c10::kUInt64},
    {ElementType::C64, c10::kComplexFloat},
    {ElementType::C128, c10::kComplexDouble},
    {ElementType::F8E4M3FN, c10::kFloat8_e4m3fn},
    {ElementType::F8E4M3FNUZ, c10::kFloat8_e4m3fnuz},
    {ElementType::F8E5M2, c10::kFloat8_e5m2},
    {ElementType::F8E5M2FNUZ, c10::kFloat8_e5m2fnuz},
    {ElementType::F8E8M0FNU, c10::kFloat8_e8m0fnu},
};

std::optional<ElementType> element_of(const at::Tensor& tensor) {
  for (const auto& [element, scalar] : kElements) {
    if (scalar == tensor.scalar_type()) return element;
  }
  return std::nullopt;
}

c10::ScalarType scalar_type(ElementType wanted) {
  for (const auto& [element, scalar] : kElements) {
    if (element == wanted) return scalar;
  }
  fail(Code::InvalidArgument, "PyTorch has no element type ", wanted);
}

// NOLINTBEGIN(bugprone-return-const-ref-from-parameter): callers pass types that outlive them
const aten::Type& without_optional(const aten::Type& type) {
  return type.kind == TypeKind::Optional && !type.members.empty() ? type.members[0] : type;
}
// NOLINTEND(bugprone-return-const-ref-from-parameter)

bool is_container(const aten::Type& type) {
  return type.kind == TypeKind::List || type.kind == TypeKind::Tuple || type.kind == TypeKind::Dict;
}

/// For a value whose place says nothing of its type.
aten::Type type_of(const ValueType& type) {
  aten::Type result;
  for (const ValueType& item : type.members()) result.members.push_back(type_of(item));
  switch (type.kind()) {
    case ValueType::None: result.kind = TypeKind::None; break;
    case ValueType::Bool: result.kind = TypeKind::Bool; break;
    case ValueType::Int: result.kind = TypeKind::Int; break;
    case ValueType::Float: result.kind = TypeKind::Float; break;
    case ValueType::String: result.kind = TypeKind::String; break;
    case ValueType::Tensor: result.kind = TypeKind::Tensor; break;
    case ValueType::Tuple: result.kind = TypeKind::Tuple; break;
    case ValueType::List: result.kind = TypeKind::List; break;
    case ValueType::Dict: result.kind = TypeKind::Dict; break;
    case ValueType::Optional: result.kind = TypeKind::Optional; break;
    case ValueType::Any:
    case ValueType::Unknown: break;
  }
  return result;
}

Tensor to_tensor(at::Tensor tensor, bool must_copy) {
  if (!tensor.is_cpu() || tensor.layout() != c10::kStrided || tensor.is_nested() || !element_of(tensor))
    fail(Code::Unimplemented, "a ", tensor.toString(), " tensor cannot leave PyTorch");
  if (must_copy || !can_cross(tensor) || !tensor.is_contiguous())
    tensor = tensor.clone(c10::MemoryFormat::Contiguous);
  return to_strided(tensor).memory;
}

}  // namespace

aten::Type host_type(const c10::Type& type) {
  const auto holding = [&](TypeKind kind) {
    aten::Type result{kind};
    for (const c10::TypePtr& item : type.containedTypes()) result.members.push_back(host_type(*item));
    return result;
  };
  switch (type.kind()) {
    case c10::TypeKind::NoneType: return {TypeKind::None};
    case c10::TypeKind::BoolType: return {TypeKind::Bool};
    case c10::TypeKind::IntType:
    case c10::TypeKind::ScalarTypeType:
    case c10::TypeKind::LayoutType:
    case c10::TypeKind::MemoryFormatType: return {TypeKind::Int};
    case c10::TypeKind::FloatType: return {TypeKind::Float};
    case c10::TypeKind::ComplexType: return {TypeKind::Complex};
    case c10::TypeKind::NumberType: return {TypeKind::Number};
    case c10::TypeKind::StringType: return {TypeKind::String};
    case c10::TypeKind::DeviceObjType: return {TypeKind::Device};
    case c10::TypeKind::TensorType: return {TypeKind::Tensor};
    case c10::TypeKind::OptionalType: return holding(TypeKind::Optional);
    case c10::TypeKind::ListType: return holding(TypeKind::List);
    case c10::TypeKind::TupleType: return holding(TypeKind::Tuple);
    case c10::TypeKind::DictType: return holding(TypeKind::Dict);
    case c10::TypeKind::AnyType:
    case c10::TypeKind::VarType:
    case c10::TypeKind::UnionType: return {TypeKind::Any};
    default: return {TypeKind::Object};
  }
}

aten::Type host_type(const at::Tensor& tensor) {
  if (!can_cross(tensor)) return {TypeKind::Tensor};
  return {.kind = TypeKind::Tensor, .element = element_of(tensor), .dims = tensor.sizes().vec()};
}

c10::TypePtr torch_type(const aten::Type& type) {
  switch (type.kind) {
    case TypeKind::None: return c10::NoneType::get();
    case TypeKind::Bool: return c10::BoolType::get();
    case TypeKind::Int: return c10::IntType::get();
    case TypeKind::Float: return c10::FloatType::get();
    case TypeKind::Complex: return c10::ComplexType::get();
    case TypeKind::Number: return c10::NumberType::get();
    case TypeKind::String: return c10::StringType::get();
    case TypeKind::Device: return c10::DeviceObjType::get();
    case TypeKind::Tensor: return c10::TensorType::get();
    case TypeKind::Optional: return c10::OptionalType::create(torch_type(member(type, 0)));
    case TypeKind::List: return c10::ListType::create(torch_type(member(type, 0)));
    case TypeKind::Dict:
      return c10::DictType::create(torch_type(member(type, 0)), torch_type(member(type, 1)));
    case TypeKind::Tuple: {
      std::vector<c10::TypePtr> items;
      for (const aten::Type& item : type.members) items.push_back(torch_type(item));
      return c10::TupleType::create(std::move(items));
    }
    case TypeKind::Any:
    case TypeKind::Object: break;
  }
  return c10::AnyType::get();
}

std::string name_of(const c10::ClassType& type) {
  std::string name;
  for (const std::string& atom : type.name()->atoms()) {
    if (atom != "__torch__" && !atom.starts_with("___torch_mangle_"))
      name += cat(name.empty() ? "" : ".", atom);
  }
  return name;
}

Stack items_of(const IValue& value) {
  if (value.isList()) return value.toListRef().vec();
  if (value.isTuple()) return value.toTupleRef().elements().vec();
  Stack items;
  if (value.isGenericDict()) {
    for (const auto& entry : value.toGenericDict()) items.insert(items.end(), {entry.key(), entry.value()});
  }
  return items;
}

IValue make_container(const c10::TypePtr& type, Stack items) {
  if (const auto* tuple = type->castRaw<c10::TupleType>()) {
    return tuple->name() ? c10::ivalue::Tuple::createNamed(std::move(items), type)
                         : c10::ivalue::Tuple::create(std::move(items));
  }
  if (const auto* dict = type->castRaw<c10::DictType>()) {
    c10::impl::GenericDict result(dict->getKeyType(), dict->getValueType());
    for (size_t i = 0; i + 1 < items.size(); i += 2)
      result.insert_or_assign(std::move(items[i]), std::move(items[i + 1]));
    return result;
  }
  const auto* list = type->castRaw<c10::ListType>();
  c10::impl::GenericList result(list ? list->getElementType() : c10::AnyType::get());
  result.reserve(items.size());
  for (IValue& item : items) result.push_back(std::move(item));
  return result;
}

std::optional<aten::Literal> to_literal(const IValue& value, const aten::Type& type) {
  const aten::Type& held = without_optional(type);
  if (value.isNone()) return aten::Literal{};
  if (value.isBool()) return aten::Literal{value.toBool()};
  if (value.isInt()) return aten::Literal{value.toInt()};
  if (value.isDouble()) return aten::Literal{value.toDouble()};
  if (value.isComplexDouble()) return aten::Literal{std::complex<double>(value.toComplexDouble())};
  if (value.isString()) return aten::Literal{value.toStringRef()};
  if (value.isDevice() && held.kind == TypeKind::Device) return aten::Literal{value.toDevice().str()};
  if (!is_container(held)) return std::nullopt;
  aten::Literal::List items;
  for (const IValue& item : items_of(value)) {
    std::optional<aten::Literal> literal = to_literal(item, member(held, items.size()));
    if (!literal) return std::nullopt;
    items.push_back(std::move(*literal));
  }
  return aten::Literal{std::move(items)};
}

IValue from_literal(const aten::Literal& literal, const aten::Type& type) {
  const aten::Type& held = without_optional(type);
  if (const auto* flag = std::get_if<bool>(&literal.value)) return *flag;
  if (const auto* integer = std::get_if<int64_t>(&literal.value)) return *integer;
  if (const auto* real = std::get_if<double>(&literal.value)) return *real;
  if (const auto* complex = std::get_if<std::complex<double>>(&literal.value))
    return c10::complex<double>(*complex);
  if (const auto* text = std::get_if<std::string>(&literal.value))
    return held.kind == TypeKind::Device ? IValue(c10::Device(*text)) : IValue(*text);
  const auto* list = std::get_if<aten::Literal::List>(&literal.value);
  if (!list) return {};
  Stack items;
  for (const aten::Literal& item : *list) items.push_back(from_literal(item, member(held, items.size())));
  return make_container(torch_type(held), std::move(items));
}

bool can_cross(const at::Tensor& tensor) {
  constexpr c10::DispatchKeySet kPlain{c10::DispatchKey::CPU, c10::DispatchKey::ADInplaceOrView,
                                       c10::DispatchKey::AutogradCPU, c10::DispatchKey::AutocastCPU};
  return tensor.defined() && (tensor.key_set() | kPlain) == kPlain && tensor.has_storage() &&
         element_of(tensor);
}

aten::Strided to_strided(const at::Tensor& tensor) {
  if (!tensor.is_non_overlapping_and_dense()) {
    aten::Strided copy = to_strided(tensor.clone(c10::MemoryFormat::Preserve));
    copy.is_whole = false;
    copy.outline = aten::outline_of(copy, tensor.strides());
    return copy;
  }
  Dims order = sequence(0, tensor.dim());
  if (!tensor.is_contiguous()) {
    // Among equal strides, an axis of one element lies further in.
    std::ranges::stable_sort(order, std::greater(),
                             [&](int64_t axis) { return std::pair(tensor.stride(axis), tensor.size(axis)); });
  }
  Type type{*element_of(tensor), pick(tensor.sizes().vec(), order)};
  const auto owner = std::make_shared<const c10::Storage>(tensor.storage());
  return {Tensor::view(std::move(type), tensor.const_data_ptr(), owner), std::move(order),
          tensor.storage_offset() == 0};
}

at::Tensor from_strided(aten::Strided strided) {
  const Type type = strided.memory.type();
  const caffe2::TypeMeta element = c10::scalarTypeToTypeMeta(scalar_type(type.element));
  Dims sizes(type.rank()), strides(type.rank());
  for (int64_t i = type.rank() - 1, stride = 1; i >= 0; --i) {
    sizes.at(strided.order.at(i)) = type.dims[i];
    strides[strided.order[i]] = stride;
    stride *= std::max<int64_t>(type.dims[i], 1);
  }
  // Unlike that of `from_blob`, this storage can be resized, as an operator's result can.
  void* data = strided.memory.data();
  c10::DataPtr memory(
      data, new Tensor(std::move(strided.memory)), [](void* owner) { delete static_cast<Tensor*>(owner); },
      c10::kCPU);
  c10::Storage storage(c10::Storage::use_byte_size_t(), static_cast<size_t>(type.bytes()), std::move(memory),
                       c10::GetCPUAllocator(), /*resizable=*/true);
  at::Tensor tensor = at::detail::make_tensor<c10::TensorImpl>(
      std::move(storage), c10::DispatchKeySet(c10::DispatchKey::CPU), element);
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(sizes, strides);
  if (strided.outline.empty()) return tensor;
  Dims distinct = sizes;
  for (size_t axis = 0; axis < sizes.size(); ++axis)
    distinct[axis] = strided.outline[axis] == 0 ? 1 : sizes[axis];
  at::Tensor spread = tensor.new_empty_strided(sizes, strided.outline);
  spread.as_strided(distinct, strided.outline).copy_(tensor.as_strided(distinct, strides));
  return spread;
}

std::optional<aten::Datum> to_datum(const IValue& value) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    // A tensor keeps its shape when its storage is freed, and a tangent is no part of its keys.
    if (!can_cross(tensor) || (!tensor.storage().data() && tensor.numel() != 0) ||
        tensor._fw_grad(0).defined())
      return std::nullopt;
    return aten::Datum{to_strided(tensor)};
  }
  if (value.isNone()) return aten::Datum{};
  if (value.isBool()) return aten::Datum{value.toBool()};
  if (value.isInt()) return aten::Datum{value.toInt()};
  if (value.isDouble()) return aten::Datum{value.toDouble()};
  if (value.isString()) return aten::Datum{value.toStringRef()};
  if (value.isDevice()) return aten::Datum{value.toDevice().str()};
  if (!value.isList() && !value.isTuple()) return std::nullopt;
  aten::Datum::List items;
  for (const IValue& item : items_of(value)) {
    std::optional<aten::Datum> datum = to_datum(item);
    if (!datum) return std::nullopt;
    items.push_back(std::move(*datum));
  }
  return aten::Datum{std::move(items)};
}

IValue from_datum(aten::Datum datum) {
  if (auto* tensor = std::get_if<aten::Strided>(&datum.value)) return from_strided(std::move(*tensor));
  if (const auto* flag = std::get_if<bool>(&datum.value)) return *flag;
  if (const auto* integer = std::get_if<int64_t>(&datum.value)) return *integer;
  if (const auto* real = std::get_if<double>(&datum.value)) return *real;
  ensure(datum.value.index() == 0, "a segment returns only tensors, numbers and None");
  return {};
}

Value to_value(const IValue& value, const std::function<bool(const at::Tensor&)>& must_copy) {
  if (value.isNone() || (value.isTensor() && !value.toTensor().defined())) return {};
  if (value.isTensor()) return to_tensor(value.toTensor(), must_copy(value.toTensor()));
  if (value.isBool()) return value.toBool();
  if (value.isInt()) return value.toInt();
  if (value.isDouble()) return value.toDouble();
  if (value.isString()) return value.toStringRef();
  if (value.isDevice()) return value.toDevice().str();
  if (value.isEnum()) return to_value(value.toEnumHolder()->value(), must_copy);
  std::vector<Value> items;
  for (const IValue& item : items_of(value)) items.push_back(to_value(item, must_copy));
  if (value.isTuple()) return Value::tuple(std::move(items));
  const ValueType type = value_type(host_type(*value.type()));
  if (type.kind() == ValueType::List) return Value::list(std::move(items), type.members()[0]);
  if (type.kind() != ValueType::Dict)
    fail(Code::Unimplemented, "a value of type ", value.type()->repr_str(), " cannot leave PyTorch");
  Value::Entries entries;
  for (size_t i = 0; i < items.size(); i += 2) entries.emplace_back(items[i], items[i + 1]);
  return Value::dict(std::move(entries), type.members()[0], type.members()[1]);
}

IValue from_value(const Value& value, const aten::Type& type) {
  const aten::Type& held = without_optional(type);
  switch (value.kind()) {
    case ValueType::None: return {};
    case ValueType::Bool: return value.as_bool();
    case ValueType::Int:
      return held.kind == TypeKind::Float ? IValue(value.as_float()) : IValue(value.as_int());
    case ValueType::Float: return value.as_float();
    case ValueType::String: return from_literal({value.as_string()}, held);
    case ValueType::Tensor: return from_strided({value.as_tensor(), sequence(0, value.tensor_type().rank())});
    default: break;
  }
  if (!is_container(held)) return from_value(value, type_of(value.type()));
  Stack items;
  for (size_t i = 0; i < value.size(); ++i) {
    if (value.kind() == ValueType::Dict) items.push_back(from_value(value.keys()[i], member(held, 0)));
    items.push_back(from_value(value.items()[i], member(held, items.size())));
  }
  return make_container(torch_type(held), std::move(items));
}

}  // namespace ferrule::bridge
