#include "aten/policy/view_writer.h"

#include <algorithm>

#include "aten/query.h"

namespace ferrule::aten {
namespace {

/// How new contents of a view become new contents of the tensor that it views.
enum class Inverse : uint8_t { Unknown, Scatter, Narrow, Itself, Permute, MoveBack, Reshape };

Inverse inverse_of(const Op& op) {
  using enum Inverse;
  // Not `detach`: a write through it leaves the tensor the gradient that it had.
  constexpr std::pair<std::string_view, Inverse> kViews[] = {{"aten::alias", Itself},
                                                             {"aten::diagonal", Scatter},
                                                             {"aten::mT", Itself},
                                                             {"aten::numpy_T", Itself},
                                                             {"aten::permute", Permute},
                                                             {"aten::narrow", Narrow},
                                                             {"aten::select.int", Scatter},
                                                             {"aten::slice.Tensor", Scatter},
                                                             {"aten::swapaxes", Itself},
                                                             {"aten::swapdims", Itself},
                                                             {"aten::t", Itself},
                                                             {"aten::transpose.int", Itself},
                                                             {"aten::unflatten.int", Reshape},
                                                             {"aten::unsqueeze", Reshape},
                                                             {"aten::view", Reshape},
                                                             {"aten::view_as", Reshape}};
  const std::string_view stem = without_overload(op.attributes.name);
  if (stem == "aten::squeeze") return Reshape;
  if (stem == "aten::moveaxis" || stem == "aten::movedim")
    return op.operands.size() == 3 ? MoveBack : Unknown;
  const auto* found =
      std::ranges::find(kViews, op.attributes.name, &std::pair<std::string_view, Inverse>::first);
  if (found == std::end(kViews) || (found->second == Narrow && op.operands.size() != 4)) return Unknown;
  return found->second;
}

/// The order of axes that undoes a `permute`, if that is a valid constant.
std::optional<Literal> undoing_order(const Region& region, const Op& permute) {
  const Op* given =
      permute.operands.size() == 2 ? region.producer(permute.operands[1], Opcode::Constant) : nullptr;
  const auto* axes = given ? std::get_if<Literal::List>(&given->attributes.literal.value) : nullptr;
  if (!axes) return std::nullopt;
  const int64_t rank = std::ssize(*axes);
  Literal::List order(rank);
  for (int64_t i = 0; i < rank; ++i) {
    const int64_t* axis = std::get_if<int64_t>(&(*axes)[i].value);
    if (!axis || *axis < -rank || *axis >= rank) return std::nullopt;
    order[(*axis + rank) % rank] = {i};
  }
  return std::ranges::count(order, Literal{}) == 0 ? std::optional(Literal{order}) : std::nullopt;
}

}  // namespace

bool can_put_back(const Region& region, const Op& call) {
  if (call.attributes.argument_names.empty() || call.results.size() != 1) return false;
  const Inverse inverse = inverse_of(call);
  return inverse == Inverse::Permute ? undoing_order(region, call).has_value() : inverse != Inverse::Unknown;
}

Op ViewWriter::taking(const Op& cut, const Values& items, size_t index) {
  const std::vector<std::string>& names = cut.attributes.argument_names;
  const auto named = std::ranges::find(names, "dim");
  const Value axis = named == names.end() ? constant({int64_t{0}}) : cut.operands[named - names.begin()];
  Op view;
  if (without_overload(cut.attributes.name) == "aten::unbind") {
    view = make_call("aten::select.int", {"self", "dim", "index"},
                     {cut.operands[0], axis, constant({static_cast<int64_t>(index)})});
  } else {
    Values& bounds = bounds_[items[0]];
    if (bounds.empty()) bounds.push_back(constant({int64_t{0}}));
    while (bounds.size() < index + 2)
      bounds.push_back(integer_call("aten::add.int", bounds.back(), size(items[bounds.size() - 1], axis)));
    view = make_call("aten::slice.Tensor", {"self", "dim", "start", "end"},
                     {cut.operands[0], axis, bounds[index], bounds[index + 1]});
  }
  view.attributes.aliasing = Aliasing{.sources = {{0}}};
  return view;
}

Value ViewWriter::put_back(Op view, Value contents) {
  const Value base = view.operands[0];
  const Inverse inverse = inverse_of(view);
  if (inverse == Inverse::Reshape) {
    // The copy keeps the order in which the base lies in memory.
    const Value reshaped = call("aten::reshape_as", {"self", "other"}, {contents, base}, base);
    return call("aten::copy_", {"self", "src"}, {clone(base), reshaped}, base);
  }
  if (inverse == Inverse::Scatter || inverse == Inverse::Narrow) {
    if (inverse == Inverse::Narrow) view = as_slice(view);
    std::vector<std::string>& names = view.attributes.argument_names;
    names.insert(names.begin() + 1, "src");
    view.operands.insert(view.operands.begin() + 1, contents);
    return call(cat(without_overload(view.attributes.name), "_scatter"), std::move(names),
                std::move(view.operands), base);
  }
  if (inverse == Inverse::Permute)
    view.operands[1] = constant(undoing_order(target_, view).value(), target_.type(view.operands[1]));
  if (inverse == Inverse::MoveBack) std::swap(view.operands[1], view.operands[2]);
  view.operands[0] = contents;
  return target_.append(std::move(view), {target_.type(base)}).result();
}

Value ViewWriter::clone(Value tensor) { return call("aten::clone", {"self"}, {tensor}, tensor); }

Op ViewWriter::make_call(std::string name, std::vector<std::string> names, Values operands) const {
  return {.opcode = Opcode::Call,
          .operands = std::move(operands),
          .attributes = {std::move(name), std::move(names), Aliasing{}, cause_->attributes.modules},
          .location = cause_->location};
}

Value ViewWriter::call(std::string name, std::vector<std::string> names, Values operands, Value like) {
  Type type = target_.type(like);
  type.order.reset();
  return target_.append(make_call(std::move(name), std::move(names), std::move(operands)), {std::move(type)})
      .result();
}

Value ViewWriter::integer_call(std::string name, Value a, Value b) {
  return target_.append(make_call(std::move(name), {"a", "b"}, {a, b}), {{Type::Kind::Int}}).result();
}

Value ViewWriter::constant(Literal literal, Type type) {
  Op op{.opcode = Opcode::Constant,
        .attributes = {.literal = std::move(literal)},
        .location = cause_->location};
  return target_.append(std::move(op), {std::move(type)}).result();
}

Value ViewWriter::size(Value tensor, Value axis) {
  return target_.append(make_call("aten::size.int", {"self", "dim"}, {tensor, axis}), {{Type::Kind::Int}})
      .result();
}

Op ViewWriter::as_slice(const Op& narrow) {
  const Value base = narrow.operands[0];
  const Value axis = narrow.operands[1];
  // From a negative start, the length could lead to an end of zero.
  const Value extent = integer_call("prim::max.int", size(base, axis), constant({int64_t{1}}));
  const Value start = integer_call("aten::remainder.int", narrow.operands[2], extent);
  return make_call("aten::slice.Tensor", {"self", "dim", "start", "end"},
                   {base, axis, start, integer_call("aten::add.int", start, narrow.operands[3])});
}

}  // namespace ferrule::aten
