// Clients in three processes, with two devices each. mpiexec starts this program: see test.cmake.
#include <gtest/gtest.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <chrono>
#include <cmath>
#include <csignal>
#include <thread>

#include "base/text.h"
#include "client/errors.h"
#include "ferrule/client.h"

namespace ferrule {
namespace {

using testing::throws;

constexpr int kDevices = 6;
constexpr std::string_view kAdd = R"(({ ^bb0(%a: tensor<f32>, %b: tensor<f32>):
    %c = stablehlo.add %a, %b : tensor<f32>
    stablehlo.return %c : tensor<f32> }))";

std::string floats(int64_t size) { return cat("tensor<", size, "xf32>"); }

std::string program(std::string_view op, std::string_view rest, int64_t size, int64_t result_size) {
  return cat("func.func @main(%x: ", floats(size), ") -> ", floats(result_size), " { %r = \"stablehlo.", op,
             "\"(%x) ", rest, " : (", floats(size), ") -> ", floats(result_size),
             "\n return %r : ", floats(result_size), " }");
}

std::string sum(int64_t size) { return program("all_reduce", kAdd, size, size); }

/// As many of the collective as the argument says.
std::string repeated(std::string_view op, std::string_view rest, int64_t size) {
  const std::string type = floats(size);
  return cat("func.func @main(%count: tensor<i32>) -> ", type, R"( {
    %zero = stablehlo.constant dense<0> : tensor<i32>
    %one = stablehlo.constant dense<1> : tensor<i32>
    %start = stablehlo.constant dense<1.0> : )",
             type, R"(
    %end:2 = stablehlo.while(%i = %zero, %x = %start) : tensor<i32>, )",
             type, R"( cond {
      %more = stablehlo.compare LT, %i, %count : (tensor<i32>, tensor<i32>) -> tensor<i1>
      stablehlo.return %more : tensor<i1>
    } do {
      %next = stablehlo.add %i, %one : tensor<i32>
      %y = "stablehlo.)",
             op, "\"(%x) ", rest, " : (", type, ") -> ", type, R"(
      stablehlo.return %next, %y : tensor<i32>, )",
             type, "}\n return %end#1 : ", type, " }");
}

std::string repeated_sum(int64_t size) { return repeated("all_reduce", kAdd, size); }

/// Of such different magnitudes that the order of a sum shows in its bits.
Tensor noise(int64_t size, int seed) {
  Tensor tensor({ElementType::F32, {size}});
  for (int i = 0; i < size; ++i)
    tensor.elements<float>()[i] = std::ldexp(std::sin(1 + i + 0.7F * seed), (i + seed * 5) % 17);
  return tensor;
}

Tensor integer(int32_t value) { return {{ElementType::I32, {}}, &value}; }

class Processes : public ::testing::Test {
 protected:
  /// For a group of one device from each process.
  Executable compile(const std::string& text, const std::string& key = "test") const {
    return client.compile(text, {.options = {{"ferrule_group_key", key},
                                             {"ferrule_group_size", int64_t{3}},
                                             {"ferrule_collective_timeout", 100.0}}});
  }

  Tensor run(const Executable& executable, const Tensor& argument) const {
    const Buffer buffer = client.upload(argument, device);
    return executable.run({&buffer}, {.device = device})[0];
  }

  /// Also keeps a process from going on before the others are done.
  void expect_that_it_works() const {
    EXPECT_EQ(run(compile(repeated_sum(1), "works"), integer(2)).elements<float>()[0], 9);
  }

  Client client{{.options = {{"mpi", int64_t{1}}, {"device_count", int64_t{2}}}}};
  const int process = std::ranges::find(client.devices(), true, &DeviceInfo::addressable)->process;
  const int device = 2 * process + 1;
};

std::vector<Tensor> run_on_all(const Client& client, const std::string& text, int64_t size) {
  const Executable executable =
      client.compile(text, {.replicas = kDevices, .assignment = {{4}, {0}, {1}, {3}, {5}, {2}}});
  std::vector<Buffer> buffers(kDevices);
  std::vector<std::vector<const Buffer*>> arguments;
  for (const int id : executable.devices())
    arguments.push_back({&(buffers[id] = client.upload(noise(size, id), id))});
  std::vector<Tensor> results(kDevices);
  for (const Execution& execution : executable.execute_on_all(arguments))
    results[execution.results[0].device()] = execution.results[0].read();
  return results;
}

TEST_F(Processes, EachListsAllDevicesAndUsesItsOwn) {
  ASSERT_EQ(client.devices().size(), kDevices);
  for (int id = 0; const DeviceInfo& info : client.devices()) {
    EXPECT_EQ(info.id, id);
    EXPECT_EQ(info.process, id++ / 2);
    EXPECT_EQ(info.addressable, info.process == process);
  }
  const std::string negate = program("negate", "", 1, 1);
  const Buffer x = client.upload(noise(1, 0));
  EXPECT_EQ(client.compile(negate).execute({&x}).results[0].device(), 2 * process);
  const int remote = (device + 2) % kDevices;
  EXPECT_TRUE(client.compile(negate, {.assignment = {{remote}}}).devices().empty());
  EXPECT_TRUE(throws(Code::InvalidArgument, "addressable", [&] { client.upload(noise(1, 0), remote); }));
}

TEST_F(Processes, CollectivesGiveTheBitsOfOneProcess) {
  const Client alone({.options = {{"device_count", int64_t{kDevices}}}});
  const auto compare = [&](std::string_view op, const std::string& rest, int64_t size, int64_t result_size) {
    const std::string text = program(op, rest, size, result_size);
    const std::vector<Tensor> expected = run_on_all(alone, text, size);
    const std::vector<Tensor> results = run_on_all(client, text, size);
    for (const int id : {device - 1, device}) EXPECT_TRUE(results[id] == expected[id]) << text;
  };
  for (const auto& [groups, members] : {std::pair{"[[0, 1, 2, 3, 4, 5]]> : tensor<1x6", 6},
                                        {"[[5, 0, 4], [1, 3, 2]]> : tensor<2x3", 3},
                                        {"[[1, 2], [3, 0], [4, 5]]> : tensor<3x2", 2}}) {
    const std::string among = cat("{replica_groups = dense<", groups, "xi64>");
    for (const int64_t size : {0, 5, 100'003}) compare("all_reduce", cat(kAdd, among, '}'), size, size);
    compare("reduce_scatter", cat(kAdd, among, ", scatter_dimension = 0}"), 18, 18 / members);
    compare("all_gather", cat(among, ", all_gather_dim = 0}"), 3, 3 * members);
    compare("all_to_all",
            cat(among, ", split_dimension = 0, concat_dimension = 0, split_count = ", members, '}'), 18, 18);
  }
  compare("collective_permute",
          "{source_target_pairs = dense<[[0, 1], [1, 2], [5, 0], [2, 4]]> : tensor<4x2xi64>}", 3, 3);
}

TEST_F(Processes, RanksOfAGroupFollowDeviceIdsAndNotArrival) {
  const Executable gather = compile(program("all_gather", "{all_gather_dim = 0}", 1, 3));
  std::this_thread::sleep_for(std::chrono::milliseconds(50 * (2 - process)));
  const Tensor all = run(gather, noise(1, process));
  for (int rank = 0; rank < 3; ++rank) EXPECT_EQ(all.bits(rank), noise(1, rank).bits(0));
}

TEST_F(Processes, ManyLaunchesMayBeUnderWay) {
  const Executable executable = compile(repeated_sum(1));
  std::vector<Execution> executions;
  for (int step = 0; step < 100; ++step) {
    const Buffer count = client.upload(integer(step % 3), device);
    executions.push_back(executable.execute({&count}, {.device = device}));
  }
  for (int step = 0; step < 100; ++step)
    EXPECT_EQ(executions[step].results[0].read().elements<float>()[0], std::pow(3, step % 3));
}

TEST_F(Processes, DisagreementIsAnInvalidArgument) {
  const int64_t size = process == 1 ? 5 : 4;
  EXPECT_TRUE(throws(Code::InvalidArgument, "disagree", [&] { run(compile(sum(size)), noise(size, 0)); }));
  const std::string text = process == 1 ? program("all_gather", "{all_gather_dim = 0}", 4, 12) : sum(4);
  EXPECT_TRUE(throws(Code::InvalidArgument, "disagree", [&] { run(compile(text), noise(4, 0)); }));
  expect_that_it_works();
}

TEST_F(Processes, OneThatFailsIsNamed) {
  EXPECT_TRUE(throws(Code::InvalidArgument, process == 1 ? "argument 0" : "device 3 failed",
                     [&] { run(compile(sum(4)), noise(process == 1 ? 5 : 4, 0)); }));
  expect_that_it_works();
}

TEST_F(Processes, OneThatFinishesWithoutJoiningIsNamed) {
  const Executable executable = compile(repeated_sum(1));
  if (process == 1) {
    EXPECT_EQ(run(executable, integer(1)).elements<float>()[0], 3);
  } else {
    EXPECT_TRUE(
        throws(Code::Aborted, "device 3 finished without joining", [&] { run(executable, integer(2)); }));
  }
  expect_that_it_works();
}

TEST_F(Processes, OneThatNeverComesRunsOutOfTime) {
  const Executable executable = client.compile(
      sum(1),
      {.replicas = 3, .assignment = {{1}, {3}, {5}}, .options = {{"ferrule_collective_timeout", 0.3}}});
  if (process != 1)
    EXPECT_TRUE(throws(Code::DeadlineExceeded, "did not come", [&] { run(executable, noise(1, 0)); }));
  expect_that_it_works();
}

TEST_F(Processes, OneThatDestroysItsClientIsNamed) {
  if (process == 1) return;
  const Executable executable = client.compile(sum(1), {.replicas = 2, .assignment = {{device}, {2}}});
  EXPECT_TRUE(
      throws(Code::Aborted, "process 1 has destroyed its client", [&] { run(executable, noise(1, 0)); }));
}

TEST_F(Processes, OptionsMustFitTheJob) {
  EXPECT_TRUE(throws(Code::InvalidArgument, "started 3 processes",
                     [&] { Client({.options = {{"num_nodes", int64_t{2}}}}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "node_id",
                     [&] { Client({.options = {{"num_nodes", int64_t{3}}, {"node_id", int64_t{0}}}}); }));
  const Client reversed({.options = {{"num_nodes", int64_t{3}}, {"node_id", int64_t{2 - process}}}});
  EXPECT_TRUE(reversed.devices()[2 - process].addressable);
}

class Killed : public Processes {
 protected:
  /// The error names process 1 alone, and the launch after it fails too.
  void expect_failure(const Executable& executable, const Tensor& argument) const {
    char host[256] = "";
    gethostname(host, sizeof host - 1);
    const std::string cause = cat("cannot go on: process 1 on ", host, " died or cannot be reached");
    for (int launch = 0; launch < 2; ++launch)
      EXPECT_TRUE(throws(Code::Unavailable, cause, [&] { run(executable, argument); }));
    const Buffer x = client.upload(noise(1, 0));
    EXPECT_EQ(client.compile(program("negate", "", 1, 1)).run({&x})[0].elements<float>()[0],
              -noise(1, 0).elements<float>()[0]);
  }
};

TEST_F(Killed, BeforeALaunch) {
  const Executable executable = compile(sum(4));
  expect_that_it_works();
  if (process == 1) {
    // A collective can end here before its last message has left, which the others still need.
    std::this_thread::sleep_for(std::chrono::seconds(1));
    kill(getpid(), SIGKILL);
  }
  expect_failure(executable, noise(4, 0));
}

TEST_F(Killed, InALoopOfCollectives) {
  const Executable executable = compile(repeated_sum(1 << 18));
  expect_that_it_works();
  if (process == 1) {
    const Buffer count = client.upload(integer(INT32_MAX), device);
    const Execution endless = executable.execute({&count}, {.device = device});
    std::this_thread::sleep_for(std::chrono::milliseconds(300));
    kill(getpid(), SIGKILL);
  }
  expect_failure(executable, integer(INT32_MAX));
}

bool has_a_full_socket() {
  for (int file = 3; file < 256; ++file) {
    if (int unsent = 0; ioctl(file, TIOCOUTQ, &unsent) == 0 && unsent > 1 << 16) return true;
  }
  return false;
}

/// Over TCP only. It dies with nothing unread, so the others' connections end amid a message and without a
/// reset. MPICH marks that error as fatal.
TEST_F(Killed, InTheMiddleOfAMessage) {
  const Executable executable = compile(
      repeated("collective_broadcast", "{replica_groups = dense<[[1, 0, 2]]> : tensor<1x3xi64>}", 1 << 22));
  expect_that_it_works();
  if (process == 1) {
    const Buffer count = client.upload(integer(INT32_MAX), device);
    const Execution endless = executable.execute({&count}, {.device = device});
    while (!has_a_full_socket()) std::this_thread::sleep_for(std::chrono::microseconds(100));
    kill(getpid(), SIGKILL);
  }
  expect_failure(executable, integer(INT32_MAX));
}

}  // namespace
}  // namespace ferrule
