// Writes the ops that take a view again, and those that put its new contents back into what it views.
#pragma once

#include <map>

#include "aten/graph.h"

namespace ferrule::aten {

/// Whether the call is sure to give a view of its first operand, and a ViewWriter can put that back.
bool can_put_back(const Region& region, const Op& call);

class ViewWriter {
 public:
  explicit ViewWriter(Region& target) : target_(target) {}

  /// Further ops take its location and modules.
  void write_for(const Op& op) { cause_ = &op; }

  /// A call that takes one item of the list that `cut` makes, for which `cuts_apart` holds, from the same
  /// tensor. It is not added. `items` are all of them, and all values are those of the target.
  Op taking(const Op& cut, const Values& items, size_t index);
  /// The first operand of `view`, with these contents in the view's place. Its operands are the target's.
  Value put_back(Op view, Value contents);
  Value clone(Value tensor);

 private:
  Op make_call(std::string name, std::vector<std::string> names, Values operands) const;
  /// The result has the type of `like`.
  Value call(std::string name, std::vector<std::string> names, Values operands, Value like);
  Value integer_call(std::string name, Value a, Value b);
  Value constant(Literal literal, Type type = {Type::Kind::Int});
  Value size(Value tensor, Value axis);
  Op as_slice(const Op& narrow);

  Region& target_;
  const Op* cause_ = nullptr;
  /// By the first item of a list: where the items begin, as far as that has been needed.
  std::map<Value, Values> bounds_;
};

}  // namespace ferrule::aten
