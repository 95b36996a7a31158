// Builds host programs for tests.
#pragma once

#include <gtest/gtest.h>

#include <functional>

#include "aten/partition.h"

namespace ferrule::aten {

inline const Type kTensor{Type::Kind::Tensor};
inline const Type kInt{Type::Kind::Int};
inline const Type kBool{Type::Kind::Bool};
inline const Type kTensors{Type::Kind::List, {kTensor}};

class Sketch {
 public:
  using Body = std::function<Values(Sketch&, const Values&)>;

  /// `body` is given the parameters, and returns the results.
  static Region region(const std::vector<Type>& parameters, const Body& body);
  /// With one method, "forward", and that many weights.
  static Program program(const std::vector<Type>& parameters, const Body& body, int weights = 0);

  Value integer(int64_t value) { return constant({value}, kInt); }
  Value constant(Literal literal, Type type);
  Value undef(Type type) { return add({Opcode::Undef}, {std::move(type)})[0]; }
  Value weight(int64_t index) {
    return add({.opcode = Opcode::Weight, .attributes = {.index = index}}, {kTensor})[0];
  }
  Value list(Values items) { return add({Opcode::MakeList, std::move(items)}, {kTensors})[0]; }
  Value tuple(const Values& items) {
    return add({Opcode::MakeTuple, items}, {{Type::Kind::Tuple, region_.types(items)}})[0];
  }
  /// Of an operator that sketch.cpp has a schema for. Returns -1 if it has no result.
  Value call(const std::string& name, Values operands);
  void raise(const std::string& message);
  /// An If without results that raises if the condition holds.
  void guard(Value condition, const std::string& message);
  Values branch(Value condition, const Values& captures, const Body& then, const Body& otherwise);
  /// The body takes the trip, the carried and the invariants, and returns the carried.
  Values loop(Value trips, const Values& carried, const Values& invariants, const Body& body);
  /// Gives the op the line "test.py:N", where N counts the ops of its region from 1.
  Values add(Op op, std::vector<Type> types);

  const Type& type(Value value) const { return region_.type(value); }

  /// What the ops that follow run inside.
  std::vector<std::pair<std::string, std::string>> modules;

 private:
  Region region_;
};

/// The counted ops, with compiled segments in brackets and nested segments after a '>' for each level, as in
/// "[neg add] if >[relu] >raise".
std::string outline_of(const partition::Report& report);

std::string read_file(const std::string& path);

/// The message of the Error that `action` throws, which must have this code.
std::string error_of(Code code, const std::function<void()>& action);

}  // namespace ferrule::aten
