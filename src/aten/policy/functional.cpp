// A family is a tensor that a region makes, with all that the region derives from it. A member is one tensor
// of it, which several values may name, since an in-place operator returns its operand. A write to a member
// is pure if no other member is used later. Otherwise it can be made so if all members in use are exact, that
// is, sure to be views of the family's root: the root gets a new version, and each view is taken again when
// next used. Any other write stays a write, to the current version.
#include <algorithm>
#include <limits>
#include <map>
#include <ranges>

#include "aten/convert.h"
#include "aten/policy/behaviour.h"
#include "aten/policy/overlap.h"
#include "aten/policy/rewrites.h"
#include "aten/policy/view_writer.h"

namespace ferrule::aten {
namespace {

using IsForced = std::function<bool(const Op&)>;

constexpr int kForEver = std::numeric_limits<int>::max();

/// PyTorch refuses to write to a view in which elements share memory, so such a write must reach it.
bool may_overlap_itself(std::string_view name) {
  return std::ranges::any_of(
      std::initializer_list<std::string_view>{"expand", "broadcast", "unfold", "as_strided", "meshgrid"},
      [&](std::string_view part) { return name.find(part) != std::string_view::npos; });
}

/// Whether the op turns a tensor into a view of itself, and returns it.
bool becomes_view(const Region& region, const Op& op) {
  if (op.opcode != Opcode::Call || op.operands.empty() || op.results.size() != 1) return false;
  const std::string_view name = without_overload(op.attributes.name);
  if (name.starts_with("aten::") && name.ends_with("dropout_")) {
    const Literal* is_training = constant_argument(region, op, "train");
    return is_training && *is_training == Literal{false};
  }
  return name == "aten::detach_" || name == "aten::squeeze_" || name == "aten::unsqueeze_" ||
         name == "aten::t_" || name == "aten::transpose_";
}

bool writes_within(const Op& control) {
  return std::ranges::any_of(control.regions, [](const Region& region) {
    return std::ranges::any_of(region.ops(), [&](const Op& op) {
      const Behaviour does = behaviour_of(region, op);
      return does.is_barrier || !does.written.empty() || !does.reshuffled.empty() || writes_within(op);
    });
  });
}

/// Whether the op, which writes nothing, makes only one value with memory, and that is a new tensor.
bool makes_one_tensor(const Region& region, const Op& op) {
  const auto with_memory = [&](Value result) { return has_memory(region.type(result)); };
  if (std::ranges::count_if(op.results, with_memory) != 1) return false;
  const auto result = std::ranges::find_if(op.results, with_memory);
  if (region.type(*result).kind != Type::Kind::Tensor) return false;
  if (op.opcode == Opcode::Call) return behaviour_of(region, op).sources.empty();
  return op.opcode == Opcode::If && std::ranges::all_of(op.regions, [&](const Region& branch) {
           const Op* maker = branch.producer(branch.results()[result - op.results.begin()]);
           return maker && makes_one_tensor(branch, *maker);
         });
}

class Functionaliser {
 public:
  Functionaliser(const Region& source, bool is_outermost, const IsForced& is_forced)
      : source_(source),
        is_forced_(is_forced),
        behaviour_(source, is_outermost),
        tensor_of_(source.value_count()),
        last_use_(source.value_count(), -1),
        members_(source.value_count()),
        copies_(source.value_count(), -1) {}

  Region run() {
    find_last_uses();
    for (Value parameter : source_.parameters())
      copies_[parameter] = target_.add_parameter(source_.type(parameter));
    for (const Op& op : source_.ops()) {
      views_.write_for(op);
      for (Value operand : op.operands) retire(tensor_of_[operand]);
      if (!make_pure(op) && !make_view(op)) {
        copy(op);
        follow_aliases(op);
      }
      ++position_;
    }
    target_.set_results(current(source_.results()));
    return std::move(target_);
  }

 private:
  struct Family {
    Value root;
    int version = 0;
    /// How many members are used after the current op.
    int living = 0;
    /// The last use of a member that is not exact, or of something else that may hold a member.
    int inexact_until = -1;
    int held_until = -1;
  };
  struct Member {
    int family = -1;
    /// Of the family, when the member's copy was made.
    int version = 0;
    /// The root that it is sure to be a view of, if any.
    Value exact_root = -1;
    bool is_living = false;
  };

  bool returns_self(const Op& op, const Behaviour& does) const {
    return op.results.size() == 1 && does.written == Dims{0} && does.sources == Dims{0} &&
           (can_be_functional(source_, op) || does.has_side_effects) && !does.is_barrier &&
           !functional_name(op.attributes.name).empty();
  }

  void find_last_uses() {
    for (Value value = 0; value < source_.value_count(); ++value) tensor_of_[value] = value;
    const int count = static_cast<int>(source_.ops().size());
    for (int position = 0; position < count; ++position) {
      const Op& op = source_.ops()[position];
      if (returns_self(op, behaviour_.ops[position]) || becomes_view(source_, op))
        tensor_of_[op.result()] = tensor_of_[op.operands[0]];
      for (Value operand : op.operands) last_use_[tensor_of_[operand]] = position;
    }
    for (Value result : source_.results()) last_use_[tensor_of_[result]] = count;
    for (const Op& op : source_.ops() | std::views::reverse) {
      if (!makes_sequence(op)) continue;
      for (Value item : op.operands) {
        if (behaviour_.is_bundle[item]) last_use_[item] = std::max(last_use_[item], last_use_[op.result()]);
      }
    }
  }

  Family* family_of(Value value) {
    const int family = members_[tensor_of_[value]].family;
    return family < 0 ? nullptr : &families_[family];
  }

  void enlist(Value value, int family, Value exact_root) {
    const bool is_living = last_use_[value] > position_;
    members_[value] = {family, families_[family].version, exact_root, is_living};
    families_[family].living += is_living;
    if (exact_root < 0)
      families_[family].inexact_until = std::max(families_[family].inexact_until, last_use_[value]);
  }

  void found_family(Value root) {
    families_.push_back({root});
    enlist(root, static_cast<int>(families_.size()) - 1, root);
  }

  void retire(Value tensor) {
    Member& member = members_[tensor];
    if (!member.is_living || last_use_[tensor] > position_) return;
    member.is_living = false;
    --families_[member.family].living;
  }

  void hold(Value value, int until) {
    if (Family* family = family_of(value)) family->held_until = std::max(family->held_until, until);
  }

  /// Null unless the op unpacks the views into which a call has cut a tensor.
  const Op* cut_of(const Op& op) const {
    const Op* cut = op.opcode == Opcode::Unpack ? source_.producer(op.operands[0]) : nullptr;
    return cut && cuts_apart(*cut) && !cut->attributes.argument_names.empty() ? cut : nullptr;
  }

  /// The tensor that an exact member views.
  Value base_of(Value tensor) const {
    const Op& maker = *source_.producer(tensor);
    const Op* cut = cut_of(maker);
    return tensor_of_[(cut ? *cut : maker).operands[0]];
  }

  void follow_aliases(const Op& op) {
    const Behaviour& does = behaviour_.ops[position_];
    if (returns_self(op, does)) return;
    // A write under `no_grad` leaves a tensor the gradient that it had, which a new tensor would lack.
    if (op.attributes.name == "aten::set_grad_enabled") {
      for (Family& family : families_) family.held_until = kForEver;
    }
    const auto hold_all = [&](int until) {
      for (Value operand : op.operands) hold(operand, until);
    };
    if (makes_sequence(op) && behaviour_.is_bundle[op.result()]) return hold_all(last_use_[op.result()]);
    if (!op.regions.empty()) {
      const auto result =
          std::ranges::find_if(op.results, [&](Value value) { return has_memory(source_.type(value)); });
      const bool has_result = result != op.results.end();
      if (writes_within(op) || (has_result && !makes_one_tensor(source_, op))) return hold_all(kForEver);
      if (has_result) found_family(*result);
      return;
    }
    // A write that is not known to change only elements may change a shape, or which memory a tensor has.
    const bool may_keep =
        becomes_view(source_, op) || does.is_barrier || !does.written.empty() || !does.reshuffled.empty();
    // Lists of sizes count among the sources of a list.
    if (may_keep || (does.sources.size() > 1 && !cuts_apart(op)) || may_overlap_itself(op.attributes.name))
      return hold_all(kForEver);
    for (Value result : op.results) {
      if (!has_memory(source_.type(result))) continue;
      if (does.sources.empty()) {
        if (op.opcode == Opcode::Call && source_.type(result).kind == Type::Kind::Tensor)
          found_family(result);
        continue;
      }
      const Member viewed = members_[tensor_of_[op.operands[does.sources[0]]]];
      const bool is_exact = does.sources[0] == 0 && (can_put_back(source_, op) || cut_of(op));
      if (viewed.family >= 0)
        enlist(result, viewed.family, is_exact ? members_[base_of(result)].exact_root : -1);
    }
  }

  /// Whether nothing else that may share its memory is used after the current op.
  bool lives_alone(Value tensor) {
    const Family* family = family_of(tensor);
    return family && family->held_until <= position_ && family->living == members_[tensor].is_living;
  }

  bool make_view(const Op& op) {
    if (!becomes_view(source_, op) || is_forced_(op) || !lives_alone(tensor_of_[op.operands[0]]))
      return false;
    Op view{op.opcode, current(op.operands), {}, op.attributes, {}, op.location};
    view.attributes.name = functional_name(op.attributes.name);
    // Alone among these, `dropout_` and its functional form name their tensor differently.
    if (view.attributes.name.ends_with("dropout")) view.attributes.argument_names[0] = "input";
    view.attributes.aliasing = Aliasing{.sources = {{0}}};
    const Value tensor = tensor_of_[op.result()];
    copies_[tensor] = add(std::move(view), source_.type(op.result()));
    found_family(tensor);
    return true;
  }

  /// Those that lead from the root of its family to a member.
  Values views_to(Value tensor) {
    Values views;
    for (const Value root = family_of(tensor)->root; tensor != root;) {
      views.push_back(tensor);
      const int64_t source = behaviour_.ops[source_.position(tensor)].sources[0];
      tensor = tensor_of_[source_.producer(tensor)->operands[source]];
    }
    std::ranges::reverse(views);
    return views;
  }

  /// A pure op reads all its operands before it writes. PyTorch does not: it raises, or it reads elements
  /// that it has just written. Only what works element by element may read the very tensor that it writes.
  bool may_read_what_it_writes(const Op& op) {
    const std::string& name = op.attributes.name;
    const bool is_elementwise = !find_operator(functional_name(name))->is_heavy &&
                                name.find("index") == name.npos && name.find("scatter") == name.npos;
    const Value written = tensor_of_[op.operands[0]];
    return std::ranges::any_of(op.operands | std::views::drop(1), [&](Value operand) {
      if (family_of(operand) != family_of(written)) return false;
      const Overlap overlap = overlap_of(source_, views_to(written), views_to(tensor_of_[operand]));
      return overlap == Overlap::Unknown || (overlap == Overlap::NoneOrAll && !is_elementwise);
    });
  }

  bool make_pure(const Op& op) {
    if (!can_be_functional(source_, op)) return false;
    if (!op.results.empty() && !returns_self(op, behaviour_.ops[position_])) return false;
    const Value tensor = tensor_of_[op.operands[0]];
    const Family* family = family_of(tensor);
    if (!family || family->held_until > position_ || may_read_what_it_writes(op)) return false;
    const bool is_alone = lives_alone(tensor);
    const bool can_scatter =
        family->inexact_until <= position_ && members_[tensor].exact_root == family->root;
    if (!is_alone && !(can_scatter && !is_forced_(op) && why_no_converter(source_, op).empty())) return false;

    Op pure{op.opcode, current(op.operands), {}, op.attributes, {}, op.location};
    pure.attributes.aliasing = Aliasing{.has_side_effects = behaviour_.ops[position_].has_side_effects};
    // The root's old contents are scattered into after the write, so the write must not reach them.
    if (!is_alone && tensor != family->root) pure.operands[0] = views_.clone(pure.operands[0]);
    const Value written =
        add(std::move(pure), source_.type(op.results.empty() ? op.operands[0] : op.result()));
    if (is_alone) {
      copies_[tensor] = written;
      found_family(tensor);
    } else {
      write_back(tensor, written);
    }
    return true;
  }

  void write_back(Value tensor, Value contents) {
    Family& family = *family_of(tensor);
    for (; tensor != family.root; tensor = base_of(tensor))
      contents = views_.put_back(taking(tensor), contents);
    copies_[tensor] = contents;
    members_[tensor].version = ++family.version;
  }

  /// A call that takes an exact member from the copy of its base.
  Op taking(Value tensor) {
    const Op& maker = *source_.producer(tensor);
    const Op* cut = cut_of(maker);
    const Op& source = cut ? *cut : maker;
    Op view{source.opcode, source.operands, {}, source.attributes, {}, source.location};
    for (Value& operand : view.operands) operand = copies_[tensor_of_[operand]];
    return cut ? views_.taking(view, first_items_.at(&maker), tensor - maker.results[0]) : view;
  }

  Value add(Op op, Type type) { return target_.append(std::move(op), {std::move(type)}).result(); }

  /// Takes a view again, and those that it is a view of, if its root has changed since.
  Value current(Value value) {
    const auto is_stale = [&](Value tensor) {
      return family_of(tensor) && members_[tensor].version != family_of(tensor)->version;
    };
    Values stale;
    for (Value tensor = tensor_of_[value]; is_stale(tensor); tensor = base_of(tensor))
      stale.push_back(tensor);
    for (Value tensor : stale | std::views::reverse) {
      copies_[tensor] = add(taking(tensor), source_.type(tensor));
      members_[tensor].version = family_of(tensor)->version;
    }
    return copies_[tensor_of_[value]];
  }

  Values current(Values values) {
    for (Value& value : values) value = current(value);
    return values;
  }

  void copy(const Op& op) {
    Op added{op.opcode, current(op.operands), {}, op.attributes, {}, op.location};
    for (const Region& nested : op.regions)
      added.regions.push_back(Functionaliser(nested, false, is_forced_).run());
    const Values& results = target_.append(std::move(added), source_.types(op.results)).results;
    for (size_t i = 0; i < results.size(); ++i) copies_[op.results[i]] = results[i];
    if (cut_of(op)) first_items_[&op] = results;
  }

  const Region& source_;
  const IsForced& is_forced_;
  const RegionBehaviour behaviour_;
  /// For each value, the first that names the same tensor. The other tables are indexed by that one.
  Values tensor_of_;
  std::vector<int> last_use_;
  std::vector<Member> members_;
  Values copies_;
  std::vector<Family> families_;
  /// The first copies of what each op unpacks, whose sizes tell where they lie.
  std::map<const Op*, Values> first_items_;
  Region target_;
  ViewWriter views_{target_};
  int position_ = 0;
};

}  // namespace

void make_functional(Program& program, const IsForced& is_forced) {
  for (Method& method : program.methods) method.body = Functionaliser(method.body, true, is_forced).run();
}

}  // namespace ferrule::aten
