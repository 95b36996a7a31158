#include "engine/torch/host_types.h"

namespace ferrule::engine {

using TypeKind = aten::Type::Kind;

const aten::Type& member(const aten::Type& type, size_t position) {
  static const aten::Type any;
  return type.members.empty() ? any : type.members[position % type.members.size()];
}

ValueType value_type(const aten::Type& type) {
  switch (type.kind) {
    case TypeKind::None: return ValueType::None;
    case TypeKind::Bool: return ValueType::Bool;
    case TypeKind::Int: return ValueType::Int;
    case TypeKind::Float: return ValueType::Float;
    case TypeKind::String:
    case TypeKind::Device: return ValueType::String;
    case TypeKind::Tensor: return ValueType::Tensor;
    case TypeKind::Optional: return ValueType::optional(value_type(member(type, 0)));
    case TypeKind::List: return ValueType::list(value_type(member(type, 0)));
    case TypeKind::Dict: {
      const ValueType key = value_type(member(type, 0));
      if (key.kind() == ValueType::Tensor || key.kind() == ValueType::Any) break;
      return ValueType::dict(key, value_type(member(type, 1)));
    }
    case TypeKind::Tuple: {
      std::vector<ValueType> items;
      for (const aten::Type& item : type.members) items.push_back(value_type(item));
      return ValueType::tuple(std::move(items));
    }
    case TypeKind::Any:
    case TypeKind::Complex:
    case TypeKind::Number:
    case TypeKind::Object: break;
  }
  return ValueType::Any;
}

}  // namespace ferrule::engine
