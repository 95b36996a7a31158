// Local rewrites of the body of an exported program.
#pragma once

#include <functional>
#include <initializer_list>

#include "aten/exported.h"

namespace ferrule::aten::exported {

/// Stands for an argument that is None or left out.
inline constexpr Value kAbsent = -1;

/// The body that is being built. Adding to it invalidates references to its ops and types.
class Editor {
 public:
  using Arguments = std::vector<std::pair<std::string, Value>>;
  /// Is given the result of each op that has just one, as soon as the op is copied. Returns the value that
  /// later ops use in its place; where that is another, the op goes.
  using Rule = std::function<Value(Editor&, Value)>;

  static void apply(Program& program, const Rule& rule);

  const Region& region() const { return region_; }
  const Type& type(Value value) const { return region_.type(value); }
  /// Whether nothing writes to its memory.
  bool is_steady(Value value) const { return value >= std::ssize(is_written_) || !is_written_[value]; }
  /// The index of the weight that it is, if that is steady; otherwise -1.
  int64_t steady_weight(Value value) const;
  /// Whether it is the first result of one of these operators.
  bool is_made_by(Value value, std::initializer_list<std::string_view> names) const;
  /// Of the call that makes `result`.
  Value argument(Value result, std::string_view name) const;
  /// Null unless the value is a constant of this kind.
  template <typename T>
  const T* literal(Value value) const {
    const Op* op = value == kAbsent ? nullptr : region_.producer(value, Opcode::Constant);
    return op ? std::get_if<T>(&op->attributes.literal.value) : nullptr;
  }

  /// A call has the source line and the modules of the op that was last copied. Absent arguments become None.
  Value call(std::string_view name, const Arguments& arguments, Type type);
  /// The call that makes `result` once more, with some other arguments.
  Value repeat(Value result, const Arguments& changes, Type type);
  Value weight(int64_t index, Type type);
  Value integer(int64_t value);
  Value integers(const Dims& values);
  Value dtype(ElementType element);

 private:
  Value constant(Literal literal, Type type);

  Region region_;
  std::vector<bool> is_written_;
  size_t current_ = 0;
};

/// For each value of the body, whether anything may write to its memory.
std::vector<bool> find_written(const Program& program);
/// Removes what is computed from weights and constants alone and never used, and assertions of its type.
void drop_unused_constants(Program& program);
/// Returns the old index of each weight that stays.
Dims drop_unused_weights(Exported& exported);

}  // namespace ferrule::aten::exported
