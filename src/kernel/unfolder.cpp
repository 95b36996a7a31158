#include "kernel/unfolder.h"

#include <algorithm>
#include <cmath>
#include <iterator>

#include "base/stack.h"

namespace ferrule::kernel {
namespace {

/// A sum's rounding error grows with its steps. With more than this, it starts afresh in each block of them.
constexpr int64_t kMostStepsOfASum = 2048;
constexpr int64_t kShortestBlock = 256;

}  // namespace

template <typename Operand>
int Unfolder::compute(const Node& node, const Operand& operand) {
  std::array<int, 4> operands{-1, -1, -1, -1};
  for (int i = 0; i < info(node.op).operand_count; ++i) operands[i] = operand(node.operands[i]);
  return out_.compute(node.op, node.type, operands, static_cast<int64_t>(node.payload));
}

int Unfolder::value(NodeId id) {
  const int depth = depth_of(kernel_.dependence(id).axes);
  if (const auto known = scopes_[depth].values.find(id); known != scopes_[depth].values.end())
    return known->second;
  check_stack();
  const Node& node = kernel_.dag[id];
  if (node.op == Op::Fold) {
    fold_at(depth, kernel_.fold_of(id));
    return scopes_[depth].values.at(id);
  }
  int made = recall(id);
  if (made >= 0) return scopes_[depth].values[id] = made;
  if (node.op == Op::Index) {
    made = index_value(kernel_.index_of(id), node.type);
  } else if (node.op == Op::Load) {
    made = load(kernel_.access_of(id));
  } else {
    made = compute(node, [&](NodeId operand) { return value(operand); });
  }
  return scopes_[depth].values[id] = made;
}

Unfolder::Ids Unfolder::values(const std::vector<NodeId>& nodes, int lanes) {
  Ids made;
  for (NodeId node : nodes) made.push_back(out_.splat(value(node), lanes));
  return made;
}

int Unfolder::depth_of(AxisSet axes) const {
  int depth = static_cast<int>(scopes_.size()) - 1;
  while (depth > 0 && (axes & scopes_[depth].axes) == 0) --depth;
  return depth;
}

Unfolder::Ids Unfolder::carry(Ids state) {
  for (int& value : state) value = out_.add_carry(value);
  return state;
}

Scalar Unfolder::type_for(const Index& index) const {
  return kernel_.indexer.fits_32_bits(index) ? Scalar::I32 : Scalar::I64;
}

int Unfolder::atom_value(const Atom& atom, Scalar type) {
  if (atom.kind == Atom::Opaque) return out_.resized(value(atom.number), type);
  if (atom.kind == Atom::Axis) {
    for (const auto& [axis, position] : scopes_[depth_of(atom.axes)].positions) {
      if (axis == atom.number) return out_.resized(position, type);
    }
    // The axis was merged into another.
    return out_.constant(type, 0);
  }
  const int64_t shift = std::max<int64_t>(-floor_div(kernel_.indexer.range(atom.inner).low, atom.number), 0);
  const Index positive = atom.inner + shift * atom.number;
  const Scalar inner_type = atom.number < (1 << 30) ? type_for(positive) : Scalar::I64;
  const bool divides = atom.kind == Atom::Quotient;
  const int result = out_.binary(divides ? Op::UDiv : Op::URem, index_value(positive, inner_type),
                                 out_.constant(inner_type, atom.number));
  return out_.sum(out_.resized(result, type), out_.constant(type, divides ? -shift : 0));
}

int Unfolder::total(Ids terms, Scalar type) {
  std::ranges::stable_sort(terms, {}, [&](int term) { return out_.depth_of(term); });
  int sum = out_.constant(type, 0);
  for (int term : terms) sum = out_.sum(sum, term);
  return sum;
}

void Unfolder::remember(int fold, const Ids& results) {
  for (size_t i = 0; i < results.size(); ++i) scopes_.back().values[kernel_.results_of(fold)[i]] = results[i];
}

Unfolder::Ids Unfolder::combine(const Fold& fold, const Ids& state, const Ids& inputs) {
  std::unordered_map<NodeId, int> made;
  const auto instantiate = [&](const auto& self, NodeId id) -> int {
    const Node& node = kernel_.dag[id];
    if (node.op == Op::Parameter)
      return node.payload < state.size() ? state[node.payload] : inputs[node.payload - state.size()];
    if (const auto known = made.find(id); known != made.end()) return known->second;
    const int result = compute(node, [&](NodeId operand) { return self(self, operand); });
    return made[id] = result;
  };
  Ids next;
  for (NodeId node : fold.combiner)
    next.push_back(out_.splat(instantiate(instantiate, node), out_[state[0]].lanes));
  return next;
}

Op Unfolder::sole_operation(const Fold& fold) const {
  const Node& node = kernel_.dag[fold.combiner[0]];
  const auto is_parameter = [&](int i) { return kernel_.dag[node.operands[i]].op == Op::Parameter; };
  const bool is_sole = fold.combiner.size() == 1 && info(node.op).operand_count == 2 && is_parameter(0) &&
                       is_parameter(1) && node.operands[0] != node.operands[1];
  return is_sole ? node.op : Op::Fold;
}

Unfolder::Ids Unfolder::step(const Fold& fold, const Ids& state) {
  const Node& input = kernel_.dag[fold.inputs[0]];
  if (fold.may_contract && is_float(input.type) && input.op == Op::Mul && sole_operation(fold) == Op::Add) {
    return {out_.compute(Op::Fma, input.type,
                         {value(input.operands[0]), value(input.operands[1]), state[0], -1})};
  }
  return combine(fold, state, values(fold.inputs, out_[state[0]].lanes));
}

bool Unfolder::is_float_sum(const Fold& fold) const {
  const int64_t count = std::ssize(fold.combiner);
  for (int64_t i = 0; i < count; ++i) {
    const Node& node = kernel_.dag[fold.combiner[i]];
    const auto takes = [&](int64_t parameter) {
      return std::ranges::any_of(std::span(node.operands).first(2), [&](NodeId id) {
        return kernel_.dag[id].op == Op::Parameter && kernel_.dag[id].payload == parameter;
      });
    };
    if (node.op != Op::Add || !is_float(node.type) || !takes(i) || !takes(count + i)) return false;
  }
  return true;
}

int Unfolder::negative_zero(Scalar type, int lanes) {
  return out_.constant(type, uint64_t{1} << (bit_width(type) - 1), lanes);
}

Unfolder::Ids Unfolder::neutral_state(const Fold& fold) {
  if (is_float_sum(fold)) {
    Ids zeros;
    for (NodeId init : fold.inits) zeros.push_back(negative_zero(kernel_.dag.type(init)));
    return zeros;
  }
  const Op op = sole_operation(fold);
  if (op == Op::Add || op == Op::Xor) return {out_.constant(kernel_.dag.type(fold.inits[0]), 0)};
  constexpr Op kIdempotent[] = {Op::Min, Op::Max, Op::SMin, Op::SMax, Op::UMin, Op::UMax, Op::And, Op::Or};
  return std::ranges::count(kIdempotent, op) > 0 ? values(fold.inits, 1) : Ids{};
}

Unfolder::Ids Unfolder::siblings(int fold) const {
  const auto dependence = [&](int of) { return kernel_.dependence(kernel_.results_of(of)[0]); };
  AxisSet bound = 0;
  for (const OpenLoop& scope : scopes_) bound |= scope.axes;
  AxisSet unbound = 0;
  for (const Nest& nest : kernel_.nests) unbound |= axes_of(nest) & ~bound;
  Ids found;
  for (int other = 0; other < kernel_.folds().size(); ++other) {
    if (kernel_.folds()[other].nest == kernel_.folds()[fold].nest &&
        dependence(other).stage == dependence(fold).stage && (dependence(other).axes & unbound) == 0 &&
        depth_of(dependence(other).axes) + 1 == scopes_.size()) {
      found.push_back(other);
    }
  }
  return found;
}

void Unfolder::fold_at(int depth, int fold) {
  std::vector<OpenLoop> deeper(std::make_move_iterator(scopes_.begin() + depth + 1),
                               std::make_move_iterator(scopes_.end()));
  scopes_.resize(depth + 1);
  auto levels = out_.suspend(depth);
  run_folds(siblings(fold));
  out_.resume(std::move(levels));
  std::ranges::move(deeper, std::back_inserter(scopes_));
}

Unfolder::Blocks Unfolder::blocks_for(const Dims& trips, std::vector<bool> is_sum) {
  const int64_t steps = product(trips);
  if (steps <= kMostStepsOfASum || std::ranges::count(is_sum, true) == 0) return {};
  int64_t wanted = std::max(kShortestBlock, static_cast<int64_t>(std::sqrt(steps)));
  int loop = static_cast<int>(trips.size()) - 1;
  for (; trips[loop] < wanted && loop > 0; --loop) wanted = ceil_div(wanted, trips[loop]);
  return {loop, ceil_div(trips[loop], ceil_div(trips[loop], wanted)), std::move(is_sum)};
}

int Unfolder::open_fold_loop(int position, int64_t trips, int fewer, Blocks& blocks, Ids& state) {
  int first = out_.constant(Scalar::I64, 0);
  if (position == blocks.loop) {
    const int length = out_.constant(Scalar::I64, blocks.length);
    const int fewer_blocks =
        fewer < 0
            ? -1
            : out_.binary(Op::UDiv, out_.sum(fewer, out_.constant(Scalar::I64, blocks.length - 1)), length);
    first = out_.scaled(out_.open_loop(ceil_div(trips, blocks.length), false, fewer_blocks), blocks.length);
    scopes_.emplace_back();
    state = blocks.before = carry(state);
    for (size_t i = 0; i < state.size(); ++i) {
      if (blocks.is_sum[i]) state[i] = negative_zero(out_[state[i]].type, out_[state[i]].lanes);
    }
    if (fewer < 0 && trips % blocks.length != 0) fewer = out_.constant(Scalar::I64, trips);
    if (fewer >= 0) fewer = out_.binary(Op::UMin, out_.binary(Op::Sub, fewer, first), length);
    trips = blocks.length;
  }
  const int counter = out_.open_loop(trips, false, fewer);
  state = carry(state);
  return out_.sum(first, counter);
}

Unfolder::Ids Unfolder::close_fold_loop(int position, const Blocks& blocks, Ids state) {
  state = close(state);
  return position == blocks.loop ? close(with_earlier_blocks(blocks, state)) : state;
}

Unfolder::Ids Unfolder::with_earlier_blocks(const Blocks& blocks, Ids state) {
  for (size_t i = 0; i < blocks.before.size(); ++i) {
    if (blocks.is_sum[i]) state[i] = out_.binary(Op::Add, blocks.before[i], state[i]);
  }
  return state;
}

}  // namespace ferrule::kernel
