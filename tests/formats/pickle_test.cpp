#include "formats/pt2/pickle.h"

#include "formats/bytes.h"
#include "formats/pt2/subclass.h"
#include "values/support.h"

namespace ferrule::formats {
namespace {

using namespace std::string_view_literals;

std::string seed(const char* name) {
  return std::string(InputFile(cat("tests/fuzz/seeds/pickle/", name), INT64_MAX).all().view);
}

TEST(Pickle, ASubclassGivesItsTensors) {
  const aten::TensorSubclass subclass = read_subclass(seed("int4.pkl"));
  EXPECT_EQ(subclass.name, aten::kIntxTensor);
  EXPECT_EQ(subclass.block_size, Dims({1, 32}));
  EXPECT_EQ(subclass.tensors.size(), 3);
  EXPECT_EQ(to_string(subclass.tensors.at("qdata").type), "i8[32,64]");
  EXPECT_EQ(subclass.tensors.at("scale").strides, Dims({2, 1}));
  EXPECT_EQ(subclass.tensors.at("zero_point").storage, "2");
  EXPECT_EQ(to_string(read_subclass(seed("float8.pkl")).tensors.at("qdata").type), "f8E4M3FN[32,64]");
}

TEST(Pickle, EveryPrefixAndChangedByteIsReadOrRefused) {
  const std::string whole = seed("dynamic_int8.pkl");
  for (size_t at = 0; at < whole.size(); ++at) {
    EXPECT_ERROR_WITH(read_subclass(whole.substr(0, at)), "INVALID_ARGUMENT: the pickle is malformed");
    for (const char byte : "(tuhq\x85\xff"sv) {
      const std::string error = error_of([&] { read_subclass(std::string(whole).replace(at, 1, 1, byte)); });
      EXPECT_TRUE(error == "no error" || error.starts_with("INVALID_ARGUMENT") ||
                  error.starts_with("UNIMPLEMENTED"))
          << error;
    }
  }
}

TEST(Pickle, CyclesAndDepthCostNothing) {
  const Pickle cycle("]q\0h\0a."sv);
  EXPECT_EQ(&cycle.root()[0], &cycle.root());
  EXPECT_EQ(Pickle(cat('N', std::string(Pickle::kMostBytes - 2, '\x85'), '.')).root().items.size(), 1);
  EXPECT_ERROR_WITH(Pickle(std::string(Pickle::kMostBytes + 1, 'N')), "RESOURCE_EXHAUSTED");
  EXPECT_EQ(Pickle("\x8a\x05\x00\x00\x00\x00\xff."sv).root().integer, -(int64_t{1} << 32));
}

}  // namespace
}  // namespace ferrule::formats
