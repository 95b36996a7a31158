// The gradient of a linear model, or a step of an iterative least-squares solver, is transpose(x) * f(x * w).
// Both products wait for memory. In strips of rows, the second finds in the cache what the first has read,
// and gives a partial sum.
#include <algorithm>
#include <set>

#include "passes/batch/chain_products.h"
#include "passes/batch/rebatch.h"
#include "passes/query.h"
#include "passes/rewrite.h"

namespace ferrule::passes {
namespace {

using namespace ir;
using namespace batch;

/// With more right-hand sides, arithmetic is the limit.
constexpr int64_t kMostColumns = 16;
/// A strip has so many rows for each of them, which keeps its partial sum small beside it.
constexpr int64_t kLeastRows = 16;
/// The ops of a chain lie within this distance, which keeps the search linear.
constexpr int kReach = 256;

/// Which operand of a product is a large matrix whose rows it sums, or -1.
int summed_matrix(const Region& region, const Op& op, const Caches& caches) {
  for (int side = 0; side < 2 && op.opcode == Opcode::Dot && op.attributes[attr::lhs_batch].empty(); ++side) {
    const Type& matrix = region.type(op.operands[side]);
    const ElementType element = region.type(op.result()).element;
    if (matrix.rank() == 2 && matrix.bytes() >= caches.shared && matrix.dims[0] <= INT32_MAX &&
        op.attributes[side == 0 ? attr::lhs_contracting : attr::rhs_contracting] == Dims{0} &&
        region.type(op.result()).size() <= kMostColumns * matrix.dims[1] && is_float(element) &&
        bit_width(element) >= 32)
      return side;
  }
  return -1;
}

struct Chain {
  /// By position: the two products, the ops between them, and the broadcasts that those read.
  std::set<int> computed;
  /// Other ops before the last that need their results.
  std::set<int> delayed;
  /// The values that others need, of which the last is the sum.
  Values outputs;
  Batch batch;
};

class SumChainer {
 public:
  SumChainer(const Region& source, const Caches& caches)
      : caches_(caches),
        source_(source),
        ops_(source.ops()),
        classes_(source),
        uses_(count_uses(source)),
        next_(source) {}

  Region run() && {
    int done = 0;
    for (int last = 0; last < ops_.size(); ++last) {
      const std::optional<Chain> chain = find_chain(std::max(done, last - kReach), last);
      if (!chain) continue;
      for (; done <= last; ++done) {
        if (!chain->delayed.contains(done) && (!chain->computed.contains(done) || is_spread(done)))
          next_.append(ops_[done]);
      }
      append_strips(*chain);
      for (const int delayed : chain->delayed) next_.append(ops_[delayed]);
    }
    for (; done < ops_.size(); ++done) next_.append(ops_[done]);
    return std::move(next_).finish();
  }

 private:
  /// Whether the op is a broadcast of a scalar, which costs nothing to repeat.
  bool is_spread(int position) const {
    return ops_[position].opcode == Opcode::Broadcast && source_.type(ops_[position].operands[0]).rank() == 0;
  }

  bool can_split(int position, int axis_class) const {
    const Opcode opcode = ops_[position].opcode;
    const bool is_plain = is_elementwise(opcode) || opcode == Opcode::Dot || opcode == Opcode::Reduce ||
                          opcode == Opcode::Broadcast || opcode == Opcode::Reshape ||
                          opcode == Opcode::Transpose;
    return is_plain && classes_.axis_in(axis_class, source_, ops_[position].result()) >= 0 &&
           classes_.coupling(axis_class, position) == Coupling::None;
  }

  std::optional<Chain> find_chain(int first, int last) const {
    const int side = summed_matrix(source_, ops_[last], caches_);
    if (side < 0) return std::nullopt;
    const Value matrix = ops_[last].operands[side];
    const Type& type = source_.type(matrix);
    const int axis_class = classes_.class_of(source_, matrix, 0);
    const int64_t width = caches_.level2 / 2 / (type.bytes() / type.dims[0]) / kLanes * kLanes;
    if (width * type.dims[1] < kLeastRows * source_.type(ops_[last].result()).size() ||
        classes_.coupling(axis_class, last) != Coupling::Reduces)
      return std::nullopt;

    Chain chain{.computed = {last}, .batch = {axis_class, type.dims[0], width}};
    for (int position = first; position < last; ++position) {
      const Op& op = ops_[position];
      if ((op.opcode == Opcode::Dot && std::ranges::count(op.operands, matrix) == 1) ||
          std::ranges::any_of(
              op.operands, [&](Value operand) { return chain.delayed.contains(source_.position(operand)); }))
        chain.delayed.insert(position);
      if (!chain.delayed.empty() && has_effects(op)) return std::nullopt;
    }
    std::vector<int> inner_uses(source_.value_count());
    for (auto position = chain.computed.end(); position != chain.computed.begin();) {
      --position;
      if (*position != last && !can_split(*position, axis_class)) return std::nullopt;
      for (const Value operand : ops_[*position].operands) {
        ++inner_uses[operand];
        const int maker = source_.position(operand);
        if (chain.delayed.erase(maker) > 0 ||
            (maker >= 0 && is_spread(maker) && can_split(maker, axis_class)))
          chain.computed.insert(maker);
      }
    }
    if (!chain.computed.contains(source_.position(ops_[last].operands[1 - side])) ||
        is_spread(source_.position(ops_[last].operands[1 - side])))
      return std::nullopt;
    for (const int position : chain.computed) {
      for (const Value result : ops_[position].results) {
        if (position == last || (inner_uses[result] < uses_[result] && !is_spread(position)))
          chain.outputs.push_back(result);
      }
    }
    return chain;
  }

  /// The outputs for some rows. `import` gives what stands for a value from outside the chain.
  Values build(const Chain& chain, Builder& b, Value start, int64_t rows,
               const std::function<Value(Value)>& import) const {
    const Batch batch{chain.batch.axis_class, chain.batch.size, rows};
    Rebatcher rebatcher(classes_, batch, source_, b, start);
    std::set<Value> known;
    for (const int position : chain.computed) {
      for (const Value operand : ops_[position].operands) {
        if (known.insert(operand).second) rebatcher.import(operand, import(operand));
      }
      rebatcher.rebuild(ops_[position]);
      known.insert(ops_[position].results.begin(), ops_[position].results.end());
    }
    Values outputs;
    for (const Value output : chain.outputs) outputs.push_back(rebatcher.get(output, false));
    return outputs;
  }

  /// Strips may not overlap, so they are counted in whole strips, and the rows that are left over come after
  /// them.
  void append_strips(const Chain& chain) {
    const auto [axis_class, size, width, short_row] = chain.batch;
    const int64_t count = size / width;
    const Type index{ElementType::I32, {}};
    Op strips{Opcode::Strips, {}, {}, {}, {Region()}, ops_[*chain.computed.rbegin()].location};
    Builder inside(strips.regions[0]);
    const Value number = inside.region().add_parameter(index);
    Values pieces =
        build(chain, inside, inside.apply(Opcode::Multiply, {number, inside.full_integer(index, width)}),
              width, [&](Value value) {
                strips.operands.push_back(next_[value]);
                return inside.region().add_parameter(source_.type(value));
              });
    Dims axes;
    Types types;
    for (size_t i = 0; i < pieces.size(); ++i) {
      axes.push_back(std::max<int64_t>(classes_.axis_in(axis_class, source_, chain.outputs[i]), 0));
      Type type = inside.type(pieces[i]);
      type.dims.insert(type.dims.begin() + axes[i], 1);
      pieces[i] = inside.reshape(pieces[i], type.dims);
      type.dims[axes[i]] = count;
      types.push_back(type);
    }
    strips.regions[0].set_results(pieces);
    strips.attributes.set(attr::axes, axes);
    Builder& b = next_.builder();
    const Values stacks = b.append(std::move(strips), types);
    const Values rest = size % width == 0 ? Values{}
                                          : build(chain, b, b.full_integer(index, count * width),
                                                  size % width, [&](Value value) { return next_[value]; });
    for (size_t i = 0; i < stacks.size(); ++i) {
      Type type = source_.type(chain.outputs[i]);
      Value& whole = next_[chain.outputs[i]];
      if (i + 1 < stacks.size()) {
        type.dims[axes[i]] = count * width;
        whole = b.reshape(stacks[i], type.dims);
        if (!rest.empty()) whole = b.concatenate({whole, rest[i]}, axes[i]);
      } else {
        whole = b.reduce(Opcode::Add, stacks[i], b.full(type.with_dims({}), 0), {0});
        if (!rest.empty()) whole = b.apply(Opcode::Add, {whole, rest[i]});
      }
    }
  }

  const Caches& caches_;
  const Region& source_;
  const std::vector<Op>& ops_;
  const AxisClasses classes_;
  const std::vector<int> uses_;
  Successor next_;
};

bool has_summed_matrix(const Region& region, const Caches& caches) {
  return std::ranges::any_of(region.ops(),
                             [&](const Op& op) { return summed_matrix(region, op, caches) >= 0; });
}

}  // namespace

bool may_have_chained_sums(const Region& region, const Caches& caches) {
  return has_summed_matrix(region, caches) || any_op(region, [&](const Op& op) {
           return std::ranges::any_of(op.regions,
                                      [&](const Region& inner) { return has_summed_matrix(inner, caches); });
         });
}

Region chain_sums(Region region, const Caches& caches) {
  region = rewrite_bodies(std::move(region), [&](Opcode owner, Region body) {
    return owner == Opcode::Strips ? std::move(body) : chain_sums(std::move(body), caches);
  });
  return has_summed_matrix(region, caches) ? SumChainer(region, caches).run() : std::move(region);
}

}  // namespace ferrule::passes
