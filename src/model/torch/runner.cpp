#include "model/torch/runner.h"

#include <algorithm>

#include "aten/names.h"
#include "base/error.h"
#include "formats/strided.h"
#include "model/host_types.h"
#include "model/segment_data.h"
#include "values/conform.h"

namespace ferrule::model {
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

Datum datum_of(const Value& value) {
  const ValueType::Kind kind = value.kind();
  if (kind == ValueType::Tensor) {
    const Type& type = value.tensor_type();
    return {aten::Strided{value.is_placeholder() ? without_data(type) : value.as_tensor(),
                          sequence(0, type.rank())}};
  }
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

Datum datum_of(const aten::Literal& literal) {
  return std::visit(
      []<typename T>(const T& value) -> Datum {
        if constexpr (std::is_same_v<T, std::complex<double>>) {
          fail(Code::Unimplemented, "a complex constant cannot leave a model, except in a tensor");
        } else if constexpr (std::is_same_v<T, aten::Literal::List>) {
          Datum::List items;
          for (const aten::Literal& item : value) items.push_back(datum_of(item));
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
  if (op.opcode == Opcode::Constant) return {datum_of(op.attributes.literal)};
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

class Runner final : public Interpreter {
 public:
  Runner(std::shared_ptr<const aten::Partitioned> partitioned, std::vector<aten::Strided> weights,
         std::shared_ptr<Segments> segments)
      : partitioned_(std::move(partitioned)), weights_(std::move(weights)), segments_(std::move(segments)) {
    for (int64_t i = 0; i < std::ssize(weights_); ++i) segments_->set_weight(i, weights_[i]);
    for (const aten::Method& method : partitioned_->program.methods) facts_.push_back(facts_of(method.body));
  }

  std::vector<Value> call(size_t method, std::span<const Value* const> arguments) override {
    const aten::Region& region = partitioned_->program.methods[method].body;
    const std::vector<Facts>& facts = facts_[method];
    Datum::List data(region.value_count());
    // Copying a tensor allocates, and a call of a small model is mostly allocation.
    const auto take = [&](aten::Value value) {
      return facts[value].uses == 1 ? std::move(data[value]) : Datum(data[value]);
    };
    for (size_t i = 0; i < arguments.size(); ++i) data[region.parameters()[i]] = datum_of(*arguments[i]);

    for (const aten::Op& op : region.ops()) {
      Datum::List operands;
      operands.reserve(op.operands.size());
      for (aten::Value operand : op.operands) operands.push_back(take(operand));
      Datum::List results = run(op, std::move(operands));
      for (size_t i = 0; i < op.results.size(); ++i) data[op.results[i]] = std::move(results[i]);
    }

    std::vector<Value> results;
    results.reserve(region.results().size());
    for (aten::Value result : region.results())
      results.push_back(
          value_of(take(result), region.type(result), facts[result].is_fresh ? shared : copied));
    return results;
  }

 private:
  struct Facts {
    int uses = 0;
    /// Whether all the tensors in the value are made by the call.
    bool is_fresh = false;
  };

  static std::vector<Facts> facts_of(const aten::Region& region) {
    std::vector<Facts> facts(region.value_count());
    for (const aten::Op& op : region.ops()) {
      bool is_fresh = op.opcode != Opcode::Weight;
      for (aten::Value operand : op.operands) {
        ++facts[operand].uses;
        is_fresh &= facts[operand].is_fresh;
      }
      for (aten::Value result : op.results) facts[result].is_fresh = is_fresh || op.opcode == Opcode::Segment;
    }
    for (aten::Value result : region.results()) ++facts[result].uses;
    return facts;
  }

  Datum::List run(const aten::Op& op, Datum::List operands) const {
    if (op.opcode == Opcode::Weight) return {Datum{weights_[op.attributes.index]}};
    if (op.opcode != Opcode::Segment) return run_glue(op, std::move(operands));
    std::optional<Datum::List> results = segments_->run(op.attributes.index, operands);
    ensure(results.has_value(), "a segment without a host runs or throws");
    return std::move(*results);
  }

  std::shared_ptr<const aten::Partitioned> partitioned_;
  std::vector<aten::Strided> weights_;
  std::shared_ptr<Segments> segments_;
  /// For each value of each method.
  std::vector<std::vector<Facts>> facts_;
};

/// What the importer knew, if that is everything.
std::optional<Datum> static_datum(const aten::Type& type) {
  if (type.kind != TypeKind::Tensor || !type.element || !type.dims ||
      contains(*type.dims, aten::kUnknownExtent))
    return std::nullopt;
  const Dims order = type.order.value_or(sequence(0, std::ssize(*type.dims)));
  return Datum{aten::Strided{without_data({*type.element, pick(*type.dims, order)}), order}};
}

}  // namespace

bool runs_alone(const aten::Program& partitioned) {
  return std::ranges::all_of(partitioned.methods, [](const aten::Method& method) {
    const aten::Region& body = method.body;
    const auto can_run = [](const aten::Op& op) {
      return is_glue(op) || op.opcode == Opcode::Weight || op.opcode == Opcode::Segment;
    };
    const auto can_return = [&](aten::Value value) {
      return body.producer(value, Opcode::Segment) || is_plain(body.type(value));
    };
    return std::ranges::all_of(body.ops(), can_run) && std::ranges::all_of(body.results(), can_return);
  });
}

std::shared_ptr<Interpreter> make_runner(std::shared_ptr<const aten::Partitioned> partitioned,
                                         std::vector<aten::Strided> weights,
                                         std::shared_ptr<Segments> segments) {
  return std::make_shared<Runner>(std::move(partitioned), std::move(weights), std::move(segments));
}

Specialised specialise(const aten::Region& method, std::span<const Value* const> arguments,
                       CompiledSegments& segments, Backend::Goal goal) {
  std::vector<std::optional<Datum>> data(method.value_count());
  const auto is_known = [&](aten::Value value) { return data[value].has_value(); };
  for (size_t i = 0; i < arguments.size(); ++i) data[method.parameters()[i]] = datum_of(*arguments[i]);

  Specialised specialised;
  for (const aten::Op& op : method.ops()) {
    for (aten::Value result : op.results) data[result] = static_datum(method.type(result));
    if ((!is_glue(op) && op.opcode != Opcode::Segment) || !std::ranges::all_of(op.operands, is_known))
      continue;
    Datum::List operands;
    for (aten::Value operand : op.operands) operands.push_back(*data[operand]);
    CompiledSegments::Specialisation step;
    if (is_glue(op)) {
      step.results = run_glue(op, std::move(operands));
    } else {
      step = segments.specialise(op.attributes.index, operands, goal == Backend::Goal::Compile);
    }
    specialised.stablehlo += step.stablehlo;
    for (size_t i = 0; i < op.results.size(); ++i) {
      if (!step.has_unknown_numbers || std::holds_alternative<aten::Strided>(step.results[i].value))
        data[op.results[i]] = std::move(step.results[i]);
    }
  }
  if (std::ranges::all_of(method.results(), is_known)) {
    for (aten::Value result : method.results())
      specialised.results.push_back(value_of(*data[result], method.type(result), placeholder));
  }
  return specialised;
}

}  // namespace ferrule::model
