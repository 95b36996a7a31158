#include <algorithm>

#include "aten/convert/array.h"
#include "base/float_format.h"

namespace ferrule::aten::converters {

void require(bool holds, const char* reason) {
  if (!holds) decline(reason);
}

const Array::Node& Array::node() const {
  require(node_ != nullptr, "expected a tensor, found None");
  return *node_;
}

int64_t Array::size(int64_t axis) const {
  if (axis < -rank() || axis >= rank()) decline(type(), " has no dimension ", axis);
  return dims()[axis < 0 ? axis + rank() : axis];
}

Array Array::with_strides(Dims strides, bool is_whole) const {
  if (strides == this->strides() && is_whole == this->is_whole()) return *this;
  return scope().wrap(value(), std::move(strides), is_whole);
}

ArrayScope::ArrayScope(Ledger& ledger) : ledger_(ledger) { builder_.set_location(ledger.current.location); }

ArrayScope::~ArrayScope() = default;

Array ArrayScope::wrap(Value value) { return wrap(value, strides_of(region_.type(value).dims), false); }

Array ArrayScope::wrap(Value value, Dims strides, bool is_whole) {
  ensure(std::ssize(strides) == region_.type(value).rank(), "an array has one stride for each axis");
  return Array(
      nodes_.emplace_back(Array::Node{this, value, region_.type(value), std::move(strides), is_whole}));
}

Array ArrayScope::parameter(const Type& type) { return wrap(region_.add_parameter(type)); }

Array ArrayScope::parameter_like(Array outer) {
  return wrap(region_.add_parameter(outer.type()), outer.strides(), outer.is_whole());
}

Arrays ArrayScope::append(ir::Op op, const Arrays& operands, std::vector<Type> result_types) {
  for (const Array operand : operands) op.operands.push_back(operand.value());
  Arrays results;
  for (const Value result : builder_.append(std::move(op), std::move(result_types)))
    results.push_back(wrap(result));
  return results;
}

ir::Region ArrayScope::finish(const Arrays& results) {
  Values values;
  for (const Array result : results) values.push_back(result.value());
  region_.set_results(std::move(values));
  return std::move(region_);
}

Array ArrayScope::full(ElementType element, const Dims& dims, double value) {
  for (const int64_t size : dims) require(size >= 0, "a size is negative");
  return wrap(builder_.full({element, dims}, value));
}

Array ArrayScope::integer(ElementType element, int64_t value) {
  return wrap(builder_.full_integer({element, {}}, value));
}

Array ArrayScope::iota(ElementType element, const Dims& dims, int64_t axis) {
  for (const int64_t size : dims) require(size >= 0, "a size is negative");
  return wrap(builder_.iota({element, dims}, axis));
}

Array ArrayScope::integers(const Dims& values) {
  if (values.empty()) return full(I64, {0}, 0);
  return wrap(builder_.constant(Tensor({I64, {std::ssize(values)}}, values.data())));
}

Array ArrayScope::reals(ElementType element, const std::vector<double>& values) {
  Tensor tensor(Type{element, {std::ssize(values)}});
  for (size_t i = 0; i < values.size(); ++i) tensor.set_bits(i, encode(element, values[i]));
  return wrap(builder_.constant(std::move(tensor)));
}

void ArrayScope::check(Array holds, std::string reason) {
  if (holds.count() == 0) return;
  ledger_.checks.push_back({ledger_.current.op, ledger_.current.location, std::move(reason)});
  merge_status(where(reduce(Opcode::And, holds, sequence(0, holds.rank())), 0,
                     integer(I32, std::ssize(ledger_.checks))));
}

void ArrayScope::merge_status(Array status) {
  status_ = status_ ? where(ne(status_, 0), status_, status) : status;
}

Arrays composite(std::string_view name, const Arrays& operands,
                 const std::function<Arrays(const Arrays&)>& decompose) {
  ArrayScope& scope = operands.at(0).scope();
  auto& functions = scope.ledger().functions;
  std::vector<Type> types;
  for (const Array operand : operands) types.push_back(operand.type());
  auto found = std::ranges::find_if(functions, [&](const auto& known) {
    const ir::Region& body = known.second.body;
    return known.first == name && body.types(body.parameters()) == types;
  });
  if (found == functions.end()) {
    ArrayScope inner(scope.ledger());
    Arrays parameters;
    for (const Type& type : types) parameters.push_back(inner.parameter(type));
    ir::Region body = inner.finish(decompose(parameters));
    found = functions.emplace(functions.end(), name,
                              ir::Function{cat("decomposition", functions.size()), std::move(body)});
  }
  const auto& [callee, body] = found->second;
  return scope.append({Opcode::Call, {}, {}, {{attr::callee, callee}, {attr::composite, std::string(name)}}},
                      operands, body.types(body.results()));
}

Arrays while_loop(ArrayScope& scope, const Arrays& carried, const Arrays& invariants,
                  const std::function<Array(ArrayScope&, const Arrays&)>& condition,
                  const std::function<Arrays(ArrayScope&, const Arrays&)>& body) {
  Arrays operands = carried;
  operands.insert(operands.end(), invariants.begin(), invariants.end());
  const auto parameters_in = [&](ArrayScope& inner) {
    Arrays parameters;
    for (const Array operand : operands) parameters.push_back(inner.parameter_like(operand));
    return parameters;
  };
  // The status is carried in front of the rest.
  std::vector<Type> types{{I32, {}}};
  ArrayScope step(scope.ledger());
  const Array unchanged = step.parameter(types[0]);
  Arrays next = body(step, parameters_in(step));
  require(next.size() == carried.size(), "the loop's body returns another number of values than it carries");
  for (size_t i = 0; i < next.size(); ++i) {
    if (next[i].type() != carried[i].type())
      decline("a carried value changes from ", carried[i].type(), " to ", next[i].type());
    types.push_back(next[i].type());
  }
  next.insert(next.begin(), step.status() ? step.status() : unchanged);

  ArrayScope test(scope.ledger());
  const Array status = test.parameter(types[0]);
  Array goes_on = condition(test, parameters_in(test));
  require(!test.status(), "the loop's condition may raise");
  if (step.status()) goes_on = goes_on & eq(status, 0);

  ir::Op loop{Opcode::While};
  loop.regions.push_back(test.finish({goes_on}));
  loop.regions.push_back(step.finish(next));
  operands.insert(operands.begin(), scope.integer(I32, 0));
  Arrays results = scope.append(std::move(loop), operands, std::move(types));
  if (step.status()) scope.merge_status(results[0]);
  for (size_t i = 1; i < results.size(); ++i) results[i] = results[i].with_strides(next[i].strides());
  results.erase(results.begin());
  return results;
}

}  // namespace ferrule::aten::converters
