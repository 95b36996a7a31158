#include "aten/policy/overlap.h"

#include <algorithm>
#include <limits>

#include "aten/query.h"

namespace ferrule::aten {
namespace {

constexpr int64_t kEnd = std::numeric_limits<int64_t>::max();

bool is_one_of(const Op& op, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, without_overload(op.attributes.name)) > 0;
}

/// Whether the op gives its operand as it is, or else a copy.
bool changes_no_place(const Op& op) {
  return is_one_of(op, {"aten::alias", "aten::contiguous", "aten::cpu", "aten::detach", "aten::dropout",
                        "aten::to", "aten::type_as"});
}

/// An integer: a constant, or else a value of the region. A negative one counts from the end of its axis.
struct Number {
  int64_t constant = 0;
  Value value = -1;

  bool is_constant() const { return value < 0; }
  bool operator==(const Number&) const = default;
};

bool is_at_most(Number a, Number b) {
  return a == b || (a.is_constant() && b.is_constant() && (a.constant < 0) == (b.constant < 0) &&
                    a.constant <= b.constant);
}

/// The positions that `select`, `slice` or `narrow` keeps.
struct Span {
  Number axis;
  Number begin;
  /// Absent where only the length is given, and it or the beginning is not known.
  std::optional<Number> end;
  Number step{1};

  bool operator==(const Span&) const = default;
  bool is_whole() const { return begin == Number{0} && end == Number{kEnd} && step == Number{1}; }
  bool precedes(const Span& other) const { return end && is_at_most(*end, other.begin); }
  bool interleaves(const Span& other) const {
    return step == other.step && step.constant > 1 && is_at_most({0}, begin) &&
           is_at_most({0}, other.begin) && (begin.constant - other.begin.constant) % step.constant != 0;
  }
};

std::optional<Span> span_of(const Region& region, const Op& op) {
  const std::vector<std::string>& names = op.attributes.argument_names;
  const bool selects = op.attributes.name == "aten::select.int";
  const bool narrows = op.attributes.name == "aten::narrow";
  if (names.empty() || (!selects && !narrows && op.attributes.name != "aten::slice.Tensor"))
    return std::nullopt;
  // A negative constant is made to count from the start where `count` is known.
  const auto number = [&](std::string_view name, int64_t absent, int64_t count) -> Number {
    const auto found = std::ranges::find(names, name);
    if (found == names.end()) return {absent};
    const Literal* literal = constant_argument(region, op, name);
    if (!literal) return {.value = op.operands[found - names.begin()]};
    const int64_t* given = std::get_if<int64_t>(&literal->value);
    if (!given) return {absent};
    return {*given < 0 && count >= 0 ? std::max<int64_t>(*given + count, 0) : *given};
  };
  const std::optional<Dims>& dims = region.type(op.operands[0]).dims;
  const Number axis = number("dim", 0, dims ? std::ssize(*dims) : kUnknownExtent);
  const bool has_extent = dims && axis.is_constant() && axis.constant < std::ssize(*dims);
  const int64_t extent = has_extent ? (*dims)[axis.constant] : kUnknownExtent;
  if (!selects && !narrows)
    return Span{axis, number("start", 0, extent), number("end", kEnd, extent), number("step", 1, 0)};
  Span span{axis, number(selects ? "index" : "start", 0, extent)};
  const Number length = number("length", 1, kUnknownExtent);
  int64_t end = 0;
  if (span.begin.is_constant() && length.is_constant() &&
      !__builtin_add_overflow(span.begin.constant, length.constant, &end))
    span.end = Number{span.begin.constant < 0 && end >= 0 ? kEnd : end};
  return span;
}

/// Whether two calls do the same to their first operands.
bool are_alike(const Region& region, const Op& a, const Op& b) {
  const auto is_same = [&](Value x, Value y) {
    const Op* left = region.producer(x, Opcode::Constant);
    const Op* right = region.producer(y, Opcode::Constant);
    return x == y || (left && right && left->attributes.literal == right->attributes.literal);
  };
  return a.opcode == Opcode::Call && a.attributes.name == b.attributes.name && a.results.size() == 1 &&
         a.attributes.argument_names == b.attributes.argument_names &&
         std::equal(a.operands.begin() + 1, a.operands.end(), b.operands.begin() + 1, b.operands.end(),
                    is_same);
}

}  // namespace

bool cuts_apart(const Op& op) {
  return op.attributes.name == "aten::tensor_split.sections" ||
         is_one_of(op, {"aten::chunk", "aten::split", "aten::split_with_sizes", "aten::unbind",
                        "aten::unsafe_chunk", "aten::unsafe_split", "aten::unsafe_split_with_sizes"});
}

Overlap overlap_of(const Region& region, Values first, Values second) {
  const auto keeps_places = [&](Value view) {
    const Op& op = *region.producer(view);
    const std::optional<Span> span = is_one_of(op, {"aten::slice"}) ? span_of(region, op) : std::nullopt;
    return changes_no_place(op) || (span && span->is_whole());
  };
  std::erase_if(first, keeps_places);
  std::erase_if(second, keeps_places);
  // Up to here the two are the same, unless they are disjoint.
  for (size_t i = 0; i < std::min(first.size(), second.size()); ++i) {
    if (first[i] == second[i]) continue;
    const Op& a = *region.producer(first[i]);
    const Op& b = *region.producer(second[i]);
    if (&a == &b) {
      const Op* list = a.opcode == Opcode::Unpack ? region.producer(a.operands[0]) : nullptr;
      return list && cuts_apart(*list) ? Overlap::None : Overlap::Unknown;
    }
    const std::optional<Span> x = span_of(region, a);
    const std::optional<Span> y = span_of(region, b);
    if (x && y && x->axis == y->axis) {
      if (x->precedes(*y) || y->precedes(*x) || x->interleaves(*y)) return Overlap::None;
      const int selects = is_one_of(a, {"aten::select"}) + is_one_of(b, {"aten::select"});
      if (selects == 2 || (selects == 0 && x->end && *x == *y)) continue;
    }
    if (!are_alike(region, a, b)) return Overlap::Unknown;
  }
  return first.size() == second.size() ? Overlap::NoneOrAll : Overlap::Unknown;
}

}  // namespace ferrule::aten
