// The client against a fake plugin that misbehaves on demand. These tests need no compiler, and are meant to
// run under AddressSanitizer too.
#include <dlfcn.h>

#include <algorithm>
#include <deque>
#include <set>

#include "client/errors.h"
#include "client/fake/controls.h"
#include "ferrule/client.h"

namespace ferrule::testing {
namespace {

const ClientOptions kFake{.plugin = FAKE_PLUGIN};

class Faults : public ::testing::Test {
 protected:
  void SetUp() override { controls_ = {}; }
  void TearDown() override {
    EXPECT_EQ(controls_.live, 0);
    EXPECT_EQ(controls_.misuses, 0);
  }

  void fail_call(int number, int code) {
    controls_.calls = 0;
    controls_.failing_call = number;
    controls_.code = code;
    controls_.failed = nullptr;
  }

  /// Makes the library a plugin that the client has not met.
  pjrt::Api& new_plugin() {
    static std::deque<pjrt::Api> tables;
    controls_.api = nullptr;
    pjrt::Api& api =
        tables.emplace_back(*reinterpret_cast<decltype(&GetPjrtApi)>(dlsym(library_, "GetPjrtApi"))());
    controls_.api = &api;
    return api;
  }

  void* library_ = dlopen(FAKE_PLUGIN, RTLD_NOW);
  Controls& controls_ = *static_cast<Controls*>(dlsym(library_, "fake_controls"));
};

Tensor matrix() {
  Tensor tensor(Type{ElementType::I32, {20, 20}});
  std::ranges::fill(tensor.elements<int32_t>(), 7);
  return tensor;
}

void use_everything() {
  const Client client(kFake);
  const Executable copy = client.deserialise(client.compile("").serialise());
  const Buffer x = client.upload(matrix());
  const Buffer y = client.upload(matrix().type(), matrix().data()).copy_to(1);
  EXPECT_EQ(y.device(), 1);
  EXPECT_EQ(copy.run({&x}, {.device = 0}).at(0), matrix());
  const Execution one = copy.execute({&x}, {.device = 0});
  one.done.wait();
  EXPECT_EQ(one.results.at(0).read(), matrix());
  const std::vector<Execution> both = copy.execute_on_all({{&x}, {&y}});
  EXPECT_EQ(both.at(1).results.at(0).device(), 1);
}

TEST_F(Faults, EachCallFailsInTurn) {
  std::set<std::string> failed;
  for (bool is_on_cpu : {true, false}) {
    controls_.is_on_cpu = is_on_cpu;
    for (int number = 0;; ++number) {
      new_plugin();
      fail_call(number, static_cast<int>(Code::DataLoss));
      ::testing::internal::CaptureStderr();
      const auto thrown = throws(Code::DataLoss, "was told to fail", use_everything);
      const std::string log = ::testing::internal::GetCapturedStderr();
      ASSERT_EQ(controls_.live, 0) << number;
      if (!controls_.failed) break;
      const std::string& function = *failed.insert(controls_.failed).first;
      const bool releases = function.ends_with("_destroy") || function == "buffer_drop_external_reference";
      EXPECT_EQ(bool{thrown}, !releases) << function << ": " << thrown.message();
      EXPECT_EQ(log.find("DATA_LOSS: " + function) != std::string::npos, releases) << function << ": " << log;
    }
  }
  EXPECT_EQ(failed.size(), 40) << "each function that the fake plugin defines has failed";
}

TEST_F(Faults, EveryCodeIsMapped) {
  const Client client(kFake);
  for (int code : {1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, -1, 1000}) {
    fail_call(0, code);
    const Code expected = code >= 1 && code <= 16 ? static_cast<Code>(code) : Code::Unknown;
    EXPECT_TRUE(throws(expected, "client_compile was told to fail", [&] { client.compile(""); }));
  }
  fail_call(0, 5);
  controls_.hides_codes = true;
  EXPECT_TRUE(throws(Code::Unknown, "was told to fail", [&] { client.compile(""); }));
}

TEST_F(Faults, AStatusWithTheCodeOfSuccessIsNoError) {
  const Event ready = Client(kFake).upload(matrix()).ready();
  fail_call(0, 0);
  ready.wait();
  EXPECT_STREQ(controls_.failed, "event_await");
}

TEST_F(Faults, HandlesAreReleasedInEveryOrder) {
  int order[] = {0, 1, 2, 3, 4};
  do {
    std::optional client = Client(kFake);
    Executable copy = client->compile("");
    Buffer x = client->upload(matrix());
    Event ready = x.ready();
    Tensor view = x.read();
    const std::function<void()> releases[] = {[&] { client.reset(); }, [&] { copy = {}; }, [&] { x = {}; },
                                              [&] { ready = {}; }, [&] { view = {}; }};
    for (int handle : order) {
      ASSERT_GT(controls_.live, 0);
      releases[handle]();
    }
    ASSERT_EQ(controls_.live, 0);
  } while (std::ranges::next_permutation(order).found);
}

TEST_F(Faults, AnUploadedTensorLivesAsLongAsThePluginUsesIt) {
  auto owner = std::make_shared<Tensor>(matrix());
  const std::weak_ptr watcher = owner;
  Buffer buffer = Client(kFake).upload(Tensor::view(owner->type(), owner->data(), owner));
  owner.reset();
  EXPECT_FALSE(watcher.expired());
  buffer.erase();
  EXPECT_TRUE(watcher.expired());
}

TEST_F(Faults, VersionsAreNegotiated) {
  const auto create = [] { Client{kFake}; };
  new_plugin().version.major = 1;
  EXPECT_TRUE(throws(Code::FailedPrecondition, "implements PJRT 1.", create));
  new_plugin().version.minor = 28;
  EXPECT_TRUE(throws(Code::FailedPrecondition, "0.28; expected 0.29 or a later", create));
  new_plugin().version.minor = 999;
  EXPECT_EQ(Client(kFake).api_version(), std::pair(0, 999));
  pjrt::Api& old = new_plugin();
  old.struct_size = reinterpret_cast<char*>(&old.client_deserialise) - reinterpret_cast<char*>(&old);
  EXPECT_EQ(Client(kFake).compile("").name(), "copy");
  EXPECT_TRUE(throws(Code::Unimplemented, "lacks the function client_deserialise",
                     [] { Client(kFake).deserialise(""); }));
  EXPECT_TRUE(throws(Code::NotFound, "/no/plugin.so", [] { Client({.plugin = "/no/plugin.so"}); }));
  EXPECT_TRUE(throws(Code::InvalidArgument, "not a PJRT plugin", [] { Client({.plugin = "libm.so.6"}); }));
}

TEST_F(Faults, AnAssignmentIsSentOnlyWhereOneIsGiven) {
  const Client client(kFake);
  // Field 3 holds the device ordinal -1, two replicas and one partition; field 9 is the assignment.
  const std::string build = "\x08\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01\x20\x02\x28\x01";
  client.compile("", {.replicas = 2, .assignment = {}});
  EXPECT_EQ(controls_.compile_options, "\x1a\x0f" + build);
  client.compile("", {.replicas = 2, .assignment = {{1}, {0}}});
  EXPECT_EQ(controls_.compile_options,
            "\x1a\x1b" + build + "\x4a\x0a\x08\x02\x10\x01\x1a\x04\x0a\x02\x01" + '\0');

  const auto refused = [&](std::string_view text, std::vector<std::vector<int>> assignment) {
    return throws(Code::InvalidArgument, text,
                  [&] { client.compile("", {.replicas = 2, .assignment = assignment}); });
  };
  EXPECT_TRUE(refused("device 1 twice", {{1}, {1}}));
  EXPECT_TRUE(refused("device 7, which does not exist", {{0}, {7}}));
  EXPECT_TRUE(refused("for 2 replicas of 1 partitions", {{0, 1}}));
}

}  // namespace
}  // namespace ferrule::testing
