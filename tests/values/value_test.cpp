#include "ferrule/value.h"

#include <cmath>

#include "support.h"

namespace ferrule {
namespace {

using enum ElementType;

std::string type_of(const Value& value) { return to_string(value.type()); }

TEST(Value, HoldsEachKind) {
  const Value all = Value::tuple({{},
                                  true,
                                  3,
                                  2.0,
                                  "é\n",
                                  zeros(F32, {2, 3}),
                                  Value::list({1, 2}),
                                  Value::dict({{"k", Value::tuple({1})}})});
  EXPECT_EQ(to_string(all), R"((None, True, 3, 2.0, "é\n", float32[2,3], [1, 2], {"k": (1,)}))");
  EXPECT_EQ(type_of(all), "Tuple[None, bool, int, float, str, Tensor, List[int], Dict[str, Tuple[int]]]");
  EXPECT_EQ(all[7]["k"][0].as_int(), 1);
  EXPECT_EQ(all[2].as_float(), 3.0);
  EXPECT_NE(all[1], Value(1));
  EXPECT_NE(Value::list({1}), Value::tuple({1}));
}

TEST(Value, SaysWhatAnAccessorFound) {
  EXPECT_ERROR(Value(zeros(I64, {2})).as_int(), "INVALID_ARGUMENT: expected int, got int64[2]");
  EXPECT_ERROR(Value().size(), "INVALID_ARGUMENT: expected a tuple, list or dict, got None");
  EXPECT_ERROR(Value::list({1})[1], "OUT_OF_RANGE: there is no item 1 among 1");
  EXPECT_ERROR(Value::dict({{"a", 1}})["b"], R"(NOT_FOUND: a dict has no key "b"; it has ["a"])");
  EXPECT_ERROR(Value::placeholder({F32, {2}}).as_tensor(),
               "FAILED_PRECONDITION: the placeholder float32[2] has no data to read");
  EXPECT_ERROR_WITH(Value(UINT64_MAX), "OUT_OF_RANGE");
  EXPECT_ERROR_WITH(Value(static_cast<const char*>(nullptr)), "null pointer");
}

TEST(Value, EmptyContainersCarryTheirTypes) {
  EXPECT_EQ(type_of(Value::list({}, ValueType::String)), "List[str]");
  EXPECT_EQ(type_of(Value::dict({}, ValueType::Int, ValueType::Tensor)), "Dict[int, Tensor]");
  EXPECT_EQ(type_of(Value::tuple()), "Tuple[()]");
  EXPECT_EQ(type_of(Value::list()), "List[?]");
  EXPECT_EQ(type_of(Value::list({Value::list(), Value::list({1.5})})[0]), "List[float]");
}

TEST(Value, AMixedListNamesTheIndex) {
  EXPECT_ERROR_WITH(Value::list({1, 2, "three"}), "INVALID_ARGUMENT: list[2]: expected int, got str");
  EXPECT_ERROR_WITH(Value::list({1, {}}), "list[1]: expected int, got None");
  EXPECT_ERROR(Value::list({Value::list({"a"})}, ValueType::parse("List[int]")),
               "INVALID_ARGUMENT: list[0][0]: expected int, got str");
  EXPECT_EQ(type_of(Value::list({1, {}}, ValueType::optional(ValueType::Int))), "List[Optional[int]]");
  EXPECT_EQ(to_string(Value::list({1, "a"}, ValueType::Any)), R"([1, "a"])");
}

TEST(Value, DictsKeepTheirOrderAndFindEveryKey) {
  Value::Entries entries;
  for (int i = 0; i < 101; ++i) entries.emplace_back(i * 37 % 101, i);
  const Value dict = Value::dict(entries);
  for (int i = 0; i < 101; ++i) {
    EXPECT_EQ(dict.keys()[i], entries[i].first);
    EXPECT_EQ(dict[entries[i].first].as_int(), i);
  }
  EXPECT_EQ(dict.find("0"), nullptr);
  EXPECT_EQ(Value::dict({{true, 1}, {false, 2}})[false].as_int(), 2);
  EXPECT_EQ(type_of(Value::dict({{0.5, 1}, {1.5, "a"}})), "Dict[float, Any]");
}

TEST(Value, RefusesBadKeys) {
  EXPECT_ERROR_WITH(Value::dict({{"a", 1}, {"b", 2}, {"a", 3}}), "the key \"a\" twice");
  EXPECT_ERROR_WITH(Value::dict({{"a", 1}, {2, 2}}), "dict.keys()[1]: expected str, got int");
  EXPECT_ERROR_WITH(Value::dict({{Value::tuple(), 1}}), "keys are str, int, float or bool");
  EXPECT_ERROR_WITH(Value::dict({{std::nan(""), 1}}), "NaN");
}

TEST(Value, NestingIsBounded) {
  Value value;
  for (int i = 0; i < kDeepestValue; ++i) value = Value::list({value});
  EXPECT_EQ(ValueType::parse(type_of(value)), value.type());
  EXPECT_ERROR_WITH(Value::tuple({value}), "nests deeper than 256");
}

TEST(ValueType, ReadsWhatItPrints) {
  for (const char* text :
       {"None", "Any", "Tuple[()]", "List[?]", "Dict[str, Tuple[Optional[Tensor], List[bool]]]"})
    EXPECT_EQ(to_string(ValueType::parse(text)), text);
  EXPECT_EQ(ValueType::parse("list[ str ]"), ValueType::list(ValueType::String));
  for (const char* text :
       {"", "List", "List[int, int]", "List[()]", "integer", "Dict[Tensor, int]", "List[int]]"})
    EXPECT_ERROR_WITH(ValueType::parse(text), "INVALID_ARGUMENT");
  for (const ElementInfo& info : kElementTypes) EXPECT_EQ(find_dtype(dtype_name(info.type)), info.type);
}

}  // namespace
}  // namespace ferrule
