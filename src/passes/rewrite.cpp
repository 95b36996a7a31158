#include "passes/rewrite.h"

namespace ferrule::passes {

using namespace ir;

Region rewrite(Region region, const Rule& rule) {
  Region result;
  Builder builder(result);
  const Values parameters = add_parameters(result, region.types(region.parameters()));
  result.set_results(replay(std::move(region), builder, parameters, [&](Op op, Types types) {
    for (Region& inner : op.regions) inner = rewrite(std::move(inner), rule);
    if (Replacement replacement = rule(builder, op, types)) return std::move(*replacement);
    return builder.append(std::move(op), std::move(types));
  }));
  return result;
}

Values replay(Region source, Builder& builder, const Values& arguments,
              const std::function<Values(Op op, Types result_types)>& emit) {
  Values renamed(source.value_count(), -1);
  for (size_t i = 0; i < arguments.size(); ++i) renamed[source.parameters()[i]] = arguments[i];
  for (Op& op : source.take_ops()) {
    for (Value& operand : op.operands) operand = renamed[operand];
    const Values old_results = std::move(op.results);
    if (op.location) builder.set_location(op.location);
    const Values results = emit(std::move(op), source.types(old_results));
    ensure(results.size() == old_results.size(), "a replacement has as many results as the op");
    for (size_t i = 0; i < results.size(); ++i) {
      ensure(builder.region().type(results[i]) == source.type(old_results[i]),
             "a replacement has the types of the op");
      renamed[old_results[i]] = results[i];
    }
  }
  Values results = source.results();
  for (Value& result : results) result = renamed[result];
  return results;
}

Region rewrite_bodies(Region region, const std::function<Region(Opcode, Region)>& pass) {
  Region result;
  Builder b(result);
  const Values parameters = add_parameters(result, region.types(region.parameters()));
  result.set_results(replay(std::move(region), b, parameters, [&](Op op, Types types) {
    if (class_of(op.opcode) == OpClass::Control) {
      for (Region& inner : op.regions) inner = pass(op.opcode, std::move(inner));
    }
    return b.append(std::move(op), std::move(types));
  }));
  return result;
}

Values copy_ops(const Region& source, Builder& builder, const Values& arguments, Values renamed,
                Values wanted, size_t count) {
  const auto define = [&](const Values& values, const Values& copies) {
    for (size_t i = 0; i < values.size(); ++i) {
      if (renamed[values[i]] < 0) renamed[values[i]] = copies[i];
    }
  };
  define(source.parameters(), arguments);
  for (size_t position = 0; position < std::min(count, source.ops().size()); ++position) {
    const Op& op = source.ops()[position];
    Op copy = op;
    for (Value& operand : copy.operands) operand = renamed[operand];
    define(op.results, builder.append(std::move(copy), source.types(op.results)));
  }
  for (Value& value : wanted) value = renamed[value];
  return wanted;
}

Successor::Successor(const Region& source)
    : source_(source), builder_(region_), renamed_(source.value_count(), -1) {
  for (Value parameter : source.parameters())
    renamed_[parameter] = region_.add_parameter(source.type(parameter));
}

void Successor::append(Op op) {
  const Values old = op.results;
  for (Value& operand : op.operands) operand = renamed_[operand];
  const Values results = builder_.append(std::move(op), source_.types(old));
  for (size_t i = 0; i < old.size(); ++i) renamed_[old[i]] = results[i];
}

Region Successor::finish() && {
  Values results = source_.results();
  for (Value& result : results) result = renamed_[result];
  region_.set_results(std::move(results));
  return std::move(region_);
}

Values add_parameters(Region& region, const Types& types) {
  Values parameters;
  for (const Type& type : types) parameters.push_back(region.add_parameter(type));
  return parameters;
}

}  // namespace ferrule::passes
