// Ops that take sizes as operands, in their forms that take them as attributes.
#include <algorithm>

#include "stablehlo/refine/target.h"

namespace ferrule::stablehlo {
namespace {

using Names = std::initializer_list<std::string_view>;
using Given = std::optional<Shapes>;

/// Turns the last operands into attributes with these names.
void to_attributes(PendingOp& step, Names names) {
  const size_t first = step.op.operands.size() - names.size();
  Entries entries;
  for (std::string_view name : names) {
    entries.push_back({name, step.target.make.integers(step.need_operand(first + entries.size()))});
  }
  step.op.operands.resize(first);
  set_attributes(step.op, step.target.make, std::move(entries));
}

/// Removes the last operand, which gives the shape of the last result.
Dims take_shape(PendingOp& step) {
  step.require(!step.declared.empty(), "expected a result");
  const syntax::Value shape = step.operand(step.op.operands.size() - 1);
  const std::optional<Type> declared = step.declared.back()->to_static();
  step.op.operands.pop_back();
  return declared && !step.target.facts(shape).value ? declared->dims : step.need(shape);
}

const syntax::Attribute* take_integer(PendingOp& step) {
  const int64_t value = step.at(step.need_operand(step.op.operands.size() - 1), 0);
  step.op.operands.pop_back();
  return step.target.make.integer(value);
}

/// Gives a custom call the name and the attributes of an ordinary op.
void become(PendingOp& step, std::string_view name, Entries attributes) {
  step.op.name = name;
  step.op.properties = nullptr;
  step.op.attributes = step.target.make.dictionary(std::move(attributes));
}

Given with_shape(PendingOp& step) {
  step.op.name.remove_prefix(std::string_view("dynamic_").size());
  return Shapes{take_shape(step)};
}

Given dynamic_pad(PendingOp& step) {
  to_attributes(step, {"edge_padding_low", "edge_padding_high", "interior_padding"});
  step.op.name = "pad";
  return std::nullopt;
}

Given dynamic_gather(PendingOp& step) {
  to_attributes(step, {"slice_sizes"});
  step.op.name = "gather";
  return std::nullopt;
}

Given dynamic_conv(PendingOp& step) {
  to_attributes(step, {"padding"});
  step.op.name = "convolution";
  // Early versions of JAX wrote two strides for one axis, and the dynamic form does not check their number.
  Dims strides = step.dims("window_strides");
  strides.resize(step.dims("input_spatial_dimensions").size(), 1);
  set_attributes(step.op, step.target.make, {{"window_strides", step.target.make.integers(strides)}});
  return std::nullopt;
}

/// The sizes of a slice that becomes a `dynamic_slice`. Either its start is known only at run time, or it
/// reaches outside its operand: early versions of JAX rely on its being moved inside.
std::optional<Dims> sizes_of_moving_slice(const PendingOp& step) {
  const auto is_one = [](int64_t stride) { return stride == 1; };
  if (!std::ranges::all_of(step.need_operand(3), is_one)) return std::nullopt;
  const syntax::Value start = step.operand(1);
  const Facts& limit = step.target.facts(step.operand(2));
  if (!step.target.facts(start).value || !limit.value) {
    if (limit.terms && limit.terms->first == start) return step.need(limit.terms->second);
    if (limit.terms && limit.terms->second == start) return step.need(limit.terms->first);
    if (step.declared.size() == 1 && step.declared[0]->to_static()) return step.declared[0]->dims;
  }
  const Dims starts = step.need(start);
  Dims sizes = step.need_operand(2);
  bool is_inside = true;
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    is_inside &= step.at(starts, axis) >= 0 && sizes[axis] <= step.at(step.shape(0), axis);
    sizes[axis] = step.extent(__int128_t{sizes[axis]} - step.at(starts, axis));
  }
  return is_inside ? std::nullopt : std::optional(sizes);
}

Given real_dynamic_slice(PendingOp& step) {
  const std::optional<Dims> sizes = sizes_of_moving_slice(step);
  if (!sizes) {
    to_attributes(step, {"start_indices", "limit_indices", "strides"});
    step.op.name = "slice";
    return std::nullopt;
  }
  const syntax::Value starts = step.operand(1);
  const std::optional<Type> type = step.target.type(starts).to_static();
  step.require(type && type->dims == Dims{std::ssize(*sizes)}, "expected a start for each axis");
  TreeBuilder& make = step.target.make;
  step.op.operands.resize(1);
  for (int64_t axis = 0; axis < std::ssize(*sizes); ++axis) {
    const syntax::Value start =
        step.target.emit(step.region, "slice", {starts}, make.type(type->with_dims({1})),
                         {{"start_indices", make.integers({axis})},
                          {"limit_indices", make.integers({axis + 1})},
                          {"strides", make.integers({1})}});
    step.op.operands.push_back(
        step.target.emit(step.region, "reshape", {start}, make.type(type->with_dims({}))));
  }
  become(step, "dynamic_slice", {{"slice_sizes", make.integers(*sizes)}});
  return std::nullopt;
}

Given set_dimension_size(PendingOp& step) {
  const Dims& dims = step.shape(0);
  const int64_t axis = step.integer("dimension");
  step.at(dims, axis);
  Dims limits = dims;
  limits[axis] = step.at(step.need_operand(1), 0);
  TreeBuilder& make = step.target.make;
  step.op.operands.resize(1);
  become(step, "slice",
         {{"start_indices", make.integers(Dims(dims.size()))},
          {"limit_indices", make.integers(limits)},
          {"strides", make.integers(Dims(dims.size(), 1))}});
  return std::nullopt;
}

/// Removes the operands of a custom call that give the shapes of its results, and their layouts.
Given take_result_shapes(PendingOp& step) {
  if (!step.find("indices_of_shape_operands")) return std::nullopt;
  const Dims positions = step.dims("indices_of_shape_operands");
  Shapes shapes;
  for (int64_t position : positions) shapes.push_back(step.need_operand(position));
  const std::span<const syntax::Entry> layouts = step.array("operand_layouts");
  TreeValues operands;
  std::vector<const syntax::Attribute*> kept_layouts;
  for (int64_t position : other_axes(std::ssize(step.op.operands), positions)) {
    operands.push_back(step.op.operands[position]);
    if (position < std::ssize(layouts)) kept_layouts.push_back(layouts[position].value);
  }
  step.op.operands = std::move(operands);
  set_attributes(step.op, step.target.make, {{"operand_layouts", step.target.make.array(kept_layouts)}},
                 {"indices_of_shape_operands"});
  return shapes;
}

void approximate_top_k(PendingOp& step) {
  const syntax::Attribute* config = step.find("mhlo.backend_config");
  step.require(config != nullptr, "expected 'mhlo.backend_config'");
  Entries entries = config->entries;
  entries.push_back({"top_k", take_integer(step)});
  TreeBuilder& make = step.target.make;
  set_attributes(step.op, make,
                 {{"call_target_name", make.text("ApproxTopK")},
                  {"mhlo.backend_config", make.dictionary(std::move(entries))}});
}

Given custom_call(PendingOp& step) {
  Given shapes = take_result_shapes(step);
  const std::string target = step.text("call_target_name");
  if (target == "stablehlo.dynamic_top_k") {
    become(step, "chlo.top_k", {{"k", take_integer(step)}});
  } else if (target == "stablehlo.dynamic_approx_top_k") {
    approximate_top_k(step);
  } else if (target == "stablehlo.dynamic_rng_bit_generator") {
    const Dims dims = take_shape(step);
    shapes = Shapes{step.shape(0), dims};
    become(step, "rng_bit_generator", {{"rng_algorithm", step.target.make.text(step.text("rng_algorithm"))}});
  } else if (target == "stablehlo.dynamic_reduce_window") {
    step.require(step.array("called_computations").size() == 1, "expected one called computation");
    become(step, "reduce_window", {{"called_computations", step.find("called_computations")}});
    to_attributes(step,
                  {"window_dimensions", "window_strides", "base_dilations", "window_dilations", "padding"});
  } else if (!shapes && (target == "mhlo.erf" || target == "mhlo.tan" ||
                         target == "annotate_device_placement" || target == "LayoutConstraint")) {
    shapes = Shapes{step.shape(0)};
  }
  return shapes;
}

constexpr std::pair<std::string_view, Given (*)(PendingOp&)> kRules[] = {
    {"custom_call", custom_call},
    {"dynamic_broadcast_in_dim", with_shape},
    {"dynamic_conv", dynamic_conv},
    {"dynamic_gather", dynamic_gather},
    {"dynamic_iota", with_shape},
    {"dynamic_pad", dynamic_pad},
    {"dynamic_reshape", with_shape},
    {"real_dynamic_slice", real_dynamic_slice},
    {"set_dimension_size", set_dimension_size},
};

}  // namespace

std::optional<Shapes> make_static(PendingOp& step) {
  for (const auto& [name, rule] : kRules) {
    if (name == step.name()) return rule(step);
  }
  return std::nullopt;
}

}  // namespace ferrule::stablehlo
