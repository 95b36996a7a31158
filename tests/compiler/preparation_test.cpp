#include <gtest/gtest.h>

#include <algorithm>

#include "compiler/compile.h"
#include "ir/builder.h"
#include "runtime/interning.h"
#include "runtime/storage.h"

namespace ferrule::compiler {
namespace {

constexpr int64_t kSide = 96;
const Type kMatrix{ElementType::F32, {kSide, kSide}};

/// x @ w + x @ (w * w).T, where w is stable: one product packs an argument, and the other a prepared value.
Compiled compile_products() {
  ir::Module module{.name = "products", .functions = {{"main"}}, .stable_parameters = {1}};
  ir::Region& main = module.functions[0].body;
  ir::Builder builder(main);
  const ir::Value x = main.add_parameter(kMatrix);
  const ir::Value w = main.add_parameter(kMatrix);
  const ir::Value square = builder.apply(ir::Opcode::Multiply, {w, w});
  main.set_results({builder.apply(
      ir::Opcode::Add, {builder.dot(x, w, {}, {}, {1}, {0}), builder.dot(x, square, {}, {}, {1}, {1})})});
  return compile(std::move(module), Options::from_environment());
}

void fill(const runtime::Storage& storage, float value) {
  std::fill_n(reinterpret_cast<float*>(storage.data()), kMatrix.size(), value);
}

runtime::Contents filled(float value) {
  runtime::Contents contents{std::make_shared<runtime::Storage>(kMatrix.bytes()),
                             std::make_shared<runtime::Event>()};
  fill(*contents.storage, value);
  return contents;
}

float first_result(const exec::Executable& executable, const std::vector<runtime::Contents>& arguments) {
  Tensor result(kMatrix);
  executable.run({arguments[0].storage->data(), arguments[1].storage->data(), result.data()}, nullptr,
                 arguments);
  return result.elements<float>()[0];
}

TEST(Preparation, IsDoneOnceForEachBuffer) {
  const auto loaded = load(compile_products(), {});
  const exec::Executable& executable = *loaded;
  ASSERT_EQ(executable.program().preparation.results, std::vector{kMatrix});
  runtime::Contents weight = filled(2);
  EXPECT_EQ(first_result(executable, {filled(1), weight}), kSide * 6);

  // The program no longer reads the weight itself, so it misses a write that no buffer may undergo.
  fill(*weight.storage, 3);
  EXPECT_EQ(first_result(executable, {filled(2), weight}), kSide * 12);

  // The same memory as another buffer, as after a donation.
  weight.defined = std::make_shared<runtime::Event>();
  EXPECT_EQ(first_result(executable, {filled(1), weight}), kSide * 12);
  EXPECT_EQ(first_result(executable, {filled(1), filled(4)}), kSide * 20);
}

TEST(Preparation, SharesEqualResults) {
  const auto first = runtime::intern(filled(5).storage, kMatrix.bytes());
  EXPECT_EQ(runtime::intern(filled(5).storage, kMatrix.bytes()), first);
  const auto other = filled(5).storage;
  other->data()[kMatrix.bytes() / 2] = std::byte{1};
  EXPECT_EQ(runtime::intern(other, kMatrix.bytes()), other);
}

}  // namespace
}  // namespace ferrule::compiler
