#include "passes/batch/stacks.h"

#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes::batch {
namespace {

using namespace ir;

const Type kIndex{ElementType::I32, {}};

Values row_starts(Builder& b, Value trip, int64_t rank) {
  return join({trip}, Values(rank, b.full_integer(kIndex, 0)));
}

/// Gives a loop a counter of its trips and further carried values in front, and further invariants behind.
/// `body` takes all operands, and returns the carried values but the counter, as this does.
Values extend_loop(Builder& b, const Op& loop, const Values& carried, const Values& invariants,
                   const Builder::Body& body) {
  const Values added = join({b.full_integer(kIndex, 0)}, carried);
  Op longer{Opcode::While, join(join(added, loop.operands), invariants), {}, {}, {}, loop.location};
  Types types = b.region().types(longer.operands);
  longer.regions.push_back(b.make_region(types, [&](Builder& inside, const Values& all) {
    return inside.inline_region(loop.regions[0], subrange(all, added.size(), loop.operands.size()));
  }));
  longer.regions.push_back(b.make_region(types, [&](Builder& inside, const Values& all) {
    const Values next = body(inside, all);
    return join({inside.apply(Opcode::Add, {all[0], inside.full_integer(kIndex, 1)})}, next);
  }));
  types.resize(added.size() + loop.regions[1].results().size());
  return subrange(b.append(std::move(longer), types), 1, types.size() - 1);
}

}  // namespace

Values append_stacking(Builder& b, const Op& loop, int64_t trips, const Values& values) {
  const Region& body = loop.regions[1];
  Values empty;
  for (const Type& type : body.types(values))
    empty.push_back(b.full(type.with_dims(join({trips}, type.dims)), 0));
  return extend_loop(b, loop, empty, {}, [&](Builder& inside, const Values& all) {
    Values next = copy_ops(body, inside, subrange(all, 1 + values.size(), loop.operands.size()),
                           Values(body.value_count(), -1), join(values, body.results()));
    for (size_t i = 0; i < values.size(); ++i) {
      const Dims& dims = body.type(values[i]).dims;
      const Value row = inside.reshape(next[i], join({1}, dims));
      next[i] = inside.dynamic_update_slice(all[1 + i], row, row_starts(inside, all[0], std::ssize(dims)));
    }
    return next;
  });
}

Values append_reading(Builder& b, const Op& loop, const Values& values, const Values& stacks) {
  const Region& body = loop.regions[1];
  return extend_loop(b, loop, {}, stacks, [&](Builder& inside, const Values& all) {
    Values renamed(body.value_count(), -1);
    for (size_t i = 0; i < values.size(); ++i) {
      const Dims& dims = body.type(values[i]).dims;
      const Values starts = row_starts(inside, all[0], std::ssize(dims));
      renamed[values[i]] = inside.reshape(
          inside.dynamic_slice(all[1 + loop.operands.size() + i], starts, join({1}, dims)), dims);
    }
    return copy_ops(body, inside, subrange(all, 1, loop.operands.size()), std::move(renamed), body.results());
  });
}

}  // namespace ferrule::passes::batch
