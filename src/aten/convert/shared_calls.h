// A model repeats its layers, and a program with varying sizes is converted again for each new size. So each
// call of an operator becomes a call of a function, which is written once for all operands that look alike.
#pragma once

#include <string>
#include <unordered_map>

#include "aten/convert/item.h"

namespace ferrule::aten::converters {

class SharedCalls {
 public:
  /// As `convert_call`. The functions go to the ledger, and their ops have no locations.
  Item convert(ArrayScope& scope, const aten::Attributes& attributes, const Items& operands);

 private:
  struct Written {
    /// It keeps the arrays of the result.
    std::unique_ptr<ArrayScope> scope;
    Item result;
    std::string callee;
    /// With the status last, if there are checks.
    std::vector<Type> types;
  };

  Written write(Ledger& ledger, const aten::Attributes& attributes, const Items& operands) const;

  std::unordered_map<std::string, Written> known_;
  /// Of the current call: all that converters can see of it, and its distinct arrays.
  std::string key_;
  Arrays arrays_;
};

}  // namespace ferrule::aten::converters
