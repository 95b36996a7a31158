// The client against real plugins.
#include <algorithm>
#include <numeric>
#include <thread>

#include "client/errors.h"
#include "client/plugins.h"

namespace ferrule::testing {
namespace {

const Type kMatrix{ElementType::F32, {32, 32}};

std::string addition(const std::string& annotation = "") {
  return "module @addition { func.func @main(%x: tensor<32x32xf32> " + annotation + R"(,
    %y: tensor<32x32xf32>) -> tensor<32x32xf32> {
    %z = stablehlo.add %x, %y : tensor<32x32xf32>
    return %z : tensor<32x32xf32> }})";
}

Tensor counting(float step = 1) {
  Tensor tensor(kMatrix);
  for (int i = 0; float& element : tensor.elements<float>()) element = step * static_cast<float>(i++);
  return tensor;
}

class Clients : public WithEachPlugin {};
FERRULE_TEST_WITH_EACH_PLUGIN(Clients);

TEST_P(Clients, DescribeTheirPlugin) {
  ClientOptions settings = options();
  if (!is_ferrule()) settings.ferrule_options = {{"cpu_device_count", int64_t{5}}};
  const Client client(settings);
  EXPECT_EQ(client.platform(), is_ferrule() ? "ferrule" : "cpu");
  EXPECT_EQ(client.api_version().first, 0);
  EXPECT_EQ(
      std::ranges::count(client.attributes(), "stablehlo_current_version", &PluginOptions::value_type::first),
      1);
  ASSERT_EQ(client.devices().size(), 2);
  EXPECT_TRUE(client.devices()[1].addressable);
}

TEST_P(Clients, RunAProgram) {
  const Client client(options());
  const Executable add = client.compile(addition());
  const Buffer x = client.upload(counting());
  EXPECT_EQ(add.name(), "addition");
  EXPECT_EQ(add.run({&x, &x}), std::vector{counting(2)});
  const Execution execution = add.execute({&x, &x});
  EXPECT_EQ(add.run({&x, &execution.results.at(0)}), std::vector{counting(3)});
  execution.done.wait();
  EXPECT_TRUE(execution.done.is_ready());
  EXPECT_EQ(execution.results[0].type(), kMatrix);
  EXPECT_EQ(client.deserialise(add.serialise()).run({&x, &x}), std::vector{counting(2)});
}

TEST_P(Clients, ShareMemoryWithTheHost) {
  const Tensor tensor = counting();
  EXPECT_EQ(Client(options()).upload(tensor).read().data(), tensor.data());
}

TEST_P(Clients, CarryEveryKindOfArray) {
  using enum ElementType;
  const Client client(options());
  for (ElementType element : {Bool, I4, U4, I8, BF16, I64, F64, C64}) {
    for (const Dims& dims : {Dims{}, Dims{0, 3}, Dims{3, 5}, Dims{40, 50}}) {
      Tensor tensor(Type{element, dims});
      for (int64_t i = 0; i < tensor.type().size(); ++i) tensor.set_bits(i, i * 7 + 1);
      EXPECT_EQ(client.upload(tensor).read(), tensor) << to_string(tensor.type());
    }
  }
  const int32_t columns[] = {1, 4, 2, 5, 3, 6};
  const int32_t rows[] = {1, 2, 3, 4, 5, 6};
  const Type type{I32, {2, 3}};
  EXPECT_EQ(client.upload(type, columns, Dims{4, 8}).read(), Tensor(type, rows));
}

TEST_P(Clients, HandlesAreReleasedInAnyOrder) {
  std::vector<int> order(6);
  std::iota(order.begin(), order.end(), 0);
  for (size_t first = 0; first < order.size(); ++first) {
    std::optional client = Client(options());
    Executable add = client->compile(addition());
    Buffer x = client->upload(counting());
    Execution execution = add.execute({&x, &x});
    Tensor view = x.read();
    const std::function<void()> releases[] = {[&] { client.reset(); },
                                              [&] { add = {}; },
                                              [&] { x = {}; },
                                              [&] { execution.done = {}; },
                                              [&] { execution.results.clear(); },
                                              [&] { view = {}; }};
    for (int handle : order) {
      releases[handle]();
      if (!execution.results.empty() && handle == 2) EXPECT_EQ(execution.results[0].read(), counting(2));
      if (view.data()) EXPECT_EQ(view, counting());
    }
    std::ranges::rotate(order, order.begin() + 1);
  }
}

TEST_P(Clients, RefuseBuffersWithoutData) {
  const Client client(options());
  const Executable add =
      client.compile(addition("{tf.aliasing_output = 0 : i32}"), {.argument_names = {"x", "y"}});
  const Buffer placeholder = Buffer::placeholder(kMatrix);
  Buffer deleted = client.upload(counting());
  deleted.erase();
  Buffer moved = client.upload(counting());
  const Buffer x = std::move(moved);
  const Buffer donated = client.upload(kMatrix, counting().data());
  add.run({&donated, &x}, {.keep = {0}});
  EXPECT_TRUE(donated.has_data());
  EXPECT_EQ(add.run({&donated, &x}), std::vector{counting(2)});

  const std::pair<const Buffer*, std::string> cases[] = {
      {&placeholder, "is a placeholder for f32[32,32]"},
      {&deleted, "has been deleted"},
      {&moved, "is empty or has been moved from"},  // NOLINT
      {&donated, "has been donated"}};
  for (const auto& [buffer, reason] : cases) {
    EXPECT_FALSE(buffer->has_data());
    EXPECT_TRUE(throws(Code::FailedPrecondition, "argument 1 (y) of addition " + reason,
                       [&] { add.execute({&x, buffer}); }));
    EXPECT_TRUE(throws(Code::FailedPrecondition, reason, [&] { buffer->read(); }));
  }
  EXPECT_EQ(deleted.type(), kMatrix);
  EXPECT_EQ(x.read(), counting());
}

TEST_P(Clients, ReportMistakesAndWorkAfterwards) {
  const Client client(options());
  EXPECT_THROW(client.compile("not a program"), Error);
  const Executable add = client.compile(addition());
  const Buffer x = client.upload(counting());
  const Buffer small = client.upload(Tensor(kMatrix.with_dims({2})));
  const Buffer foreign = Client(options()).upload(counting());
  EXPECT_THROW(add.run({&x}), Error);
  EXPECT_THROW(add.run({&x, &small}), Error);
  EXPECT_TRUE(
      throws(Code::InvalidArgument, "argument 1 of addition is null", [&] { add.run({&x, nullptr}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "another client", [&] { add.run({&x, &foreign}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "the id 9", [&] { client.upload(counting(), 9); }));
  EXPECT_TRUE(throws(Code::FailedPrecondition, "empty", [&] { Executable().run({&x}); }));
  EXPECT_EQ(add.run({&x, &x}), std::vector{counting(2)});
}

TEST_P(Clients, PlaceProgramsOnDevices) {
  const Client client(options());
  const Buffer x = client.upload(counting()).copy_to(1);
  EXPECT_EQ(x.device(), 1);
  const Executable assigned = client.compile(addition(), {.assignment = {{1}}});
  EXPECT_EQ(assigned.devices(), std::vector{1});
  EXPECT_EQ(assigned.execute_on_all({{&x, &x}}).at(0).results.at(0).read(), counting(2));
  const Executable portable = client.compile(addition(), {.portable = true});
  EXPECT_EQ(portable.execute({&x, &x}, {.device = 1}).results.at(0).device(), 1);
}

TEST_P(Clients, ServeManyThreads) {
  const Client client(options());
  const Executable add = client.compile(addition());
  const Buffer shared = client.upload(counting());
  std::vector<std::thread> threads;
  for (int id = 0; id < 4; ++id) {
    threads.emplace_back([&, id] {
      const Tensor input = counting(static_cast<float>(id));
      const Tensor expected = counting(static_cast<float>(id + 1));
      for (int i = 0; i < 200; ++i) {
        const Buffer own = client.upload(input);
        EXPECT_EQ(add.run({&shared, &own}).at(0), expected);
        EXPECT_EQ(shared.read().type(), kMatrix);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST(Placeholders, GiveAStackTraceOnRequestAndTheProcessExitsCleanly) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  const auto read = [] {
    static const Buffer placeholder = Buffer::placeholder(kMatrix);
    placeholder.read();
  };
  EXPECT_FALSE(throws(Code::FailedPrecondition, "Stack trace", read));
  EXPECT_EXIT(
      {
        show_stack_traces(true);
        std::exit(throws(Code::FailedPrecondition, "no data\nStack trace:\n  #0 ", read) ? 0 : 1);
      },
      ::testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace ferrule::testing
