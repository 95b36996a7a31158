#include "passes/library/comparator.h"

#include <algorithm>
#include <map>
#include <optional>

namespace ferrule::passes::library {
namespace {

using namespace ir;

class Matcher {
 public:
  explicit Matcher(const Region& region)
      : region_(region), sides_(region.value_count()), forms_(region.value_count()) {
    for (size_t i = 0; i < region.parameters().size(); ++i) {
      sides_[region.parameters()[i]] = i % 2 == 0 ? kFirst : kSecond;
      forms_[region.parameters()[i]] = region.parameters()[i - i % 2];
    }
    for (const Op& op : region.ops()) classify(op);
  }

  std::vector<SortKey> keys() const {
    std::vector<SortKey> keys;
    for (std::optional<Value> rest = region_.results()[0]; rest; rest = take_key(*rest, keys)) {
      if (const std::optional<SortKey> last = ordering(*rest, false)) {
        keys.push_back(*last);
        return keys;
      }
    }
    return {};
  }

 private:
  static constexpr int kFirst = 1;
  static constexpr int kSecond = 2;

  /// Values get one form where they are the same function, of either element.
  void classify(const Op& op) {
    for (const Value result : op.results) {
      forms_[result] = result;
      for (const Value operand : op.operands) sides_[result] |= sides_[operand];
    }
    if (op.results.size() != 1 || !op.regions.empty()) return;
    const auto form = [&](Value value) { return forms_[value]; };
    // An equal op uses the form of this one's first operand, so only those users are searched.
    std::vector<const Op*>& candidates = users_[op.operands.empty() ? -1 : form(op.operands[0])];
    for (const Op* other : candidates) {
      if (other->opcode == op.opcode && other->attributes == op.attributes &&
          region_.type(other->result()) == region_.type(op.result()) &&
          std::ranges::equal(other->operands, op.operands, {}, form, form)) {
        forms_[op.result()] = other->result();
        return;
      }
    }
    candidates.push_back(&op);
  }

  /// A comparison of one element's key with the other's.
  const Op* key_comparison(Value value) const {
    const Op* op = region_.producer(value, Opcode::Compare);
    if (!op || is_complex(region_.type(op->operands[0]).element)) return nullptr;
    const Value a = op->operands[0];
    const Value b = op->operands[1];
    return forms_[a] == forms_[b] && sides_[a] * sides_[b] == kFirst * kSecond ? op : nullptr;
  }

  std::optional<SortKey> ordering(Value value, bool strict) const {
    const Op* op = key_comparison(value);
    if (!op) return std::nullopt;
    const std::string& direction = op->attributes[attr::direction];
    if (direction == "EQ" || direction == "NE" || (strict && direction[1] == 'E')) return std::nullopt;
    const bool descending = (direction[0] == 'G') == (sides_[op->operands[0]] == kFirst);
    return SortKey{op->operands[0], descending, op->attributes[attr::total_order]};
  }

  bool tests(Value value, std::string_view direction, const SortKey& key) const {
    const Op* op = key_comparison(value);
    return op && op->attributes[attr::direction] == direction &&
           forms_[op->operands[0]] == forms_[key.value] &&
           op->attributes[attr::total_order] == key.total_order;
  }

  /// Matches `before or (tied and rest)` and `tied ? rest : before`. Adds the key and returns `rest`.
  std::optional<Value> take_key(Value value, std::vector<SortKey>& keys) const {
    const Op* either = region_.producer(value, Opcode::Or);
    const Op* choice = region_.producer(value, Opcode::Select);
    for (int i = 0; i < 2 && (either || choice); ++i) {
      const std::optional<SortKey> key =
          ordering(either ? either->operands[i] : choice->operands[1 + i], true);
      if (!key) continue;
      std::optional<Value> rest;
      if (choice && tests(choice->operands[0], i == 0 ? "NE" : "EQ", *key)) rest = choice->operands[2 - i];
      const Op* both = either ? region_.producer(either->operands[1 - i], Opcode::And) : nullptr;
      for (int j = 0; j < 2 && both; ++j) {
        if (tests(both->operands[j], "EQ", *key)) rest = both->operands[1 - j];
      }
      if (!rest) continue;
      keys.push_back(*key);
      return rest;
    }
    return std::nullopt;
  }

  const Region& region_;
  /// For each value, the elements that it depends on.
  std::vector<int> sides_;
  Values forms_;
  std::map<Value, std::vector<const Op*>> users_;
};

}  // namespace

std::vector<SortKey> find_sort_keys(const Region& comparator) { return Matcher(comparator).keys(); }

}  // namespace ferrule::passes::library
