#include "ir/sharding.h"

#include <algorithm>
#include <numeric>

#include "ir/rules/rules.h"

namespace ferrule::ir {
namespace {

bool is_even(const Dims& parts, int64_t count) {
  if (std::ssize(parts) % count != 0) return false;
  Dims room(count, std::ssize(parts) / count);
  return std::ranges::all_of(parts, [&](int64_t part) { return part >= 0 && room[part]-- > 0; });
}

template <typename Part>
Dims tabulate(size_t size, const Part& part) {
  Dims parts(size);
  for (size_t rank = 0; rank < size; ++rank) parts[rank] = part(rank);
  return parts;
}

}  // namespace

Split::Split(int64_t count, Dims parts)
    : count_(count), parts_(count == 1 ? nullptr : std::make_shared<const Dims>(std::move(parts))) {}

Split::Split(Dims parts) {
  if (parts.empty()) return;
  const int64_t last = std::ranges::max(parts);
  require(last >= 0 && last < std::ssize(parts) && is_even(parts, last + 1),
          "expected as many devices for each part, found the parts ", parts);
  *this = Split(last + 1, std::move(parts));
}

Split Split::operator*(const Split& minor) const {
  if (is_whole() || minor.is_whole()) return is_whole() ? minor : *this;
  return {count_ * minor.count_, tabulate(parts_->size(), [&](int64_t rank) {
            return part(rank) * minor.count_ + minor.part(rank);
          })};
}

Split Split::major(int64_t count) const {
  if (count == 1 || count == count_) return count == 1 ? Split() : *this;
  return {count, tabulate(parts_->size(), [&](int64_t rank) { return part(rank) / (count_ / count); })};
}

Split Split::minor(int64_t count) const {
  if (count == 1 || count == count_) return count == 1 ? Split() : *this;
  return {count, tabulate(parts_->size(), [&](int64_t rank) { return part(rank) % count; })};
}

bool Split::starts_with(const Split& prefix) const {
  if (prefix.is_whole() || parts_ == prefix.parts_) return true;
  if (count_ % prefix.count_ != 0) return false;
  const int64_t rest = count_ / prefix.count_;
  return std::ranges::equal(*parts_, *prefix.parts_, {}, [&](int64_t part) { return part / rest; });
}

bool Split::is_independent_of(const Split& other) const {
  if (is_whole() || other.is_whole()) return true;
  const Split both = *this * other;
  return is_even(*both.parts_, both.count_);
}

bool Split::determines(const Split& other) const {
  if (other.is_whole()) return true;
  Dims theirs(count_, -1);
  for (int64_t rank = 0; rank < std::ssize(*other.parts_); ++rank) {
    int64_t& known = theirs[part(rank)];
    if (known >= 0 && known != other.part(rank)) return false;
    known = other.part(rank);
  }
  return true;
}

Split Split::common_prefix(const Split& other) const {
  const int64_t most = std::gcd(count_, other.count_);
  for (int64_t count = most; count > 1; --count) {
    if (most % count == 0 && other.starts_with(major(count))) return major(count);
  }
  return {};
}

Split Split::independent_prefix(const Split& other) const {
  for (int64_t count = count_; count > 1; --count) {
    if (count_ % count == 0 && major(count).is_independent_of(other)) return major(count);
  }
  return {};
}

bool Sharding::is_replicated() const {
  return unreduced.is_whole() && std::ranges::all_of(dims, &Split::is_whole);
}

Split Sharding::tiles(int64_t except) const {
  Split all;
  for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
    if (axis != except) all = all * dims[axis];
  }
  return all * unreduced;
}

Type Sharding::local(const Type& whole) const {
  Type share = whole;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    share.dims[axis] = ceil_div(whole.dims[axis], dims[axis].count());
  return share;
}

Attributes to_attributes(const Constraint& constraint) {
  const Sharding& sharding = constraint.sharding;
  Attributes attributes;
  const auto set = [&](Key<Dims> name, const Dims& values) {
    if (!values.empty()) attributes.set(name, values);
  };
  for (size_t axis = 0; axis < sharding.dims.size(); ++axis)
    set(Key<Dims>(cat(axis)), sharding.dims[axis].parts());
  set(attr::unreduced, sharding.unreduced.parts());
  if (sharding.reduction != Opcode::Add) attributes.set(attr::reduction, cat(sharding.reduction));
  set(attr::open, constraint.open);
  set(attr::replicated, constraint.replicated.parts());
  return attributes;
}

Split to_split(const Dims& parts, int64_t devices) {
  require(parts.empty() || std::ssize(parts) == devices, "expected a part for each of ", devices,
          " devices, found ", parts);
  return Split(parts);
}

Constraint to_constraint(const Attributes& attributes, int64_t rank, int64_t devices) {
  Split used;
  const auto read = [&](Key<Dims> name) {
    if (!attributes.has(name)) return Split();
    Split split = to_split(attributes[name], devices);
    require(split.is_independent_of(used), "a sharding uses the same devices twice");
    used = used * split;
    return split;
  };
  Constraint constraint;
  Sharding& sharding = constraint.sharding;
  for (int64_t axis = 0; axis < rank; ++axis) sharding.dims.push_back(read(Key<Dims>(cat(axis))));
  sharding.unreduced = read(attr::unreduced);
  constraint.replicated = read(attr::replicated);
  if (!sharding.unreduced.is_whole() && attributes.has(attr::reduction)) {
    const std::optional<Opcode> reduction = find_opcode(attributes[attr::reduction]);
    require(reduction == Opcode::Maximum || reduction == Opcode::Minimum,
            "expected the reduction of a sharding to be maximum or minimum");
    sharding.reduction = reduction.value_or(Opcode::Add);
  }
  if (attributes.has(attr::open)) constraint.open = attributes[attr::open];
  require_axes("open", constraint.open, rank);
  return constraint;
}

}  // namespace ferrule::ir
