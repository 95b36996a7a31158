#include "engine/panels.h"

#include <algorithm>
#include <set>

#include "ir/builder.h"

namespace ferrule::engine {
namespace {

/// By the position of a parameter.
using PanelLayouts = std::map<size_t, PanelLayout>;

using namespace ir;

/// Below this, a second copy costs nothing.
constexpr int64_t kLeastBytes = 32 << 10;
/// With so many panels, the zeros in the last do not matter.
constexpr int64_t kManyPanels = 8;

/// A parameter, with its axes in some order.
struct Origin {
  size_t parameter = 0;
  Dims axes;
};

std::vector<std::optional<Origin>> find_origins(const Region& main) {
  std::vector<std::optional<Origin>> origins(main.value_count());
  for (size_t i = 0; const Value parameter : main.parameters())
    origins[parameter] = {i++, sequence(0, main.type(parameter).rank())};
  for (const Op& op : main.ops()) {
    if (op.opcode != Opcode::Transpose || !origins[op.operands[0]]) continue;
    const Origin& source = *origins[op.operands[0]];
    origins[op.result()] = {source.parameter, pick(source.axes, op.attributes[attr::permutation])};
  }
  return origins;
}

bool are_ones(const Dims& numbers) { return std::ranges::count(numbers, 1) == std::ssize(numbers); }

/// As in a PanelLayout, for an op whose second operand is `right`. Empty where it would not read panels.
Dims panel_axes(const Region& main, const Op& op, const Origin& right) {
  if (op.opcode == Opcode::Dot) {
    const Dims& summed = op.attributes[attr::rhs_contracting];
    const bool is_plain =
        right.axes.size() == 2 && op.attributes[attr::rhs_batch].empty() && summed.size() == 1;
    return is_plain ? pick(right.axes, {summed[0], 1 - summed[0]}) : Dims();
  }
  if (op.opcode != Opcode::Convolution) return {};
  const Dims& layout = op.attributes[attr::kernel_layout];
  const Dims spatial(layout.begin() + 2, layout.end());
  const Dims& dims = main.type(op.operands[1]).dims;
  const bool may_be_winograds =
      spatial.size() > 1 && dims[spatial.back()] == 3 && are_ones(op.attributes[attr::window_strides]);
  if (may_be_winograds || spatial.size() > 3 || !are_ones(op.attributes[attr::lhs_dilation]) ||
      !are_ones({op.attributes[attr::feature_group_count], op.attributes[attr::batch_group_count]}))
    return {};
  return pick(right.axes, join(spatial, {layout[1], layout[0]}));
}

/// Joins the last two axes, and drops what fills the last panel.
Value joined(Builder& builder, Value panels, int64_t columns) {
  Dims dims = builder.type(panels).dims;
  dims.end()[-2] *= dims.back();
  dims.pop_back();
  return builder.slice_axis(builder.reshape(panels, dims), std::ssize(dims) - 1, 0, columns);
}

PanelLayouts wished_panels(const Module& module, int64_t width) {
  const Region& main = module.main();
  const std::vector<std::optional<Origin>> origins = find_origins(main);
  PanelLayouts wishes;
  std::set<size_t> unsuited;
  for (const Op& op : main.ops()) {
    for (size_t i = 0; i < op.operands.size(); ++i) {
      const std::optional<Origin>& origin = origins[op.operands[i]];
      if (!origin || op.opcode == Opcode::Transpose || (op.opcode == Opcode::Gather && i == 0)) continue;
      const Dims axes = i == 1 ? panel_axes(main, op, *origin) : Dims();
      if (axes.empty() || wishes.try_emplace(origin->parameter, axes, width).first->second.axes != axes)
        unsuited.insert(origin->parameter);
    }
  }
  std::erase_if(wishes, [&](const auto& wish) {
    const Type& type = main.type(main.parameters()[wish.first]);
    const int64_t columns = type.dims[wish.second.axes.back()];
    return unsuited.contains(wish.first) || std::ranges::count(module.stable_parameters, wish.first) == 0 ||
           type.element != ElementType::F32 || type.bytes() < kLeastBytes ||
           (columns % width != 0 && (type.rank() > 2 || columns < kManyPanels * width));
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
  // Other uses, and convolutions, get a view of the panels.
  for (const auto& [position, layout] : layouts) {
    const Value parameter = source.parameters()[position];
    const Dims dims = pick(source.type(parameter).dims, layout.axes);
    const Value matrix = joined(builder, builder.transpose(renamed[parameter], {1, 0, 2}), dims.back());
    Dims back(dims.size());
    for (size_t i = 0; i < back.size(); ++i) back[layout.axes[i]] = static_cast<int64_t>(i);
    renamed[parameter] = builder.transpose(builder.reshape(matrix, dims), back);
  }
  for (Op op : source.ops()) {
    const std::optional<Origin> right = op.opcode == Opcode::Dot ? origins[op.operands[1]] : std::nullopt;
    const auto found = right ? layouts.find(right->parameter) : layouts.end();
    const bool takes_panels = found != layouts.end() && panel_axes(source, op, *right) == found->second.axes;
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

}  // namespace

void take_stored_weights(ir::Module& module, const std::map<size_t, size_t>& weights, WeightStore& store,
                         int64_t width) {
  const PanelLayouts wishes = wished_panels(module, width);
  PanelLayouts layouts;
  for (const auto [position, index] : weights) {
    const auto wish = wishes.find(position);
    if (const auto layout =
            store.settle(index, wish == wishes.end() ? std::nullopt : std::optional(wish->second)))
      layouts[position] = *layout;
  }
  if (!layouts.empty()) use_panels(module, layouts);
}

}  // namespace ferrule::engine
