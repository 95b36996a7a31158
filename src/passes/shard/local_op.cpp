#include "passes/shard/local_op.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "passes/combiners.h"
#include "passes/indexing.h"
#include "passes/query.h"

namespace ferrule::passes::shard {
namespace {

using namespace ir;

/// The attributes and operands of an op, adapted to the shares.
class LocalOp {
 public:
  LocalOp(Builder& b, Resharder& resharder, const Region& source, const Op& op, Values operands,
          const Factoring& factoring, const Splits& splits)
      : b_(b),
        resharder_(resharder),
        source_(source),
        whole_(op),
        op_(op),
        factoring_(factoring),
        splits_(splits) {
    op_.operands = std::move(operands);
    for (size_t factor = 0; factor < splits.size(); ++factor) {
      if (factoring.factors[factor].role == Factor::Reduced) terms_ = terms_ * splits[factor];
    }
    for (size_t i = 0; i < op.results.size(); ++i) {
      const Share& share = results_.emplace_back(-1, sharding_of(factoring, op.operands.size() + i, splits));
      types_.push_back(share.sharding.local(source.type(op.results[i])));
    }
  }

  std::vector<Share> build() && {
    switch (op_.opcode) {
      case Opcode::Convolution: convolution(); break;
      case Opcode::Gather: gather(); break;
      case Opcode::Reduce: reduce(); break;
      case Opcode::Scatter: scatter(); break;
      default: append();
    }
    return std::move(results_);
  }

 private:
  void append(Opcode reduction = Opcode::Add) {
    const Values values = b_.append(op_, types_);
    for (size_t i = 0; i < values.size(); ++i) {
      results_[i].value = values[i];
      if (terms_.is_whole()) continue;
      results_[i].sharding.unreduced = terms_;
      results_[i].sharding.reduction = reduction;
    }
  }

  void convolution() {
    for (const Key<int64_t> name : {attr::batch_group_count, attr::feature_group_count}) {
      if (const int64_t groups = op_.attributes[name]; groups > 1)
        op_.attributes.set(name, groups / splits_[0].count());
    }
    append();
  }

  void reduce() {
    if (terms_.is_whole()) return append();
    if (const std::optional<Opcode> reduction = simple_reduction(op_.regions[0])) {
      op_.operands[1] = resharder_.count_once(op_.operands[1], *reduction, terms_);
      return append(*reduction);
    }
    // The terms of any other reduction are laid side by side, and reduced again.
    const Values terms = b_.append(op_, types_);
    Values inputs;
    Values inits;
    for (size_t i = 0; i < terms.size(); ++i) {
      Sharding all = results_[i].sharding;
      all.dims.insert(all.dims.begin(), Split());
      Share own{b_.reshape(terms[i], join({1}, types_[i].dims)), all};
      own.sharding.dims[0] = terms_;
      inputs.push_back(resharder_.reshard(std::move(own), all));
      inits.push_back(b_.convert(op_.operands[terms.size() + i], types_[i].element));
    }
    const Values totals = b_.reduce(inputs, inits, {0}, op_.regions[0]);
    for (size_t i = 0; i < totals.size(); ++i) results_[i].value = totals[i];
  }

  /// Makes the indices count from the start of the device's share. Returns, for each index vector, whether it
  /// falls in the share; nothing where no addressed axis is split.
  std::optional<Value> localise_indices(const Indexing& indexing, bool clamps) {
    Value& indices = op_.operands[op_.results.size()];
    const Sharding sharding = sharding_of(factoring_, 0, splits_);
    const auto is_split = [&](int64_t axis) {
      return !sharding.dims[axis].is_whole() && indexing.window[axis] < indexing.operand_dims[axis];
    };
    if (std::ranges::none_of(indexing.indexed_axes, is_split)) return std::nullopt;

    Dims dims = b_.type(indices).dims;
    if (indexing.vector_axis == std::ssize(dims)) dims.push_back(1);
    Value wide = b_.reshape(indices, dims);
    if (const Type type = b_.type(wide); type.element == ElementType::U64) {
      wide = b_.apply(Opcode::Minimum, {wide, b_.full_integer(type, std::numeric_limits<int64_t>::max())});
    }
    wide = b_.convert(wide, ElementType::I64);
    const auto constant = [&](int64_t value) { return b_.full_integer({ElementType::I64, {}}, value); };
    Values components;
    std::optional<Value> is_inside;
    for (const int64_t axis : indexing.indexed_axes) {
      Value& index =
          components.emplace_back(b_.slice_axis(wide, indexing.vector_axis, std::ssize(components), 1));
      if (!is_split(axis)) continue;
      const int64_t whole = indexing.operand_dims[axis];
      const int64_t size = whole / sharding.dims[axis].count();
      // A scatter drops what lies outside, and so must find it outside every share.
      index =
          b_.apply(Opcode::Clamp, {constant(clamps ? 0 : -1), index, constant(clamps ? whole - 1 : whole)});
      index = b_.apply(Opcode::Subtract,
                       {index, b_.convert(resharder_.offset(sharding.dims[axis], size), ElementType::I64)});
      const Value fits = b_.apply(
          Opcode::And, {b_.compare("GE", index, constant(0)), b_.compare("LT", index, constant(size))});
      is_inside = is_inside ? b_.apply(Opcode::And, {*is_inside, fits}) : fits;
    }
    indices = b_.concatenate(components, indexing.vector_axis);
    dims.erase(dims.begin() + indexing.vector_axis);
    return b_.reshape(is_inside.value(), dims);
  }

  void gather() {
    const Indexing indexing(source_, whole_, source_.type(whole_.result()));
    Dims sizes = op_.attributes[attr::slice_sizes];
    const Dims share = b_.type(op_.operands[0]).dims;
    for (size_t axis = 0; axis < sizes.size(); ++axis) sizes[axis] = std::min(sizes[axis], share[axis]);
    op_.attributes.set(attr::slice_sizes, std::move(sizes));
    const std::optional<Value> is_inside = localise_indices(indexing, true);
    append();
    if (!is_inside) return;
    Value& result = results_[0].value;
    result = b_.select(b_.broadcast(*is_inside, types_[0].dims, indexing.data_batch_axes()), result,
                       b_.full(types_[0], -0.0));
  }

  void scatter() {
    localise_indices(Indexing(source_, whole_, source_.type(whole_.result())), false);
    const Opcode reduction = simple_reduction(op_.regions[0]).value_or(Opcode::Add);
    op_.operands[0] = resharder_.count_once(op_.operands[0], reduction, terms_);
    append(reduction);
  }

  Builder& b_;
  Resharder& resharder_;
  const Region& source_;
  const Op& whole_;
  Op op_;
  const Factoring& factoring_;
  const Splits& splits_;
  /// The product of the splits of the reduced factors.
  Split terms_;
  std::vector<Share> results_;
  std::vector<Type> types_;
};

/// Clears the split of each factor that follows, in some axis, one that is not split into single elements.
void drop_unreachable(const Factoring& factoring, Splits& splits) {
  for (bool changed = true; std::exchange(changed, false);) {
    for (const Axes& axes : factoring.arrays) {
      for (const Dims& axis : axes) {
        bool is_reachable = true;
        for (const int64_t factor : axis) {
          if (!is_reachable && !splits[factor].is_whole()) {
            splits[factor] = {};
            changed = true;
          }
          is_reachable &= splits[factor].count() == factoring.factors[factor].size;
        }
      }
    }
  }
}

}  // namespace

Splits choose_splits(const Factoring& factoring, const std::vector<Vote>& votes, Split taken) {
  struct Candidate {
    size_t factor;
    Split split;
    int weight;
  };
  std::vector<Candidate> candidates;
  for (size_t array = 0; array < votes.size(); ++array) {
    if (votes[array].sharding->is_replicated()) continue;
    const Splits splits = factoring.project(array, *votes[array].sharding);
    for (size_t factor = 0; factor < splits.size(); ++factor) {
      if (splits[factor].is_whole() || factoring.factors[factor].role == Factor::Whole) continue;
      auto known = std::ranges::find_if(candidates, [&](const Candidate& candidate) {
        return candidate.factor == factor && candidate.split == splits[factor];
      });
      if (known == candidates.end()) known = candidates.insert(known, {factor, splits[factor], 0});
      known->weight += votes[array].weight;
    }
  }
  std::ranges::stable_sort(candidates, std::greater(), &Candidate::weight);

  Splits splits(factoring.factors.size());
  for (const auto& [factor, wanted, weight] : candidates) {
    const Split even = even_prefix(wanted, factoring.factors[factor].size);
    if (!even.starts_with(splits[factor])) continue;
    const Split extra = even.after(splits[factor]).independent_prefix(taken);
    splits[factor] = splits[factor] * extra;
    taken = taken * extra;
  }
  drop_unreachable(factoring, splits);
  return splits;
}

void restrict_factors(Builder& b, const Op& op, const Values& operands, Factoring& factoring) {
  // Each device starts a general reduction from the inits, which must therefore bear repeating.
  if (op.opcode != Opcode::Reduce || simple_reduction(op.regions[0])) return;
  const Values inits = subrange(operands, op.results.size(), op.results.size());
  const Region& combiner = op.regions[0];
  if (b.region().types(inits) == combiner.types(combiner.results()) && neutral_inits(b, combiner, inits))
    return;
  for (Factor& factor : factoring.factors) {
    if (factor.role == Factor::Reduced) factor.role = Factor::Whole;
  }
}

Sharding sharding_of(const Factoring& factoring, size_t array, const Splits& splits) {
  Sharding sharding;
  for (const Dims& axis : factoring.arrays[array]) sharding.dims.push_back(factoring.compose(axis, splits));
  return sharding;
}

std::vector<Share> build_local_op(Builder& b, Resharder& resharder, const Region& source, const Op& op,
                                  Values operands, const Factoring& factoring, const Splits& splits) {
  return LocalOp(b, resharder, source, op, std::move(operands), factoring, splits).build();
}

}  // namespace ferrule::passes::shard
