#include "formats/pt2/pickle.h"

#include <map>

#include "base/error.h"
#include "formats/bytes.h"

namespace ferrule::formats {
namespace {

using Node = Pickle::Node;
using NodeKind = Node::Kind;

template <typename... Parts>
[[noreturn]] void malformed(const Parts&... parts) {
  fail(Code::InvalidArgument, "the pickle is malformed: ", parts...);
}

/// Python's stack machine. Each opcode makes at most one node, and moves each item off the stack once.
class Machine {
 public:
  Machine(std::string_view bytes, std::deque<Node>& nodes) : rest_(bytes), nodes_(nodes) {}

  const Node* run() {
    for (uint8_t opcode = 0; (opcode = next<uint8_t>()) != '.';) step(opcode);
    return &top();
  }

 private:
  void step(uint8_t opcode) {
    switch (opcode) {
      case 0x80: take(1); return;  // PROTO
      case 0x95: take(8); return;  // FRAME
      case '(': marks_.push_back(stack_.size()); return;
      case 'N': return push({});
      case 0x88: return push({NodeKind::Integer, 1});
      case 0x89: return push({NodeKind::Integer, 0});
      case 'K': return push({NodeKind::Integer, next<uint8_t>()});
      case 'M': return push({NodeKind::Integer, next<uint16_t>()});
      case 'J': return push({NodeKind::Integer, next<int32_t>()});
      case 0x8a: return push({NodeKind::Integer, long_integer(take(next<uint8_t>()))});
      case 'G': take(8); return push({NodeKind::Real});
      case 0x8c: return push({NodeKind::Text, 0, std::string(take(next<uint8_t>()))});
      case 'X': return push({NodeKind::Text, 0, std::string(take(next<uint32_t>()))});
      case ')':
      case ']': return push({NodeKind::Sequence});
      case '}': return push({NodeKind::Dict});
      case 0x85:
      case 0x86:
      case 0x87: return combine(NodeKind::Sequence, opcode - 0x84);
      case 't': return combine(NodeKind::Sequence, count_to_mark());
      case 'R':
      case 0x81: return combine(NodeKind::Call, 2);
      case 'Q': return combine(NodeKind::Persistent, 1);
      case 'a': return extend(NodeKind::Sequence, 1);
      case 'e': return extend(NodeKind::Sequence, count_to_mark());
      case 's': return extend(NodeKind::Dict, 2);
      case 'u': return extend(NodeKind::Dict, count_to_mark());
      case 'b': return extend(NodeKind::Call, 1);
      case 'c': {
        const std::string_view module = line();
        return push_global(module, line());
      }
      case 0x93: {
        const std::vector<const Node*> names = pop(2);
        return push_global(names[0]->as(NodeKind::Text).text, names[1]->as(NodeKind::Text).text);
      }
      case 'q': return remember(next<uint8_t>());
      case 'r': return remember(next<uint32_t>());
      case 0x94: return remember(memo_.size());
      case 'h': return recall(next<uint8_t>());
      case 'j': return recall(next<uint32_t>());
      default: fail(Code::Unimplemented, "the pickle has the unsupported opcode ", int{opcode});
    }
  }

  std::string_view take(size_t size) {
    if (size > rest_.size()) malformed("it ends early");
    const std::string_view taken = rest_.substr(0, size);
    rest_.remove_prefix(size);
    return taken;
  }

  template <typename T>
  T next() {
    return integer_at<T>(take(sizeof(T)), 0);
  }

  std::string_view line() {
    const std::string_view text = take(rest_.find('\n'));
    take(1);
    return text;
  }

  static int64_t long_integer(std::string_view bytes) {
    if (bytes.size() > 8) fail(Code::Unimplemented, "the pickle has an integer of more than 64 bits");
    std::string wide(bytes);
    wide.resize(8, !bytes.empty() && (bytes.back() & 0x80) != 0 ? '\xff' : '\0');
    return integer_at<int64_t>(wide, 0);
  }

  void push(Node node) { stack_.push_back(&nodes_.emplace_back(std::move(node))); }

  void push_global(std::string_view module, std::string_view name) {
    // Remembered texts could otherwise make many long names of a short pickle.
    constexpr size_t kLongestName = 256;
    if (module.size() + name.size() > kLongestName) malformed("a name is too long");
    push({NodeKind::Global, 0, cat(module, '.', name)});
  }

  size_t above_mark() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  size_t count_to_mark() {
    if (marks_.empty()) malformed("a mark is missing");
    const size_t count = above_mark();
    marks_.pop_back();
    return count;
  }

  Node& top() {
    if (above_mark() == 0) malformed("an operand is missing");
    return *stack_.back();
  }

  std::vector<const Node*> pop(size_t count) {
    if (count > above_mark()) malformed("an operand is missing");
    std::vector<const Node*> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  void combine(NodeKind kind, size_t count) { push({.kind = kind, .items = pop(count)}); }

  /// A call may have made a container, such as an OrderedDict.
  void extend(NodeKind kind, size_t count) {
    const std::vector<const Node*> items = pop(count);
    Node& target = top();
    if ((target.kind != kind && target.kind != NodeKind::Call) || (kind == NodeKind::Dict && count % 2 != 0))
      malformed("items are added to what cannot hold them");
    target.items.insert(target.items.end(), items.begin(), items.end());
  }

  void remember(size_t key) { memo_[key] = &top(); }

  void recall(size_t key) {
    const auto found = memo_.find(key);
    if (found == memo_.end()) malformed("it refers to an object that it has not made");
    stack_.push_back(found->second);
  }

  std::string_view rest_;
  std::deque<Node>& nodes_;
  std::vector<Node*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, Node*> memo_;
};

}  // namespace

const Node& Node::as(Kind expected) const {
  constexpr const char* kNames[] = {"None",   "an integer", "a real number", "a string", "a sequence",
                                    "a dict", "a global",   "a call",        "a storage"};
  require(kind == expected, "expected ", kNames[static_cast<int>(expected)], " in the pickle, but found ",
          kNames[static_cast<int>(kind)]);
  return *this;
}

const Node& Node::operator[](size_t position) const {
  require(position < items.size(), "expected more than ", items.size(), " items in the pickle");
  return *items[position];
}

std::string_view Node::callee() const {
  return kind == Kind::Call && items[0]->kind == Kind::Global ? items[0]->text : std::string_view();
}

Pickle::Pickle(std::string_view bytes) {
  if (bytes.size() > kMostBytes)
    fail(Code::ResourceExhausted, "the pickle is larger than the limit of ", kMostBytes, " bytes");
  root_ = Machine(bytes, nodes_).run();
}

}  // namespace ferrule::formats
