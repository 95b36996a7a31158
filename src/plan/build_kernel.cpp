#include "plan/build_kernel.h"

#include <algorithm>
#include <set>
#include <unordered_map>

#include "base/stack.h"
#include "plan/access.h"
#include "plan/atomic_scatter.h"
#include "plan/elementwise.h"

namespace ferrule::plan {
namespace {

using ir::Opcode;
using ir::Value;
using kernel::NodeId;
using kernel::Op;
using kernel::Scalar;
using Elements = std::vector<Element>;

/// Every position in an array of these dimensions.
std::vector<Position> all_positions(const Dims& dims, kernel::Indexer& indexer) {
  std::vector<Position> positions;
  for (int64_t i = 0; i < product(dims); ++i) positions.push_back(indexer.unflatten({i}, dims));
  return positions;
}

std::vector<NodeId> parts_of(const Elements& elements) {
  std::vector<NodeId> parts;
  for (const Element& element : elements) {
    parts.push_back(element.real);
    if (element.imag != kernel::kNoNode) parts.push_back(element.imag);
  }
  return parts;
}

/// Elements like `pattern`, made of the parts that `next` gives one after another.
template <typename Next>
Elements from_parts(Elements pattern, const Next& next) {
  for (Element& element : pattern) {
    element.real = next(element.real);
    if (element.imag != kernel::kNoNode) element.imag = next(element.imag);
  }
  return pattern;
}

class Lowering : public AccessMap {
 public:
  Lowering(const LoweringContext& context, const Group& group, const LoopLayout& layout, LoweredGroup& out)
      : AccessMap(context.region, out.kernel->indexer),
        context_(context),
        group_(group),
        layout_(layout),
        kernel_(*out.kernel),
        dag_(kernel_.dag),
        arrays_(out.arrays) {}

  void run(const Domain& domain) {
    for (Value output : group_.outputs) add_buffer(output, true);
    if (!layout_.blocks.empty()) return store_point(domain, add_block_loops(domain));
    const Bounds bounds = bounds_of(region_, group_, domain);
    Position corner(domain.dims.size());
    for (const DomainLoop& loop : domain.loops) {
      const int64_t extent = domain.dims[loop.dim];
      const int64_t tile = layout_.tile[loop.dim];
      corner[loop.dim] = add_loops(0, {0, ceil_div(extent, tile), loop.may_split, loop.may_vectorise},
                                   bounds[loop.dim].mapped(1, 0, tile), 0) *
                         tile;
      if (extent % tile == 0) continue;
      // The last tile overlaps the one before.
      const NodeId start = kernel_.index_value(corner[loop.dim]);
      corner[loop.dim] = kernel_.as_index(
          dag_.apply(Op::UMin, start, dag_.integer(dag_.type(start), extent - tile)), extent - tile);
      kernel_.repeats_stores = true;
    }
    copies_ = product(layout_.tile);
    for (Position at : all_positions(layout_.tile, indexer_)) {
      for (size_t dim = 0; dim < at.size(); ++dim) at[dim] = at[dim] + corner[dim];
      store_point(domain, std::move(at));
    }
    // Neighbouring stores to one buffer can become one vector store.
    std::ranges::stable_sort(kernel_.stores, {},
                             [](const kernel::Store& store) { return store.access.buffer; });
  }

 private:
  const Type& type(Value value) const { return region_.type(value); }
  int part_count(Value value) const { return is_complex(type(value).element) ? 2 : 1; }

  Index add_loops(int nest, kernel::Loop loop, const Bound& bound, int depth) {
    if (loop.extent == 1) return {};
    // A fold must stop exactly at its bound, and so must the indices of a scatter, which a GPU shares out.
    const bool may_pass_bound = nest == 0 && !(context_.target.is_gpu && group_.kind == Group::Scatter);
    if (const auto split = layout_.splits.find(loop.extent);
        split != layout_.splits.end() && loop.may_split && (may_pass_bound || bound.is_whole())) {
      kernel::Loop inner = loop;
      loop.extent /= inner.extent = split->second;
      const Index outer = add_loops(nest, loop, bound.mapped(1, 0, inner.extent), depth) * inner.extent;
      return outer + add_loops(nest, inner, {}, depth);
    }
    loop.axis = indexer_.add_axis(loop.extent);
    if (!bound.is_whole()) loop.limit = limit_of(bound, loop.extent);
    axis_depths_.push_back(depth);
    kernel_.nests[nest].push_back(loop);
    return indexer_.axis(loop.axis);
  }

  Position add_block_loops(const Domain& domain) {
    Position at(layout_.blocks.size());
    for (const int dim : {1, 0, 2}) at[dim] = add_loops(0, {.extent = layout_.blocks[dim]}, {}, 0);
    return indexer_.unflatten(indexer_.flatten(at, layout_.blocks), domain.dims);
  }

  /// As `Bound::at`.
  NodeId limit_of(const Bound& bound, int64_t extent) {
    const auto [entry, added] = input_buffers_.try_emplace(kSizesArray, arrays_.size());
    if (added) {
      kernel_.buffers.push_back({Scalar::I32});
      arrays_.push_back(kSizesArray);
    }
    const int buffer = entry->second;
    const auto with = [&](Op op, NodeId node, int64_t number) {
      return dag_.apply(op, node, dag_.integer(Scalar::I64, number));
    };
    NodeId largest = kernel::kNoNode;
    for (const auto& [size, scale, offset, divisor] : bound.terms()) {
      kernel_.buffers[buffer].size = std::max(kernel_.buffers[buffer].size, size + 1);
      NodeId term =
          lower_convert(dag_, {kernel_.load({buffer, {size}})}, ElementType::I32, ElementType::I64).real;
      term = with(Op::SMax, with(Op::Add, with(Op::Mul, term, scale), offset + divisor - 1), divisor);
      if (divisor > 1) term = with(Op::UDiv, term, divisor);
      largest = largest == kernel::kNoNode ? term : dag_.apply(Op::UMax, largest, term);
    }
    return with(Op::UMin, largest, extent);
  }

  // Memory.

  int add_buffer(Value array, bool is_output) {
    kernel_.buffers.push_back(
        {storage_type(type(array).element), type(array).size() * part_count(array), is_output});
    arrays_.push_back(array);
    return static_cast<int>(arrays_.size()) - 1;
  }

  Element load(int buffer, const Index& offset) {
    if (part_count(arrays_[buffer]) == 1) return {kernel_.load({buffer, offset})};
    const NodeId real = kernel_.load({buffer, offset * 2});
    return {real, kernel_.load({buffer, offset * 2 + 1})};
  }

  void store(int buffer, const Index& offset, const Element& element, NodeId mask = kernel::kNoNode) {
    const int parts = part_count(arrays_[buffer]);
    kernel_.stores.push_back({{buffer, offset * parts}, element.real, mask});
    if (parts == 2) kernel_.stores.push_back({{buffer, offset * 2 + 1}, element.imag, mask});
  }

  Element constant(const Tensor& tensor, int64_t offset) {
    const ElementType element = tensor.type().element;
    const Scalar scalar = storage_type(element);
    if (!is_complex(element)) return {dag_.bits(scalar, tensor.bits(offset))};
    const Tensor parts = tensor.viewed_as({part_type(element), {2 * tensor.type().size()}});
    const NodeId real = dag_.bits(scalar, parts.bits(2 * offset));
    return {real, dag_.bits(scalar, parts.bits(2 * offset + 1))};
  }

  Element read(Value value, const Position& at) {
    const Value array = context_.storage[value];
    const Index offset = indexer_.flatten(at, dims(value));
    if (const ir::Op* op = region_.producer(array, Opcode::Constant); op && offset.is_constant()) {
      return constant(op->attributes[attr::value],
                      std::clamp<int64_t>(offset.constant, 0, type(array).size() - 1));
    }
    const auto [entry, added] = input_buffers_.try_emplace(array, arrays_.size());
    if (added) add_buffer(array, false);
    return load(entry->second, offset);
  }

  // What the group stores.

  void store_point(const Domain& domain, Position at) {
    const ir::Op& root = region_.ops()[group_.root];
    switch (group_.kind) {
      case Group::Map: return store_outputs(domain, at);
      case Group::Scatter: return store_scattered(root, at);
      case Group::Scan: return store_scanned(root, at);
      case Group::Update: {
        const Element update = element(root.operands[1], at);
        const Position start = slice_start(root);
        for (size_t i = 0; i < at.size(); ++i) at[i] = at[i] + start[i];
        return store(0, indexer_.flatten(at, dims(root.result())), update);
      }
      case Group::Piece: {
        const Element piece = element(root.operands[group_.piece], at);
        at[root.attributes[attr::dimension]].constant += group_.start;
        return store(0, indexer_.flatten(at, dims(root.result())), piece);
      }
    }
  }

  void store_outputs(const Domain& domain, const Position& at) {
    for (size_t i = 0; i < group_.outputs.size(); ++i) {
      const Value output = group_.outputs[i];
      const Index offset = indexer_.flatten(at, domain.leading_dims(type(output).size()));
      if (!stored_.emplace(i, offset).second) continue;
      store(i, offset, element(output, indexer_.unflatten(offset, dims(output))));
    }
  }

  void store_scattered(const ir::Op& op, const Position& at) {
    const size_t count = op.results.size();
    starts_.clear();
    const Index offset = indexer_.flatten(scatter_target(op, at), dims(op.result()));

    NodeId inside = dag_.bits(Scalar::Bool, 1);
    for (const auto& [array, position, high] : std::vector(starts_)) {
      if (array != op.operands[count]) continue;
      const NodeId index = wide_index(array, position, high);
      inside = dag_.apply(Op::And, inside, dag_.apply(Op::ULe, index, dag_.integer(dag_.type(index), high)));
    }
    Elements arguments;
    for (size_t i = 0; i < count; ++i) arguments.push_back(load(i, offset));
    for (size_t i = 0; i < count; ++i) arguments.push_back(element(op.operands[count + 1 + i], at));
    const Elements results = apply(op.regions[0], arguments);
    if (layout_.is_atomic) return store_atomically(op, offset, arguments, results[0], inside);
    if (dag_.constant_bits(inside) == 1) inside = kernel::kNoNode;
    for (size_t i = 0; i < count; ++i) store(i, offset, results[i], inside);
  }

  void store_atomically(const ir::Op& op, const Index& offset, const Elements& arguments,
                        const Element& result, NodeId inside) {
    const int parts = part_count(op.result());
    for (int i = 0; i < parts; ++i) {
      const auto part = i == 0 ? &Element::real : &Element::imag;
      for (const auto& [atomic, value, condition] : atomic_stores(
               dag_, op, type(op.result()).element, arguments[0].*part, arguments[1].*part, result.*part))
        kernel_.stores.push_back(
            {{0, offset * parts + i}, value, dag_.apply(Op::And, inside, condition), atomic});
    }
  }

  void store_scanned(const ir::Op& op, Position at) {
    const int64_t dim = op.attributes[attr::dimension];
    const int64_t extent = dims(op.result())[dim];
    if (op.attributes[attr::reverse]) at[dim] = at[dim] * -1 + (extent - 1);
    const Elements inputs = inputs_of(op, at);
    const Elements results =
        extent == 1 ? combine(op, inits_of(op), inputs) : fold(op, kernel::Fold::kScan, inputs);
    for (size_t i = 0; i < results.size(); ++i) store(i, indexer_.flatten(at, dims(op.result())), results[i]);
  }

  // Elements.

  bool is_computed_here(Value value) const {
    const int position = region_.position(context_.storage[value]);
    if (position < 0) return false;
    const int by = context_.fusion.computed_by[position];
    return by == Fusion::kComputed || by == group_.root;
  }

  static uint64_t key(Value value, PositionId at) { return static_cast<uint64_t>(value) << 32 | at; }

  Element element(Value value, Position at) { return element(value, intern(std::move(at), dims(value))); }

  Element element(Value value, PositionId at) {
    if (const auto known = elements_.find(key(value, at)); known != elements_.end()) return known->second;
    check_stack();
    const Element made = is_computed_here(value) ? compute(value, at) : read(value, position(at));
    return elements_[key(value, at)] = made;
  }

  Element compute(Value value, PositionId at) {
    const ir::Op& op = *region_.producer(value);
    if (ir::is_elementwise(op.opcode)) return compute_elementwise(op, at);
    const Position& here = position(at);
    const auto source = [&](int operand) {
      return element(op.operands[operand], operand_position(op, operand, here));
    };
    switch (op.opcode) {
      case Opcode::Constant: return constant(op.attributes[attr::value], 0);
      case Opcode::Iota: {
        const NodeId index = kernel_.index_value(here[op.attributes[attr::dimension]]);
        return lower_convert(dag_, {index},
                             dag_.type(index) == Scalar::I32 ? ElementType::I32 : ElementType::I64,
                             type(value).element);
      }
      case Opcode::Reduce: {
        const Elements results = reduce(op, here);
        for (size_t i = 0; i < results.size(); ++i) elements_[key(op.results[i], at)] = results[i];
        return results[value - op.result()];
      }
      case Opcode::Concatenate: return concatenated(op, here, 0);
      case Opcode::Pad:
        return choose(
            is_unpadded(op, here), [&] { return source(0); },
            [&] { return element(op.operands[1], Position{}); });
      case Opcode::DynamicUpdateSlice:
        return choose(
            is_inside(operand_position(op, 1, here), op, 1), [&] { return source(1); },
            [&] { return source(0); });
      default: return source(0);
    }
  }

  Element compute_elementwise(const ir::Op& op, PositionId at) {
    Elements operands;
    for (Value operand : op.operands) operands.push_back(element(operand, at));
    return lower_elementwise(dag_, region_, op, operands);
  }

  /// Whether a reduction's input is a dot's product, which then rounds with the sum. The answer is the same
  /// in every group that computes the reduction.
  bool contracts(const ir::Op& reduction) const {
    const Value input = reduction.operands[0];
    const ir::Op* product = region_.producer(input, Opcode::Multiply);
    return product && product->attributes[attr::contracts] && context_.target.has_fma &&
           context_.options.enabled(Optimisation::Contraction) &&
           context_.fusion.computed_by[region_.position(input)] == Fusion::kComputed;
  }

  Element select(NodeId condition, const Element& a, const Element& b) {
    const NodeId real = dag_.apply(Op::Select, condition, a.real, b.real);
    return {real, a.imag == kernel::kNoNode ? a.imag : dag_.apply(Op::Select, condition, a.imag, b.imag)};
  }

  /// Builds only the side that a constant condition takes.
  template <typename OnTrue, typename OnFalse>
  Element choose(NodeId condition, const OnTrue& on_true, const OnFalse& on_false) {
    if (const auto known = dag_.constant_bits(condition)) return *known ? on_true() : on_false();
    const Element a = on_true();
    return select(condition, a, on_false());
  }

  /// Whether a position lies in an operand, along the dimensions in which that is smaller than the result.
  NodeId is_inside(const Position& at, const ir::Op& op, int operand) {
    const Dims& part = dims(op.operands[operand]);
    NodeId inside = dag_.bits(Scalar::Bool, 1);
    for (size_t i = 0; i < at.size(); ++i) {
      if (part[i] < dims(op.result())[i])
        inside = dag_.apply(Op::And, inside, kernel_.in_range(at[i], 0, part[i]));
    }
    return inside;
  }

  NodeId is_unpadded(const ir::Op& op, const Position& at) {
    NodeId inside = dag_.bits(Scalar::Bool, 1);
    for (size_t i = 0; i < at.size(); ++i) {
      const Index distance = at[i] + -op.attributes[attr::low][i];
      const int64_t period = op.attributes[attr::interior][i] + 1;
      inside = dag_.apply(Op::And, inside, kernel_.in_range(distance, 0, dims(op.operands[0])[i] * period));
      inside = dag_.apply(Op::And, inside, kernel_.in_range(indexer_.remainder(distance, period), 0, 1));
    }
    return inside;
  }

  Element concatenated(const ir::Op& op, const Position& at, int first) {
    const Position in_piece = operand_position(op, first, at);
    const auto piece = [&] { return element(op.operands[first], in_piece); };
    if (first + 1 == op.operands.size()) return piece();
    return choose(is_inside(in_piece, op, first), piece, [&] { return concatenated(op, at, first + 1); });
  }

  /// An index as an I32 or I64 in which a negative value compares, unsigned, above `high`.
  NodeId wide_index(Value array, PositionId at, int64_t high) {
    const ElementType from = type(array).element;
    const bool is_wide = bit_width(from) > 32 || high >= (int64_t{1} << 31) - 1;
    return lower_convert(dag_, element(array, at), from, is_wide ? ElementType::I64 : ElementType::I32).real;
  }

  Index start_index(Value array, PositionId at, int64_t high) override {
    NodeId index = wide_index(array, at, high);
    starts_.emplace_back(array, at, high);
    const Scalar scalar = dag_.type(index);
    if (is_signed(type(array).element)) index = dag_.apply(Op::SMax, index, dag_.integer(scalar, 0));
    return kernel_.as_index(dag_.apply(Op::UMin, index, dag_.integer(scalar, high)), high);
  }

  // Reductions.

  Elements apply(const ir::Region& region, const Elements& arguments) {
    Elements values(region.value_count());
    const auto at = [&](const ir::Values& ids) {
      Elements picked;
      for (Value id : ids) picked.push_back(values[id]);
      return picked;
    };
    for (size_t i = 0; i < arguments.size(); ++i) values[region.parameters()[i]] = arguments[i];
    for (const ir::Op& op : region.ops()) {
      values[op.result()] = op.opcode == Opcode::Constant
                                ? constant(op.attributes[attr::value], 0)
                                : lower_elementwise(dag_, region, op, at(op.operands));
    }
    return at(region.results());
  }

  Elements inputs_of(const ir::Op& op, const Position& at) {
    Elements inputs;
    for (size_t i = 0; i < op.results.size(); ++i) inputs.push_back(element(op.operands[i], at));
    return inputs;
  }

  Elements inits_of(const ir::Op& op) {
    Elements inits;
    for (size_t i = op.results.size(); i < op.operands.size(); ++i)
      inits.push_back(element(op.operands[i], Position{}));
    return inits;
  }

  Elements combine(const ir::Op& op, Elements state, const Elements& inputs) {
    const NodeId before = state[0].real;
    state.insert(state.end(), inputs.begin(), inputs.end());
    Elements next = apply(op.regions[0], state);
    const kernel::Node input = dag_[inputs[0].real];
    if (input.op == Op::Mul && contracts(op) && next[0].real == dag_.apply(Op::Add, before, inputs[0].real)) {
      next[0].real = dag_.apply(Op::Fma, input.operands[0], input.operands[1], before);
    }
    return next;
  }

  Elements fold(const ir::Op& op, int nest, const Elements& inputs) {
    int count = 0;
    const auto parameter = [&](NodeId like) { return dag_.parameter(dag_.type(like), count++); };
    const Elements state = from_parts(inputs, parameter);
    const Elements next = combine(op, state, from_parts(inputs, parameter));
    const std::vector<NodeId> results =
        kernel_.add_fold({nest, parts_of(inputs), parts_of(inits_of(op)), parts_of(next), contracts(op)});
    count = 0;
    return from_parts(inputs, [&](NodeId) { return results[count++]; });
  }

  Elements reduce(const ir::Op& op, const Position& at) {
    const Dims extents = pick(dims(op.operands[0]), op.attributes[attr::dimensions]);
    // Unrolling multiplies the code of all that is inside, so it stops where it has gone far enough.
    const int64_t count = product(extents);
    const Bounds bounds = bounds_in(op, attr::terms, std::ssize(extents));
    if (count == 1 || (count <= layout_.unrolled_reduction && copies_ * count <= 256 && dag_.size() < 2000 &&
                       are_whole(bounds))) {
      copies_ *= count;
      Elements state = inits_of(op);
      for (const Position& reduced : all_positions(extents, indexer_)) {
        state = combine(op, state, inputs_of(op, reduced_position(op, at, reduced)));
      }
      copies_ /= count;
      return state;
    }
    // Reductions of one shape share their axes, unless one is inside the other.
    int depth = 1;
    for (const Index& index : at) {
      const kernel::AxisSet axes = indexer_.axes(index);
      for (int axis = 0; axis < axis_depths_.size(); ++axis) {
        if ((axes & kernel::axis_bit(axis)) != 0) depth = std::max(depth, axis_depths_[axis] + 1);
      }
    }
    const bool in_order = count <= kUnrolledExtent || op.attributes[attr::in_order];
    const auto [entry, added] =
        nests_.try_emplace({depth, in_order, extents, bounds}, kernel_.nests.size(), Position{});
    auto& [nest, reduced] = entry->second;
    if (added) {
      kernel_.nests.emplace_back();
      for (size_t i = 0; i < extents.size(); ++i)
        reduced.push_back(
            add_loops(nest, {.extent = extents[i], .may_vectorise = !in_order}, bounds[i], depth));
    }
    return fold(op, nest, inputs_of(op, reduced_position(op, at, reduced)));
  }

  const LoweringContext& context_;
  const Group& group_;
  const LoopLayout& layout_;
  kernel::Kernel& kernel_;
  kernel::Dag& dag_;
  ir::Values& arrays_;
  std::unordered_map<uint64_t, Element> elements_;
  std::unordered_map<Value, int> input_buffers_;
  /// For each axis, how many reductions enclose it, its own included.
  std::vector<int> axis_depths_;
  std::map<std::tuple<int, bool, Dims, Bounds>, std::pair<int, Position>> nests_;
  /// The arguments of recent calls to `start_index`, from which a scatter tells what to drop.
  std::vector<std::tuple<Value, PositionId, int64_t>> starts_;
  std::set<std::pair<size_t, Index>> stored_;
  /// How many times unrolling has repeated what is being built.
  int64_t copies_ = 1;
};

}  // namespace

LoweredGroup build_kernel(const LoweringContext& context, const Group& group, const Domain& domain,
                          const LoopLayout& layout) {
  LoweredGroup lowered{std::make_unique<kernel::Kernel>(context.target)};
  Lowering(context, group, layout, lowered).run(domain);
  return lowered;
}

}  // namespace ferrule::plan
