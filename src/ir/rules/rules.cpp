#include "ir/rules/rules.h"

#include <algorithm>

#include "ir/verify.h"

namespace ferrule::ir::rules {
namespace {

std::string describe_kinds(int kinds) {
  constexpr std::string_view kNames[] = {"bool", "signed integer", "unsigned integer", "float", "complex"};
  std::string text;
  for (size_t bit = 0; bit < std::size(kNames); ++bit) {
    if (kinds >> bit & 1) text += cat(text.empty() ? "" : " or ", kNames[bit]);
  }
  return text;
}

void check_class(const Subject& op, int64_t devices) {
  const OpClass op_class = class_of(op.opcode());
  if (op_class != OpClass::Control && op_class != OpClass::External && op.opcode() != Opcode::Manual) {
    for (int64_t i = 0; i < op.operand_count(); ++i) require_kind("an operand", op.operand(i), kData);
    for (int64_t i = 0; i < op.result_count(); ++i) require_kind("a result", op.result(i), kData);
  }
  switch (op_class) {
    case OpClass::Source: return check_source(op);
    case OpClass::Elementwise: return check_elementwise(op);
    case OpClass::Movement: return check_movement(op);
    case OpClass::Combining: return check_combining(op);
    case OpClass::Compound: return check_compound(op);
    case OpClass::Control: return check_control(op);
    case OpClass::External: return check_external(op);
    case OpClass::Distributed: return check_distributed(op, devices);
  }
}

}  // namespace

void check_type(const Type& type) {
  if (type.rank() > kMaxRank) {
    fail(Code::ResourceExhausted, "an array has rank ", type.rank(), ", above the limit of ", kMaxRank);
  }
  require(type.element != ElementType::Token || type.rank() == 0, "a token has no axes, found ", type);
  __int128_t bytes = byte_width(type.element);
  for (int64_t size : type.dims) {
    require(size >= 0, "sizes cannot be negative, found ", type);
    bytes *= std::max<int64_t>(size, 1);
    if (bytes > kMaxExtent) {
      fail(Code::ResourceExhausted, "an array of type ", type, " is above the limit of ", kMaxExtent,
           " bytes");
    }
  }
}

void check_op(const Region& region, const Op& op, int64_t devices) {
  try {
    for (Value result : op.results) check_type(region.type(result));
    check_class(Subject(region, op), devices);
  } catch (const Error& error) {
    fail(error.code(), describe(op), ": ", error.what());
  }
}

void require_kind(std::string_view what, const Type& type, int kinds) {
  if (kinds >> static_cast<int>(kind(type.element)) & 1) return;
  fail(Code::InvalidArgument, "expected ", what, " of ", describe_kinds(kinds), " type, found ", type);
}

void Subject::require_counts(int64_t operands, int64_t results, int64_t regions) const {
  require_equal("the number of operands", operand_count(), operands);
  require_equal("the number of results", result_count(), results);
  require_equal("the number of regions", region_count(), regions);
}

const Type& Subject::operand(int64_t position) const {
  require(position >= 0 && position < operand_count(), "too few operands: found ", operand_count());
  return region_.type(op_.operands[position]);
}

const Type& Subject::result(int64_t position) const {
  require(position >= 0 && position < result_count(), "too few results: found ", result_count());
  return region_.type(op_.results[position]);
}

void Subject::require_result(const Type& expected, int64_t position) const {
  require_equal("the result", result(position), expected);
}

void Subject::require_region(int64_t position, const std::vector<Type>& parameters,
                             const std::vector<Type>& results) const {
  const Region& body = region(position);
  require_equal(cat("the parameters of region ", position), body.types(body.parameters()), parameters);
  require_equal(cat("the results of region ", position), body.types(body.results()), results);
}

int64_t Subject::integer(Key<int64_t> name, int64_t lowest, int64_t highest) const {
  const int64_t value = attributes()[name];
  require(value >= lowest && value <= highest, "expected ", name, " to be from ", lowest, " to ", highest,
          ", found ", value);
  return value;
}

const Dims& Subject::axes(Key<Dims> name, int64_t rank) const {
  const Dims& values = attributes()[name];
  require_axes(name.name, values, rank);
  return values;
}

const Dims& Subject::ascending_axes(Key<Dims> name, int64_t rank) const {
  const Dims& values = axes(name, rank);
  require(std::ranges::is_sorted(values), "expected ", name, " to ascend, found ", values);
  return values;
}

const Dims& Subject::permutation(Key<Dims> name, int64_t rank) const {
  sizes(name, rank, 0);
  return axes(name, rank);
}

const Dims& Subject::sizes(Key<Dims> name, int64_t count, int64_t lowest) const {
  const Dims& values = attributes()[name];
  require(values.size() == count, "expected ", name, " to have ", count, " entries, found ", values);
  for (int64_t value : values) {
    require(value >= lowest && value <= kMaxExtent, "expected ", name, " to be from ", lowest, " to ",
            kMaxExtent, ", found ", values);
  }
  return values;
}

const Dims& Subject::paddings(Key<Dims> name, int64_t count) const { return sizes(name, count, -kMaxExtent); }

const std::string& Subject::choice(Key<std::string> name,
                                   std::initializer_list<std::string_view> allowed) const {
  const std::string& value = attributes()[name];
  require(std::ranges::count(allowed, value) > 0, "expected ", name, " to be one of ", allowed, ", found '",
          value, "'");
  return value;
}

}  // namespace ferrule::ir::rules
