#include "engine/panels.h"

#include <algorithm>
#include <set>

#include "ir/builder.h"

namespace ferrule::engine {
namespace {

using namespace ir;

/// Below this, a second copy costs nothing.
constexpr int64_t kLeastBytes = 32 << 10;
/// With so many panels, the zeros in the last do not matter.
constexpr int64_t kManyPanels = 8;

/// A matrix that is a parameter, or its transpose.
struct Origin {
  size_t parameter = 0;
  bool is_transposed = false;
};

std::vector<std::optional<Origin>> find_origins(const Region& main) {
  std::vector<std::optional<Origin>> origins(main.value_count());
  for (size_t i = 0; i < main.parameters().size(); ++i) {
    if (main.type(main.parameters()[i]).rank() == 2) origins[main.parameters()[i]] = {i};
  }
  for (const Op& op : main.ops()) {
    if (op.opcode != Opcode::Transpose || !origins[op.operands[0]]) continue;
    Origin& origin = origins[op.result()].emplace(*origins[op.operands[0]]);
    origin.is_transposed ^= op.attributes[attr::permutation][0] == 1;
  }
  return origins;
}

/// The axis of the parameter that gives the columns, if the op is a product with it on the right.
std::optional<int64_t> column_axis(const Op& op, const std::optional<Origin>& right) {
  if (!right || op.opcode != Opcode::Dot || !op.attributes[attr::rhs_batch].empty() ||
      op.attributes[attr::rhs_contracting].size() != 1)
    return std::nullopt;
  return (op.attributes[attr::rhs_contracting][0] == 0) != right->is_transposed;
}

/// Joins the last two axes, and drops what fills the last panel.
Value joined(Builder& builder, Value panels, int64_t columns) {
  Dims dims = builder.type(panels).dims;
  dims.end()[-2] *= dims.back();
  dims.pop_back();
  return builder.slice_axis(builder.reshape(panels, dims), std::ssize(dims) - 1, 0, columns);
}

}  // namespace

PanelLayouts wished_panels(const Module& module, int64_t width) {
  const Region& main = module.main();
  const std::vector<std::optional<Origin>> origins = find_origins(main);
  PanelLayouts wishes;
  std::set<size_t> unsuited;
  for (const Op& op : main.ops()) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Origin>& origin = origins[op.operands[i]];
      if (!origin || op.opcode == Opcode::Transpose || (op.opcode == Opcode::Gather && i == 0)) continue;
      const std::optional<int64_t> axis = i == 1 ? column_axis(op, origin) : std::nullopt;
      if (!axis || wishes.try_emplace(origin->parameter, *axis, width).first->second.column_axis != axis)
        unsuited.insert(origin->parameter);
    }
  }
  std::erase_if(wishes, [&](const auto& wish) {
    const Type& type = main.type(main.parameters()[wish.first]);
    const int64_t columns = type.dims[wish.second.column_axis];
    return unsuited.contains(wish.first) || std::ranges::count(module.stable_parameters, wish.first) == 0 ||
           type.element != ElementType::F32 || type.bytes() < kLeastBytes ||
           (columns % width != 0 && columns < kManyPanels * width);
  });
  return wishes;
}

void use_panels(Module& module, const PanelLayouts& layouts) {
  const Region source = std::move(module.functions[0].body);
  const std::vector<std::optional<Origin>> origins = find_origins(source);
  Region main;
  Builder builder(main);
  Values renamed(source.value_count());
  for (size_t i = 0; const Value parameter : source.parameters()) {
    const auto found = layouts.find(i++);
    const Type& type = source.type(parameter);
    renamed[parameter] = main.add_parameter(found == layouts.end() ? type : found->second.stored(type));
  }
  // Other uses read the panels through index arithmetic.
  for (const auto& [position, layout] : layouts) {
    const Value parameter = source.parameters()[position];
    const Value matrix = joined(builder, builder.transpose(renamed[parameter], {1, 0, 2}),
                                source.type(parameter).dims[layout.column_axis]);
    renamed[parameter] = builder.transpose(matrix, {1 - layout.column_axis, layout.column_axis});
  }
  for (Op op : source.ops()) {
    const std::optional<Origin> right = op.opcode == Opcode::Dot ? origins[op.operands[1]] : std::nullopt;
    const auto found = right ? layouts.find(right->parameter) : layouts.end();
    const bool takes_panels = found != layouts.end() && column_axis(op, right) == found->second.column_axis;
    const Values results = op.results;
    std::vector<Type> types = source.types(results);
    for (Value& operand : op.operands) operand = renamed[operand];
    if (takes_panels) {
      op.operands[1] = main.parameters()[right->parameter];
      op.attributes.set(attr::rhs_contracting, {1});
      types[0].dims.back() = main.type(op.operands[1]).dims[0];
      types[0].dims.push_back(found->second.width);
    }
    Values made = builder.append(std::move(op), std::move(types));
    if (takes_panels) made = {joined(builder, made[0], source.type(results[0]).dims.back())};
    for (size_t i = 0; i < results.size(); ++i) renamed[results[i]] = made[i];
  }
  Values results = source.results();
  for (Value& result : results) result = renamed[result];
  main.set_results(std::move(results));
  module.functions[0].body = std::move(main);
  std::erase_if(module.stable_parameters, [&](int parameter) { return layouts.contains(parameter); });
}

}  // namespace ferrule::engine
