#include "plan/strips.h"

#include "ir/builder.h"

namespace ferrule::plan {
namespace {

using namespace ir;

const Type kIndex{ElementType::I32, {}};

Value start_of(Builder& b, const Strips& strips, Value number) {
  const Value start = b.apply(Opcode::Multiply, {number, b.full_integer(kIndex, strips.width)});
  return b.apply(Opcode::Minimum, {start, b.full_integer(kIndex, strips.batch - strips.width)});
}

}  // namespace

Region Strips::numbered(const Region& region) const {
  Region outer;
  return Builder(outer).make_region(region.types(region.parameters()), [&](Builder& b, Values arguments) {
    arguments[0] = start_of(b, *this, arguments[0]);
    return b.inline_region(region, arguments);
  });
}

Region Strips::stores(const Region& owner, const Op& op) const {
  const Region& strip = op.regions[0];
  Region region;
  Builder b(region);
  const Value number = region.add_parameter(kIndex);
  Values pieces;
  Values results;
  for (Value piece : strip.results()) pieces.push_back(region.add_parameter(strip.type(piece)));
  for (Value result : op.results) results.push_back(region.add_parameter(owner.type(result)));
  const Value start = start_of(b, *this, number);
  const Value zero = b.full_integer(kIndex, 0);
  for (size_t i = 0; i < results.size(); ++i) {
    Values starts(b.type(results[i]).rank(), zero);
    starts[op.attributes[attr::axes][i]] = start;
    results[i] = b.dynamic_update_slice(results[i], pieces[i], starts);
  }
  region.set_results(std::move(results));
  return region;
}

}  // namespace ferrule::plan
