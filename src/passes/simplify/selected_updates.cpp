// A choice between an array and an update of it. As it stands it needs both, and so a copy of the whole
// array.
#include <algorithm>

#include "passes/indexing.h"
#include "passes/query.h"
#include "passes/simplify/simplifier.h"

namespace ferrule::passes {
namespace {

using namespace ir;

constexpr size_t kMaxChain = 8;

/// The updates that lead from `original` to `updated`, the last first. Empty where there are none.
std::vector<Op> find_chain(Simplifier& s, Value updated, Value original) {
  std::vector<const Op*> links;
  for (Value value = updated; value != original; value = links.back()->operands[0]) {
    const Op* op = s.region().producer(value);
    const bool updates = op && (op->opcode == Opcode::DynamicUpdateSlice || op->opcode == Opcode::Scatter);
    if (!updates || op->results.size() > 1 || links.size() == kMaxChain) return {};
    links.push_back(op);
  }
  std::vector<Op> chain;
  for (const Op* link : links) chain.push_back(*link);
  return chain;
}

/// The condition is one for the whole array, or one for each batch of a scatter.
class Chooser {
 public:
  Chooser(Simplifier& s, Op broadcast, bool updates_on_true)
      : s_(s), broadcast_(std::move(broadcast)), updates_on_true_(updates_on_true) {}

  bool can_choose(const Op& link) const {
    const Dims& axes = broadcast_.attributes[attr::dimensions];
    if (link.opcode == Opcode::DynamicUpdateSlice) {
      const Dims sizes = s_.dims(link.operands[1]);
      return pick(sizes, axes) == pick(s_.dims(link.result()), axes);
    }
    const Dims& batching = link.attributes[attr::input_batching_dims];
    return is_signed(s_.element(link.operands[1])) &&
           !link.attributes[attr::scatter_dims_to_operand_dims].empty() &&
           std::ranges::all_of(axes, [&](int64_t axis) { return contains(batching, axis); });
  }

  /// Applies the update to `array` only where it is chosen.
  Value redo(Op link, Value array) {
    link.operands[0] = array;
    if (link.opcode == Opcode::Scatter) {
      link.operands[1] = choose_indices(link, true);
    } else {
      link.operands[1] = choose_piece(link.operands[1], piece_of(link, array));
    }
    return s_.append(std::move(link), {s_.type(array)})[0];
  }

  /// Puts back into `array` what the update replaced, where it is not chosen.
  Value undo(Op link, Value array) {
    const Value before = std::exchange(link.operands[0], array);
    if (link.opcode == Opcode::Scatter) {
      link.operands[2] = gather_for(link, before);
      link.operands[1] = choose_indices(link, false);
      const Type scalar = s_.type(array).with_dims({});
      link.regions[0] =
          s_.make_region({scalar, scalar}, [](Builder&, const Values& both) { return Values{both[1]}; });
    } else {
      link.operands[1] = choose_piece(piece_of(link, array), piece_of(link, before));
    }
    return s_.append(std::move(link), {s_.type(array)})[0];
  }

 private:
  Value choose(const Dims& axes, Value if_updated, Value otherwise) {
    const Value chosen = s_.broadcast(broadcast_.operands[0], s_.dims(if_updated), axes);
    return updates_on_true_ ? s_.select(chosen, if_updated, otherwise)
                            : s_.select(chosen, otherwise, if_updated);
  }

  Value choose_piece(Value if_updated, Value otherwise) {
    return choose(broadcast_.attributes[attr::dimensions], if_updated, otherwise);
  }

  Value piece_of(const Op& link, Value array) {
    return s_.dynamic_slice(array, subrange(link.operands, 2, link.operands.size() - 2),
                            s_.dims(link.operands[1]));
  }

  /// A scatter drops what is out of bounds.
  Value choose_indices(const Op& link, bool where_updated) {
    Dims axes;
    for (int64_t axis : broadcast_.attributes[attr::dimensions]) {
      axes.push_back(link.attributes[attr::scatter_indices_batching_dims]
                                    [index_of(link.attributes[attr::input_batching_dims], axis)]);
    }
    const Value indices = link.operands[1];
    const Value nowhere = s_.full_integer(s_.type(indices), -1);
    return where_updated ? choose(axes, indices, nowhere) : choose(axes, nowhere, indices);
  }

  /// The windows of an array that a scatter addresses.
  Value gather_for(const Op& link, Value array) {
    const Attributes& axes = link.attributes;
    return s_.add(Opcode::Gather, {array, link.operands[1]},
                  s_.type(array).with_dims(s_.dims(link.operands[2])),
                  {{attr::offset_dims, axes[attr::update_window_dims]},
                   {attr::collapsed_slice_dims, axes[attr::inserted_window_dims]},
                   {attr::slice_sizes, Indexing(s_.region(), link, s_.type(array)).window},
                   {attr::operand_batching_dims, axes[attr::input_batching_dims]},
                   {attr::start_indices_batching_dims, axes[attr::scatter_indices_batching_dims]},
                   {attr::start_index_map, axes[attr::scatter_dims_to_operand_dims]},
                   {attr::index_vector_dim, axes[attr::index_vector_dim]}});
  }

  Simplifier& s_;
  const Op broadcast_;
  const bool updates_on_true_;
};

/// Updates that nothing else reads are made only where they are chosen. Others, such as a move whose energy
/// decides whether it is accepted, are made and then undone.
Simplified choose_update(Simplifier& s, const Op& broadcast, Value updated, Value original, bool on_true) {
  const std::vector<Op> chain = find_chain(s, updated, original);
  Chooser chooser(s, broadcast, on_true);
  if (chain.empty() || !std::ranges::all_of(chain, [&](const Op& link) { return chooser.can_choose(link); }))
    return std::nullopt;
  constexpr int64_t kLeastSaving = 16;
  int64_t touched = 0;
  for (const Op& link : chain) touched += s.size(link.operands[link.opcode == Opcode::Scatter ? 2 : 1]);
  const bool is_read =
      std::ranges::any_of(chain, [&](const Op& link) { return !s.used_once(link.result()); });
  // The piece of a later update is often made from what it replaces.
  const bool may_be_read = is_read || (chain.size() > 1 && chain[0].opcode == Opcode::DynamicUpdateSlice);
  if (may_be_read && touched * kLeastSaving <= s.size(original)) {
    for (const Op& link : chain) updated = chooser.undo(link, updated);
    return updated;
  }
  if (is_read) return std::nullopt;
  for (auto link = chain.rbegin(); link != chain.rend(); ++link) original = chooser.redo(*link, original);
  return original;
}

}  // namespace

bool is_update_of(Simplifier& s, Value updated, Value original) {
  return !find_chain(s, updated, original).empty();
}

Simplified select_update(Simplifier& s, Value condition, Value on_true, Value on_false) {
  const std::optional<Op> broadcast = s.made_by(condition, Opcode::Broadcast);
  if (!broadcast || contains(s.dims(broadcast->operands[0]), 1)) return std::nullopt;
  const Simplified chosen = choose_update(s, *broadcast, on_true, on_false, true);
  return chosen ? chosen : choose_update(s, *broadcast, on_false, on_true, false);
}

}  // namespace ferrule::passes
