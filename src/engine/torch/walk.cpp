#include "engine/torch/walk.h"

#include <algorithm>

#include "aten/names.h"
#include "base/error.h"
#include "engine/segment_data.h"
#include "engine/torch/host_types.h"
#include "formats/strided.h"
#include "values/conform.h"

namespace ferrule::engine {
namespace {

using aten::Datum;
using aten::Opcode;
using TypeKind = aten::Type::Kind;

// Here a tuple, a list and a dict are all lists of data, a dict's keys and items alternating. The program's
// static types tell them apart.

bool is_plain(const aten::Type& type) {
  return type.kind != TypeKind::Any && type.kind != TypeKind::Object && type.kind != TypeKind::Complex &&
         std::ranges::all_of(type.members, is_plain);
}

Datum literal_datum(const aten::Literal& literal) {
  return std::visit(
      []<typename T>(const T& value) -> Datum {
        if constexpr (std::is_same_v<T, std::complex<double>>) {
          fail(Code::Unimplemented, "a complex constant cannot leave a model, except in a tensor");
        } else if constexpr (std::is_same_v<T, aten::Literal::List>) {
          Datum::List items;
          for (const aten::Literal& item : value) items.push_back(literal_datum(item));
          return {std::move(items)};
        } else {
          return {value};
        }
      },
      literal.value);
}

using TensorMaker = Value (*)(aten::Strided&);

Value value_of(Datum datum, const aten::Type& type, TensorMaker make_tensor);

Value container_of(Datum::List& list, const aten::Type& type, TensorMaker make_tensor) {
  if (type.kind == TypeKind::Optional && !type.members.empty())
    return container_of(list, type.members[0], make_tensor);
  std::vector<Value> items;
  for (size_t i = 0; i < list.size(); ++i)
    items.push_back(value_of(std::move(list[i]), member(type, i), make_tensor));
  if (type.kind != TypeKind::List && type.kind != TypeKind::Dict) return Value::tuple(std::move(items));
  const ValueType first = value_type(member(type, 0));
  if (type.kind == TypeKind::List) return Value::list(std::move(items), first);
  Value::Entries entries;
  for (size_t i = 0; i + 1 < items.size(); i += 2) {
    // As in Python, a repeated key keeps its first place and its last item.
    const auto earlier = std::ranges::find(entries, items[i], &Value::Entries::value_type::first);
    (earlier == entries.end() ? entries.emplace_back(items[i], Value()) : *earlier).second = items[i + 1];
  }
  return Value::dict(std::move(entries), first, value_type(member(type, 1)));
}

Value value_of(Datum datum, const aten::Type& type, TensorMaker make_tensor) {
  return std::visit(
      [&]<typename T>(T& value) -> Value {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, aten::Strided>) {
          return make_tensor(value);
        } else if constexpr (std::is_same_v<T, Datum::List>) {
          return container_of(value, type, make_tensor);
        } else {
          return value;
        }
      },
      datum.value);
}

Value shared(aten::Strided& tensor) {
  return std::ranges::is_sorted(tensor.order) ? std::move(tensor.memory)
                                              : formats::row_major(tensor.memory, tensor.order);
}

Value copied(aten::Strided& tensor) {
  const Tensor dense = formats::row_major(tensor.memory, tensor.order);
  return dense.data() == tensor.memory.data() ? Tensor(dense.type(), dense.data()) : dense;
}

Value placeholder(aten::Strided& tensor) {
  Type type = tensor.memory.type();
  for (size_t i = 0; i < tensor.order.size(); ++i) type.dims[tensor.order[i]] = tensor.memory.type().dims[i];
  return Value::placeholder(std::move(type));
}

/// Whether the op only names or regroups values.
bool is_glue(const aten::Op& op) {
  return op.opcode == Opcode::Constant || op.opcode == Opcode::MakeList || op.opcode == Opcode::MakeTuple ||
         op.opcode == Opcode::MakeDict || op.opcode == Opcode::Unpack;
}

Datum::List run_glue(const aten::Op& op, Datum::List operands) {
  if (op.opcode == Opcode::Constant) return {literal_datum(op.attributes.literal)};
  if (op.opcode != Opcode::Unpack) {
    Datum::List container(1);
    container[0].value = std::move(operands);
    return container;
  }
  auto* items = std::get_if<Datum::List>(&operands[0].value);
  if (!items || items->size() != op.results.size())
    fail(Code::InvalidArgument, aten::describe(op), ": expected ", op.results.size(), " items, got ",
         items ? items->size() : 0);
  return std::move(*items);
}

/// What the importer knew, if that is everything.
std::optional<Datum> static_datum(const aten::Type& type) {
  if (type.kind != TypeKind::Tensor || !type.element || !type.dims ||
      contains(*type.dims, aten::kUnknownExtent))
    return std::nullopt;
  const Dims order = type.order.value_or(sequence(0, std::ssize(*type.dims)));
  return Datum{aten::Strided{without_data({*type.element, pick(*type.dims, order)}), order}};
}

}  // namespace

Datum datum_of(const Value& value) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::Tensor)
    return {aten::Strided{tensor_of(value), sequence(0, value.tensor_type().rank())}};
  if (kind == ValueType::None) return {};
  if (kind == ValueType::Bool) return {value.as_bool()};
  if (kind == ValueType::Int) return {value.as_int()};
  if (kind == ValueType::Float) return {value.as_float()};
  if (kind == ValueType::String) return {value.as_string()};
  Datum::List items;
  for (size_t i = 0; i < value.size(); ++i) {
    if (kind == ValueType::Dict) items.push_back(datum_of(value.keys()[i]));
    items.push_back(datum_of(value.items()[i]));
  }
  return {std::move(items)};
}

bool runs_alone(const aten::Op& op) {
  return is_glue(op) || op.opcode == Opcode::Weight || op.opcode == Opcode::Segment;
}

bool runs_alone(const aten::Program& partitioned) {
  return std::ranges::all_of(partitioned.methods, [](const aten::Method& method) {
    const aten::Region& body = method.body;
    const auto can_run = [](const aten::Op& op) { return runs_alone(op); };
    const auto can_return = [&](aten::Value value) {
      return body.producer(value, Opcode::Segment) || is_plain(body.type(value));
    };
    return std::ranges::all_of(body.ops(), can_run) && std::ranges::all_of(body.results(), can_return);
  });
}

MethodWalk::MethodWalk(const aten::Region& method, CompiledSegments& segments)
    : method_(method), segments_(segments), facts_(method.value_count()) {
  for (const aten::Op& op : method.ops()) {
    bool is_fresh = op.opcode != Opcode::Weight;
    for (aten::Value operand : op.operands) {
      ++facts_[operand].uses;
      is_fresh &= facts_[operand].is_fresh;
    }
    for (aten::Value result : op.results) facts_[result].is_fresh = is_fresh || op.opcode == Opcode::Segment;
  }
  for (aten::Value result : method.results()) ++facts_[result].uses;
}

SpecialisedMethod MethodWalk::walk(ArgumentLeaves arguments, Goal goal, bool* has_written) const {
  SpecialisedMethod walked;
  std::vector<std::optional<Datum>> data(method_.value_count());
  const auto is_known = [&](aten::Value value) { return data[value].has_value(); };
  // Copying a tensor allocates, and a call of a small model is mostly allocation.
  const auto take = [&](aten::Value value) {
    return facts_[value].uses == 1 ? std::move(*data[value]) : Datum(*data[value]);
  };
  for (size_t i = 0; i < arguments.size(); ++i) data[method_.parameters()[i]] = datum_of(*arguments[i]);

  for (const aten::Op& op : method_.ops()) {
    if (op.opcode == Opcode::Weight) {
      if (const auto weight = segments_.own_weight(op.attributes.index)) data[op.result()] = {*weight};
      continue;
    }
    if ((!is_glue(op) && op.opcode != Opcode::Segment) || !std::ranges::all_of(op.operands, is_known)) {
      for (aten::Value result : op.results) data[result] = static_datum(method_.type(result));
      continue;
    }
    Datum::List values;
    values.reserve(op.operands.size());
    for (aten::Value operand : op.operands) values.push_back(take(operand));
    Specialisation step;
    if (is_glue(op)) {
      values = run_glue(op, std::move(values));
    } else if (goal == Goal::Run) {
      values = segments_.run(op.attributes.index, values, has_written);
    } else {
      step = segments_.specialise(op.attributes.index, values, goal == Goal::Compile);
      values = results_without_data(step);
      walked.stablehlo += step.stablehlo;
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (step.results.empty() || step.results[i].kind != aten::Conversion::Result::Kind::Scalar)
        data[op.results[i]] = std::move(values[i]);
    }
  }

  if (!std::ranges::all_of(method_.results(), is_known)) return walked;
  walked.results.reserve(method_.results().size());
  for (aten::Value result : method_.results()) {
    const TensorMaker maker = goal != Goal::Run ? placeholder : facts_[result].is_fresh ? shared : copied;
    walked.results.push_back(value_of(take(result), method_.type(result), maker));
  }
  return walked;
}

}  // namespace ferrule::engine
