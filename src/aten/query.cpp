#include "aten/query.h"

#include <algorithm>
#include <set>

namespace ferrule::aten {
namespace {

void collect_weights(const Region& region, std::set<int64_t>& weights) {
  for (const Op& op : region.ops()) {
    if (op.opcode == Opcode::Weight) weights.insert(op.attributes.index);
    for (const Region& nested : op.regions) collect_weights(nested, weights);
  }
}

}  // namespace

std::string_view without_overload(std::string_view name) {
  const size_t separator = name.find("::");
  return separator == std::string_view::npos ? name : name.substr(0, name.find('.', separator));
}

std::string functional_name(std::string_view name) {
  constexpr std::string_view kAugmented[] = {"aten::__iand__", "aten::__ilshift__", "aten::__ior__",
                                             "aten::__irshift__", "aten::__ixor__"};
  const std::string_view base = without_overload(name);
  if (std::ranges::count(kAugmented, base) > 0) return std::string(name).erase(name.find("__i") + 2, 1);
  if (!base.starts_with("aten::") || !base.ends_with('_') || base.ends_with("__")) return "";
  return std::string(name).erase(base.size() - 1, 1);
}

const Literal* constant_argument(const Region& region, const Op& op, std::string_view name) {
  const std::vector<std::string>& names = op.attributes.argument_names;
  const auto found = std::ranges::find(names, name);
  const Op* maker =
      found == names.end() ? nullptr : region.producer(op.operands[found - names.begin()], Opcode::Constant);
  return maker ? &maker->attributes.literal : nullptr;
}

Dims weights_of(const Region& region) {
  std::set<int64_t> weights;
  collect_weights(region, weights);
  return {weights.begin(), weights.end()};
}

}  // namespace ferrule::aten
