// Walks a host region, evaluating what is static and building tensor IR for the rest.
#pragma once

#include <map>

#include "aten/convert/shared_calls.h"

namespace ferrule::aten::converters {

/// A region under construction, and the weights that it can use.
struct Frame {
  ArrayScope& scope;
  std::map<int64_t, Array> weights;
};

Item item_of(const Literal& literal);
/// The bool that a number, or a tensor of one element, stands for.
Item truth_of(ArrayScope& scope, const Item& condition);

class Evaluator {
 public:
  /// Returns nothing where the region always raises, which it records as a check that fails.
  std::optional<Items> evaluate(Frame& frame, const Region& region, const Items& arguments);

 private:
  Items call(ArrayScope& scope, const Region& region, const Op& op, const Items& operands,
             bool is_write_step);
  /// Any other op.
  std::optional<Items> evaluate(Frame& frame, const Op& op, const Items& operands);
  std::optional<Items> conditional(Frame& frame, const Op& op, const Items& operands);
  std::optional<Items> build_case(Frame& frame, const Op& op, Array condition, const Items& captures);
  std::optional<Items> loop(Frame& frame, const Op& op, const Items& operands);
  std::optional<Items> unroll(Frame& frame, const Op& op, const Items& operands);
  Items build_loop(Frame& frame, const Op& op, const Items& operands);
  Items build_while(Frame& frame, const Op& op, const Items& operands);
  Items evaluate_returning(Frame& frame, const Region& region, const Items& arguments);

  /// How many more ops may be evaluated a second time, by unrolling or after a failed attempt. It keeps the
  /// time linear in the size of the program.
  int64_t repeats_left_ = 10'000;
  std::set<const Region*> visited_;
  SharedCalls calls_;
};

}  // namespace ferrule::aten::converters
