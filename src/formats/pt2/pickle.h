// Reads Python's pickles as plain data. Nothing is imported, looked up or called: where Python would call a
// function, the result is a node that says so.
#pragma once

#include <cstdint>
#include <deque>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::formats {

/// A graph, which may have cycles.
class Pickle {
 public:
  static constexpr size_t kMostBytes = 1 << 16;

  struct Node {
    enum class Kind : uint8_t {
      None,
      /// `integer`, for a bool too.
      Integer,
      /// Its value is not kept.
      Real,
      Text,
      /// A tuple or a list.
      Sequence,
      /// Keys and values, alternating.
      Dict,
      /// `text`, as in "torch.float32".
      Global,
      /// The callee and the sequence of its arguments, and then whatever is given to the result.
      Call,
      /// The one item by which the pickle names something outside itself.
      Persistent,
    };

    Kind kind = Kind::None;
    int64_t integer = 0;
    std::string text;
    std::vector<const Node*> items;

    /// These throw InvalidArgument where the node is not as they expect.
    const Node& as(Kind expected) const;
    const Node& operator[](size_t position) const;
    /// Of a call; empty where the callee is no global, or this is no call.
    std::string_view callee() const;
  };

  /// Takes the binary protocols, 2 to 5. Throws InvalidArgument for what is malformed, Unimplemented for an
  /// opcode that tensors have no use for, and ResourceExhausted beyond `kMostBytes`.
  explicit Pickle(std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const Node& root() const { return *root_; }

 private:
  std::deque<Node> nodes_;
  const Node* root_ = nullptr;
};

}  // namespace ferrule::formats
