#include "stablehlo/import/source_op.h"

#include <algorithm>
#include <cstring>

#include "base/float_format.h"

namespace ferrule::stablehlo {
namespace {

using syntax::Attribute;
using TypeKind = syntax::Type::Kind;

bool is_integral(ElementType element) { return is_integer(element) || element == ElementType::Bool; }

bool is_scalar(const Attribute* value) {
  return value && value->kind == Attribute::Kind::Numbers && value->type->dims.empty();
}

/// An array whose items are numbers of one type, as a vector.
std::optional<Tensor> to_vector(const std::vector<syntax::Entry>& items) {
  const auto fits = [&](const syntax::Entry& item) {
    return is_scalar(item.value) && item.value->numbers.type() == items[0].value->numbers.type();
  };
  if (!std::ranges::all_of(items, fits)) return std::nullopt;
  const ElementType element = items.empty() ? ElementType::I64 : items[0].value->numbers.type().element;
  Tensor vector(Type{element, {std::ssize(items)}});
  const size_t width = byte_width(element);
  for (size_t i = 0; i < items.size(); ++i) {
    std::memcpy(vector.data() + i * width, items[i].value->numbers.data(), width);
  }
  return vector;
}

}  // namespace

std::string OpReader::describe() const {
  return location_ ? cat(op_.name, " at ", *location_) : std::string(op_.name);
}

int64_t OpReader::to_integer(const Attribute* value, std::string_view what) const {
  require(is_scalar(value) && is_integral(*value->type->element), "expected '", what, "' to be an integer");
  return value->numbers.integer(0);
}

std::string OpReader::to_text(const Attribute* value, std::string_view what) const {
  require(value && value->kind == Attribute::Kind::String, "expected '", what, "' to be a string or a name");
  budget_.spend_bytes(value->text.size());
  return std::string(value->text);
}

Dims OpReader::to_dims(const Attribute* value, std::string_view what) const {
  Dims dims;
  if (!value) return dims;
  if (value->kind == Attribute::Kind::Array) {
    budget_.spend(value->entries.size());
    for (const syntax::Entry& item : value->entries) dims.push_back(to_integer(item.value, what));
    return dims;
  }
  require(value->kind == Attribute::Kind::Numbers && is_integral(*value->type->element), "expected '", what,
          "' to be a list of integers");
  const int64_t count = product(value->type->dims);
  budget_.spend(count);
  const bool splat = value->numbers.type().rank() == 0;
  dims.resize(count);
  for (int64_t i = 0; i < count; ++i) dims[i] = value->numbers.integer(splat ? 0 : i);
  return dims;
}

int64_t OpReader::integer(std::string_view attribute) const { return to_integer(find(attribute), attribute); }

int64_t OpReader::integer_or(std::string_view attribute, int64_t otherwise) const {
  return find(attribute) ? integer(attribute) : otherwise;
}

bool OpReader::flag(std::string_view attribute) const {
  const Attribute* value = find(attribute);
  return value && (value->kind == Attribute::Kind::Unit || to_integer(value, attribute) != 0);
}

double OpReader::real(std::string_view attribute) const {
  const Attribute* value = find(attribute);
  require(is_scalar(value) && is_float(*value->type->element), "expected '", attribute, "' to be a float");
  return decode(*value->type->element, value->numbers.bits(0));
}

std::string OpReader::text(std::string_view attribute) const { return to_text(find(attribute), attribute); }

std::string OpReader::text_or(std::string_view attribute, std::string_view otherwise) const {
  return find(attribute) ? text(attribute) : std::string(otherwise);
}

Dims OpReader::dims(std::string_view attribute) const { return to_dims(find(attribute), attribute); }

Dims OpReader::dims_or(std::string_view attribute, size_t count, int64_t fill) const {
  Dims values = dims(attribute);
  if (values.empty()) values.assign(count, fill);
  return values;
}

std::span<const syntax::Entry> OpReader::array(std::string_view attribute) const {
  const Attribute* value = find(attribute);
  if (!value) return {};
  require(value->kind == Attribute::Kind::Array, "expected '", attribute, "' to be an array");
  budget_.spend(value->entries.size());
  return value->entries;
}

Attributes OpReader::dictionary(std::string_view attribute) const {
  const Attribute* value = find(attribute);
  if (!value) return {};
  require(value->kind == Attribute::Kind::Dictionary, "expected '", attribute, "' to be a dictionary");
  return std::get<Attributes>(*convert(*value, 0));
}

Tensor OpReader::expand(const Attribute& numbers) const {
  const Type type = *numbers.type->to_static();
  if (numbers.numbers.type() == type) return numbers.numbers;
  budget_.spend_bytes(type.bytes());
  Tensor all(type);
  const int64_t width = byte_width(type.element);
  for (int64_t at = 0, end = type.bytes(); at < end; at += width) {
    std::memcpy(all.data() + at, numbers.numbers.data(), width);
  }
  return all;
}

std::optional<Attributes::Value> OpReader::convert(const Attribute& value, int depth) const {
  const Nesting nesting(depth);
  budget_.spend(16 + value.entries.size());
  switch (value.kind) {
    case Attribute::Kind::Unit: return int64_t{1};
    case Attribute::Kind::Numbers: return expand(value);
    case Attribute::Kind::String: return to_text(&value, {});
    case Attribute::Kind::Type:
    case Attribute::Kind::Opaque: return std::nullopt;
    case Attribute::Kind::Array:
      if (std::optional<Tensor> vector = to_vector(value.entries)) return std::move(*vector);
      break;
    case Attribute::Kind::Dictionary: break;
  }
  // Any other array becomes a dictionary from decimal positions.
  std::vector<NamedAttribute> converted;
  for (size_t i = 0; i < value.entries.size(); ++i) {
    const auto [name, item] = value.entries[i];
    budget_.spend_bytes(name.size());
    if (std::optional<Attributes::Value> entry = convert(*item, depth)) {
      converted.push_back(NamedAttribute::untyped(
          value.kind == Attribute::Kind::Array ? cat(i) : std::string(name), std::move(*entry)));
    }
  }
  return to_attributes(std::move(converted));
}

void OpReader::flatten(const syntax::Type& type, std::vector<Type>& leaves, int depth) const {
  budget_.spend(2 + type.dims.size());
  if (type.is_aggregate()) {
    const Nesting nesting(depth);
    for (const syntax::Type* member : type.members) flatten(*member, leaves, depth);
    return;
  }
  std::optional<Type> leaf = type.to_static();
  require(type.kind != TypeKind::Function, "a value cannot be a function");
  if (!type.element) unsupported("a type that is ", type.description, " is not supported");
  if (!leaf) unsupported("dynamic shapes are not supported; refine the program to static shapes first");
  leaves.push_back(std::move(*leaf));
}

size_t OpReader::leaf_offset(const syntax::Type& type, std::span<const int64_t> path) const {
  size_t offset = 0;
  const syntax::Type* outer = &type;
  for (int64_t position : path) {
    require(outer->is_aggregate() && position >= 0 && position < std::ssize(outer->members),
            "expected a tuple with a member ", position);
    offset += outer->leaf_offsets[position];
    outer = outer->members[position];
  }
  return offset;
}

void SourceOp::require_operands(size_t count) const {
  require(operands.size() == count, "expected ", count, " operands, found ", operands.size());
}

ir::Value SourceOp::operand(size_t position) const {
  require(position < operands.size(), "expected at least ", position + 1, " operands, found ",
          operands.size());
  return operands[position];
}

const Type& SourceOp::result_type() const {
  require(result_types.size() == 1, "expected one result, found ", result_types.size());
  return result_types[0];
}

Dims SourceOp::constant_operand(size_t position) const {
  const ir::Region& region = builder.region();
  ir::Value value = operand(position);
  const syntax::Type type{TypeKind::Tensor, region.type(value).element, {}, region.type(value).dims};
  if (const ir::Op* splat = region.producer(value, ir::Opcode::Broadcast);
      splat && splat->operands.size() == 1 && region.type(splat->operands[0]).rank() == 0) {
    value = splat->operands[0];
  }
  const ir::Op* constant = region.producer(value, ir::Opcode::Constant);
  if (!constant) unsupported("operand ", position, " is supported only where it is a constant");
  require(region.type(value).element == type.element, "a broadcast changes the element type");
  const Attribute numbers{Attribute::Kind::Numbers, &type, constant->attributes[attr::value]};
  return to_dims(&numbers, cat("operand ", position));
}

ir::Values SourceOp::emit(ir::Opcode opcode, Attributes attributes) {
  return builder.append({opcode, std::move(operands), {}, std::move(attributes), std::move(regions)},
                        result_types);
}

Attributes to_attributes(std::vector<NamedAttribute> entries) {
  std::vector<NamedAttribute*> order;
  for (NamedAttribute& entry : entries) order.push_back(&entry);
  std::ranges::stable_sort(order, {}, &NamedAttribute::name);
  Attributes attributes;
  for (NamedAttribute* entry : order) attributes.set(std::move(*entry));
  return attributes;
}

ir::Value build_constant(const OpReader& op, ir::Builder& builder) {
  const Attribute* value = op.find("value");
  std::vector<Type> types;
  // Refuses a constant of an opaque type as unsupported.
  if (value && value->type) op.flatten(*value->type, types);
  op.require(value && value->kind == Attribute::Kind::Numbers, "expected 'value' to be a dense tensor");
  const ir::Value constant = builder.constant(value->numbers);
  return builder.broadcast(constant, std::move(types[0].dims));
}

}  // namespace ferrule::stablehlo
