#include "stablehlo/refine/target.h"

#include <algorithm>

#include "stablehlo/refine.h"

namespace ferrule::stablehlo {

void set_attributes(syntax::Op& op, TreeBuilder& make, Entries entries,
                    std::initializer_list<std::string_view> removed) {
  const auto added = std::ssize(entries);
  for (const syntax::Attribute* list : {op.properties, op.attributes}) {
    if (!list) continue;
    for (const syntax::Entry& entry : list->entries) {
      const bool replaced =
          std::ranges::count(entries.begin(), entries.begin() + added, entry.name, &syntax::Entry::name) > 0;
      if (!replaced && std::ranges::count(removed, entry.name) == 0) entries.push_back(entry);
    }
  }
  op.properties = nullptr;
  op.attributes = make.dictionary(std::move(entries));
}

bool is_foldable(const Type& type) {
  // The padding of an array of the highest rank.
  constexpr int64_t kMostElements = 2 * ir::kMaxRank;
  return (is_integer(type.element) || type.element == ElementType::Bool) && type.rank() <= 2 &&
         std::ranges::all_of(type.dims, [](int64_t dim) { return dim <= kMostElements; }) &&
         type.size() <= kMostElements;
}

syntax::Value RefinedProgram::add_value(const syntax::Type* type) {
  facts_.emplace_back();
  return program.add_value(type);
}

syntax::Value RefinedProgram::emit(syntax::Region& region, std::string_view name, TreeValues operands,
                                   const syntax::Type* type, Entries attributes) {
  const syntax::Value result = add_value(type);
  region.ops.push_back({name, std::move(operands), {result}, make.dictionary(std::move(attributes))});
  return result;
}

syntax::Value RefinedProgram::constant(syntax::Region& region, const Tensor& value) {
  const syntax::Attribute* attribute = make.tensor(value);
  const syntax::Value result = emit(region, "constant", {}, attribute->type, {{"value", attribute}});
  if (is_foldable(value.type())) facts_[result].value = value;
  return result;
}

syntax::Value PendingOp::operand(size_t position) const {
  require(position < op.operands.size(), "expected more operands than ", op.operands.size());
  return op.operands[position];
}

Dims PendingOp::need(syntax::Value value) const {
  const Facts& facts = target.facts(value);
  if (facts.awaits) {
    throw NeedsValue(*facts.awaits, cat("the shape of ", name(), location() ? " at " + *location() : "",
                                        " depends on its value"));
  }
  if (!facts.value) unsupported("a shape depends on data that the program computes, which is not supported");
  if (facts.entry) target.size_steps.read(*facts.entry);
  Dims integers(facts.value->type().size());
  for (size_t i = 0; i < integers.size(); ++i) integers[i] = facts.value->integer(i);
  return integers;
}

int64_t PendingOp::at(const Dims& list, int64_t position) const {
  require(position >= 0 && position < std::ssize(list), list, " has no item ", position);
  return list[position];
}

Dims PendingOp::pick(const Dims& list, const Dims& positions) const {
  Dims picked;
  for (int64_t position : positions) picked.push_back(at(list, position));
  return picked;
}

int64_t PendingOp::extent(__int128_t value) const {
  require(value >= 0 && value <= ir::kMaxExtent, "these shapes give a result an extent that is ",
          value < 0 ? "negative" : "too large");
  return static_cast<int64_t>(value);
}

}  // namespace ferrule::stablehlo
