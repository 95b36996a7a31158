#include <algorithm>
#include <map>

#include "aten/policy/rewrites.h"
#include "aten/query.h"

namespace ferrule::aten {
namespace {

class WeightPasser {
 public:
  WeightPasser(const Program& program, const std::function<bool(int64_t)>& is_chosen)
      : program_(program), is_chosen_(is_chosen) {}

  /// The weights in `passed` become the region's last parameters.
  Region rewrite(const Region& source, const Dims& passed) const {
    Region target;
    Values copies(source.value_count());
    const auto copies_of = [&](Values values) {
      for (Value& value : values) value = copies[value];
      return values;
    };
    for (Value parameter : source.parameters())
      copies[parameter] = target.add_parameter(source.type(parameter));
    std::map<int64_t, Value> parameters;
    for (int64_t index : passed) parameters[index] = target.add_parameter(program_.weights[index].type);

    for (const Op& op : source.ops()) {
      if (op.opcode == Opcode::Weight && parameters.contains(op.attributes.index)) {
        copies[op.result()] = parameters[op.attributes.index];
        continue;
      }
      Op added{op.opcode, copies_of(op.operands), {}, op.attributes, {}, op.location};
      // The regions of every op take its last operands as their last parameters.
      const Dims inner = op.opcode == Opcode::Segment || !passed.empty() ? chosen_within(op) : Dims();
      for (int64_t index : inner)
        added.operands.push_back(parameters.contains(index) ? parameters[index] : add_weight(target, index));
      for (const Region& nested : op.regions) added.regions.push_back(rewrite(nested, inner));
      if (op.opcode == Opcode::Segment) added.attributes.literal = {std::ssize(inner)};
      const Values& results = target.append(std::move(added), source.types(op.results)).results;
      for (size_t i = 0; i < results.size(); ++i) copies[op.results[i]] = results[i];
    }
    target.set_results(copies_of(source.results()));
    return target;
  }

 private:
  Dims chosen_within(const Op& op) const {
    Dims chosen;
    for (const Region& nested : op.regions) chosen = join(std::move(chosen), weights_of(nested));
    std::ranges::sort(chosen);
    chosen.erase(std::ranges::unique(chosen).begin(), chosen.end());
    std::erase_if(chosen, std::not_fn(is_chosen_));
    return chosen;
  }

  Value add_weight(Region& region, int64_t index) const {
    return region
        .append({.opcode = Opcode::Weight, .attributes = {.index = index}}, {program_.weights[index].type})
        .result();
  }

  const Program& program_;
  const std::function<bool(int64_t)>& is_chosen_;
};

}  // namespace

void pass_weights(Program& program, const std::function<bool(int64_t)>& is_chosen) {
  for (Method& method : program.methods)
    method.body = WeightPasser(program, is_chosen).rewrite(method.body, {});
}

}  // namespace ferrule::aten
