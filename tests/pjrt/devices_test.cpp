// Device assignments, and replicas that are launched together or separately.
#include <algorithm>
#include <thread>

#include "base/protobuf.h"
#include "pjrt/host.h"

namespace ferrule::pjrt {
namespace {

using protobuf::bytes_field;
using protobuf::integer_field;

/// A negative argument skips the collective, and one of over 1000 never gets there.
std::string guarded(std::string_view collective) {
  return cat(R"(
    func.func @main(%x: tensor<1xf32>) -> tensor<3xf32> {
      %zero = stablehlo.constant dense<0.0> : tensor<f32>
      %limit = stablehlo.constant dense<1000.0> : tensor<f32>
      %scalar = stablehlo.reshape %x : (tensor<1xf32>) -> tensor<f32>
      %settled = stablehlo.while(%v = %scalar) : tensor<f32> cond {
        %stays = stablehlo.compare GT, %v, %limit : (tensor<f32>, tensor<f32>) -> tensor<i1>
        stablehlo.return %stays : tensor<i1>
      } do {
        %next = stablehlo.abs %v : tensor<f32>
        stablehlo.return %next : tensor<f32>
      }
      %three = stablehlo.broadcast_in_dim %settled, dims = [] : (tensor<f32>) -> tensor<3xf32>
      %skips = stablehlo.compare LT, %settled, %zero : (tensor<f32>, tensor<f32>) -> tensor<i1>
      %result = "stablehlo.if"(%skips) ({ stablehlo.return %three : tensor<3xf32> }, {
        %r = )",
             collective, R"(
        stablehlo.return %r : tensor<3xf32>
      }) : (tensor<i1>) -> tensor<3xf32>
      return %result : tensor<3xf32>
    })");
}

std::string reduction(std::string_view combiner) {
  return guarded(cat(R"("stablehlo.all_reduce"(%three) ({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
      %c = stablehlo.)",
                     combiner, R"( %a, %b : tensor<f32>
      stablehlo.return %c : tensor<f32> }) : (tensor<3xf32>) -> tensor<3xf32>)"));
}

std::string gather() {
  return guarded(R"("stablehlo.all_gather"(%x) {all_gather_dim = 0} : (tensor<1xf32>) -> tensor<3xf32>)");
}

std::string replicas(int count, const std::string& more = {}) {
  return bytes_field(3, integer_field(4, count) + more);
}

std::string assigned(const Dims& ids, int count = 3) {
  return replicas(count, bytes_field(9, integer_field(1, std::ssize(ids)) + integer_field(2, 1) +
                                            bytes_field(3, protobuf::integers_field(1, ids))));
}

std::string option(const std::string& name, const std::string& value) {
  return bytes_field(7, bytes_field(1, name) + bytes_field(2, bytes_field(1, value)));
}

std::string group(const std::string& key = "trainers") {
  return option("ferrule_group_key", key) + option("ferrule_group_size", "3");
}

std::string impatient() { return option("ferrule_collective_timeout", "0.05"); }

class Devices : public Plugin {
 protected:
  Devices() : Plugin(4) {}

  void TearDown() override {
    LoadedExecutable* executable = compile(gather(), group());
    Buffer* const results[] = {launch(executable, 0, 1), launch(executable, 1, 2), launch(executable, 2, 3)};
    for (Buffer* result : results) EXPECT_EQ(download(result), (Floats{1, 2, 3}));
    Plugin::TearDown();
  }

  /// Any thread may call this. The caller owns the result.
  Buffer* start(LoadedExecutable* executable, int id, const std::vector<Buffer*>& arguments) {
    Buffer* const* list = arguments.data();
    Buffer* result = nullptr;
    Buffer** result_list = &result;
    call(api.loaded_execute, executable, nullptr, &list, size_t{1}, arguments.size(), &result_list, nullptr,
         device(id));
    return result;
  }

  Buffer* launch(LoadedExecutable* executable, int id, float value) {
    Buffer* argument = upload({value}, id);
    return buffers_.emplace_back(start(executable, id, {argument}));
  }

  static std::vector<Buffer*> start_all(LoadedExecutable* executable, const std::vector<Buffer*>& arguments) {
    std::vector<Buffer*> results(arguments.size());
    std::vector<Buffer* const*> lists;
    std::vector<Buffer**> result_lists;
    for (size_t i = 0; i < arguments.size(); ++i) {
      lists.push_back(&arguments[i]);
      result_lists.push_back(&results[i]);
    }
    call(api.loaded_execute, executable, nullptr, lists.data(), lists.size(), size_t{1}, result_lists.data());
    return results;
  }

  std::vector<Buffer*> launch_all(LoadedExecutable* executable, const std::vector<Buffer*>& arguments) {
    const std::vector<Buffer*> results = start_all(executable, arguments);
    buffers_.insert(buffers_.end(), results.begin(), results.end());
    return results;
  }

  static size_t assignment_bytes(LoadedExecutable* executable) {
    const Owned<char> bytes = call(api.loaded_device_assignment, executable).result;
    bytes.release(bytes.owner);
    return bytes.view.size;
  }

  static testing::AssertionResult failed(Buffer* result, Code code, std::string_view part) {
    return fails(code, part, [&] { download(result); });
  }
};

TEST_F(Devices, WithoutCollectivesNoAssignmentIsNeededOrMadeUp) {
  for (const std::string& options : {std::string(), assigned({}, 1), replicas(3), assigned({}), group()}) {
    LoadedExecutable* executable = compile(kAdd, options + impatient());
    EXPECT_EQ(assignment_bytes(executable), 0);
    Buffer* sum = start(executable, 3, {upload({1, 2, 3, 4}, 3), upload({1, 1, 1, 1}, 3)});
    EXPECT_EQ(download(buffers_.emplace_back(sum)), (Floats{2, 3, 4, 5}));
  }
}

TEST_F(Devices, AGivenAssignmentOrdersTheRanks) {
  LoadedExecutable* executable = compile(gather(), assigned({3, 0, 2}));
  EXPECT_GT(assignment_bytes(executable), 0);
  for (Buffer* result : launch_all(executable, {upload({3}, 3), upload({0}, 0), upload({2}, 2)}))
    EXPECT_EQ(download(result), (Floats{3, 0, 2}));
  Buffer* const results[] = {launch(executable, 0, 0), launch(executable, 2, 2), launch(executable, 3, 3)};
  for (Buffer* result : results) EXPECT_EQ(download(result), (Floats{3, 0, 2}));
  EXPECT_TRUE(fails(Code::InvalidArgument, "not to ferrule:1", [&] { launch(executable, 1, 1); }));
}

TEST_F(Devices, AResolvedAssignmentIgnoresTheOrderOfArrival) {
  for (const std::string& options : {group(), assigned({}) + group()}) {
    LoadedExecutable* executable = compile(gather(), options);
    EXPECT_EQ(assignment_bytes(executable), 0);
    std::vector<int> ids{0, 1, 3};
    do {
      std::vector<Buffer*> results;
      for (const int id : ids) results.push_back(launch(executable, id, static_cast<float>(id)));
      for (Buffer* result : results) EXPECT_EQ(download(result), (Floats{0, 1, 3}));
    } while (std::ranges::next_permutation(ids).found);
  }
  EXPECT_TRUE(fails(Code::InvalidArgument, "ferrule_group_key",
                    [&] { launch(compile(gather(), replicas(3)), 0, 0); }));
}

TEST_F(Devices, ManyThreadsLaunchOnTheSameDevicesWithoutDeadlock) {
  constexpr int kSteps = 200;
  LoadedExecutable* together = compile(reduction("add"), assigned({0, 1, 2}));
  LoadedExecutable* apart[] = {compile(reduction("add"), group("a")), compile(reduction("add"), group("b"))};
  const std::vector<Buffer*> arguments{upload({1}, 0), upload({2}, 1), upload({4}, 2)};
  const auto consume = [](Buffer* result) {
    EXPECT_EQ(download(result), (Floats{7, 7, 7}));
    call(api.buffer_destroy, result);
  };
  std::vector<std::thread> threads;
  for (int id = 0; id < 3; ++id) {
    threads.emplace_back([&] {
      for (int step = 0; step < kSteps; ++step)
        std::ranges::for_each(start_all(together, arguments), consume);
    });
    // The devices launch the two groups in different orders.
    threads.emplace_back([&, id] {
      for (int step = 0; step < kSteps; ++step) {
        Buffer* first = start(apart[id % 2], id, {arguments[id]});
        consume(start(apart[1 - id % 2], id, {arguments[id]}));
        consume(first);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
}

TEST_F(Devices, BadAssignmentsAreInvalid) {
  const std::pair<std::string, const char*> cases[] = {
      {assigned({0, 1, 0}), "names device 0 twice"},
      {assigned({0, 1, 4}), "there is no device 4"},
      {assigned({0, 1}), "has 3 replicas of 1 partitions, but the device assignment is [[0], [1]]"},
      {replicas(5), "the client has 4 devices"},
      {replicas(2) + group(), "ferrule_group_size is 3"},
      {group() + option("ferrule_collective_timeout", "soon"), "a positive number"},
  };
  for (const auto& [options, message] : cases)
    EXPECT_TRUE(fails(Code::InvalidArgument, message, [&] { compile(gather(), options); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "runs on 3 devices", [&] {
    launch_all(compile(gather(), assigned({0, 1, 2})), {upload({1}, 0), upload({1}, 1)});
  }));
}

TEST_F(Devices, ParticipantsThatDisagreeAreInvalid) {
  LoadedExecutable* sum = compile(reduction("add"), group());
  std::string wider = reduction("add");
  for (size_t at = wider.find("<3x"); at != std::string::npos; at = wider.find("<3x")) wider[at + 1] = '4';
  for (const std::string& other : {reduction("maximum"), gather(), wider}) {
    Buffer* const results[] = {launch(sum, 0, 1), launch(compile(other, group()), 1, 1), launch(sum, 2, 1)};
    for (Buffer* result : results)
      EXPECT_TRUE(failed(result, Code::InvalidArgument, "all_reduce (add) of f32[3]"));
  }
}

TEST_F(Devices, OneThatFinishesWithoutJoiningFailsItsPeers) {
  const std::vector<Buffer*> results =
      launch_all(compile(gather(), assigned({0, 3, 2})), {upload({1}, 0), upload({-1}, 3), upload({1}, 2)});
  EXPECT_EQ(download(results[1]), (Floats{-1, -1, -1}));
  for (const int rank : {0, 2})
    EXPECT_TRUE(failed(results[rank], Code::Aborted, "device 3 finished without joining"));
}

TEST_F(Devices, OneThatFailsFailsItsPeersWhetherTheyComeBeforeOrAfter) {
  LoadedExecutable* executable = compile(gather(), group());
  Buffer* before = launch(executable, 0, 1);
  EXPECT_TRUE(
      fails(Code::InvalidArgument, "expected f32[1]", [&] { start(executable, 1, {upload({1, 2}, 1)}); }));
  EXPECT_TRUE(failed(before, Code::InvalidArgument, "device 1 failed: argument 0"));
  EXPECT_TRUE(failed(launch(executable, 2, 1), Code::InvalidArgument, "device 1 failed: argument 0"));
}

TEST_F(Devices, OneThatNeverComesFailsItsPeersAfterTheTimeOut) {
  EXPECT_TRUE(failed(launch(compile(gather(), group() + impatient()), 2, 1), Code::DeadlineExceeded,
                     "only device 2 came to the group 'trainers' of 3 within 0.05 s"));
  LoadedExecutable* executable = compile(gather(), assigned({0, 1, 2}) + impatient());
  EXPECT_TRUE(failed(launch(executable, 1, 1), Code::DeadlineExceeded, "devices [0, 2] did not come"));
  // The device that is stuck in its loop is stopped too.
  for (Buffer* result : launch_all(executable, {upload({1}, 0), upload({2000}, 1), upload({2000}, 2)}))
    EXPECT_TRUE(failed(result, Code::DeadlineExceeded, "devices [1, 2] did not come to all_gather"));
}

}  // namespace
}  // namespace ferrule::pjrt
