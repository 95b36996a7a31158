// Drives the plugin through its function table alone, as a host does.
#include "pjrt/api.h"

#include <gtest/gtest.h>

#include <cstring>
#include <string>
#include <vector>

#include "base/error.h"

namespace ferrule::pjrt {
namespace {

const Api& api = *GetPjrtApi();

using Floats = std::vector<float>;

constexpr std::string_view kAdd = R"(
  func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<4xf32>) -> tensor<4xf32> {
    %sum = stablehlo.add %x, %y : tensor<4xf32>
    return %sum : tensor<4xf32>
  })";

constexpr std::string_view kThroughHost = R"(
  func.func @main(%x: tensor<4xf32>) -> tensor<4xf32> {
    %t = stablehlo.after_all : !stablehlo.token
    %s = "stablehlo.send"(%x, %t) {channel_handle = #stablehlo.channel_handle<handle = 1, type = 2>,
        is_host_transfer = true} : (tensor<4xf32>, !stablehlo.token) -> !stablehlo.token
    %r:2 = "stablehlo.recv"(%s) {channel_handle = #stablehlo.channel_handle<handle = 2, type = 3>,
        is_host_transfer = true} : (!stablehlo.token) -> (tensor<4xf32>, !stablehlo.token)
    return %r#0 : tensor<4xf32>
  })";

void check(Status* status) {
  if (!status) return;
  Get<const Status, Text> message{{{sizeof message}, status}};
  api.error_message(&message);
  Get<const Status, int> code{{{sizeof code}, status}};
  EXPECT_EQ(api.error_code(&code), nullptr);
  const Error error(static_cast<Code>(code.result), std::string(message.result.data, message.result.size));
  Release<Status> release{{sizeof release}, status};
  api.error_destroy(&release);
  throw Error(error);
}

/// Calls with these members after the size, and returns the arguments. A failure is thrown.
template <typename Args, typename... Members>
Args call(Function<Args> function, Members... members) {
  Args args{sizeof(Args), nullptr, members...};
  check(function(&args));
  return args;
}

template <typename Work>
testing::AssertionResult fails(Code code, std::string_view part, const Work& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() == code && std::string_view(error.what()).find(part) != std::string_view::npos) {
      return testing::AssertionSuccess();
    }
    return testing::AssertionFailure() << "code " << static_cast<int>(error.code()) << ": " << error.what();
  }
  return testing::AssertionFailure() << "no error";
}

void await(Event* event) {
  On<Event> args{{sizeof args}, event};
  Status* status = api.event_await(&args);
  call(api.event_destroy, event);
  check(status);
}

class Plugin : public testing::Test {
 protected:
  Plugin() {
    NamedValue count{{sizeof count}, {"device_count", 12}, NamedValue::Type::Integer};
    count.integer = 2;
    client_ = call(api.client_create, Span<NamedValue>{&count, 1}).result;
  }

  void TearDown() override {
    // Whatever a test has done, the client still works.
    EXPECT_EQ(download(execute(compile(kAdd), {upload({1, 2, 3, 4}), upload({1, 1, 1, 1})})),
              (Floats{2, 3, 4, 5}));
    for (Buffer* buffer : buffers_) call(api.buffer_destroy, buffer);
    for (LoadedExecutable* executable : executables_) call(api.loaded_destroy, executable);
    call(api.client_destroy, client_);
  }

  Device* device(int id) { return call(api.client_lookup_device, client_, id).result; }

  Buffer* upload(const float* data, int64_t size, HostSemantics semantics, int device_id = 0) {
    const auto args = call(api.client_buffer_from_host, client_, data, BufferType::F32,
                           Span<int64_t>{&size, 1}, Span<int64_t>{}, semantics, device(device_id));
    call(api.event_destroy, args.done_with_data);
    return buffers_.emplace_back(args.result);
  }

  Buffer* upload(const Floats& values, int device_id = 0) {
    return upload(values.data(), std::ssize(values), HostSemantics::OnlyDuringCall, device_id);
  }

  static Floats download(Buffer* buffer) {
    Floats values(call(api.buffer_to_host, buffer).size / sizeof(float));
    await(call(api.buffer_to_host, buffer, nullptr, values.data(), values.size() * sizeof(float)).done);
    return values;
  }

  static void* address(Buffer* buffer) { return call(api.buffer_data_pointer, buffer).result; }

  LoadedExecutable* compile(std::string_view code, std::string_view options = {}) {
    const Program program{{sizeof program}, const_cast<char*>(code.data()), code.size(), {"mlir", 4}};
    return executables_.emplace_back(
        call(api.client_compile, client_, &program, Text{options.data(), options.size()}).result);
  }

  Buffer* execute(LoadedExecutable* executable, const std::vector<Buffer*>& arguments,
                  const ExecuteOptions& options = {{sizeof(ExecuteOptions)}}) {
    Buffer* const* argument_list = arguments.data();
    Buffer* result = nullptr;
    Buffer** result_list = &result;
    call(api.loaded_execute, executable, &options, &argument_list, size_t{1}, arguments.size(), &result_list);
    return buffers_.emplace_back(result);
  }

  Client* client_;
  std::vector<Buffer*> buffers_;
  std::vector<LoadedExecutable*> executables_;
};

TEST(Table, HasTheSizeOfItsVersion) { EXPECT_EQ(api.struct_size, 40 + 138 * sizeof(void*)); }

void expect_failure(const char* name, Status* status) { EXPECT_THROW(check(status), Error) << name; }

template <typename Args>
void expect_refusals(const char* name, Function<Args> function) {
  ASSERT_NE(function, nullptr) << name;
  Args args{};
  args.struct_size = sizeof(size_t);
  expect_failure(name, function(nullptr));
  expect_failure(name, function(&args));
}

TEST(Table, EverySlotRefusesNullAndTooShortArguments) {
#define X(name, ...) expect_refusals(#name, api.name);
  FERRULE_PJRT_FUNCTIONS(X)
#undef X
}

TEST(Table, RefusesANullHandle) {
  EXPECT_TRUE(fails(Code::InvalidArgument, "null", [] { call(api.buffer_dims); }));
  call(api.buffer_destroy);
}

TEST_F(Plugin, WritesNothingPastAnOlderHostsStruct) {
  Executable* executable = call(api.loaded_executable, compile(kAdd)).result;
  MemoryStatsArgs args{{{sizeof args - MemoryStatsArgs::kOptionalBytes}, executable}};
  args.host.code = args.peak = -1;
  check(api.executable_memory_stats(&args));
  EXPECT_EQ(args.device.arguments, 32);
  EXPECT_EQ(args.host.code, -1);
  EXPECT_EQ(args.peak, -1);
  call(api.executable_destroy, executable);
}

TEST_F(Plugin, ReadsNothingPastAnOlderHostsStruct) {
  const int64_t first = 0;
  ExecuteOptions options{{sizeof options - ExecuteOptions::kOptionalBytes}};
  options.non_donatable = {&first, 1};
  Buffer* x = upload({1, 2, 3, 4});
  execute(compile(kAdd), {x, upload({1, 2, 3, 4})}, options);
  EXPECT_TRUE(call(api.buffer_is_deleted, x).result);
}

TEST_F(Plugin, RefusesBadPrograms) {
  EXPECT_TRUE(fails(Code::InvalidArgument, "", [&] { compile("ML\xefR\x0dStableHLO_v1.0.0 and no more"); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "", [&] { compile(kAdd.substr(0, 100)); }));
  EXPECT_TRUE(fails(Code::InvalidArgument, "compile options", [&] { compile(kAdd, "\x1a\x7f"); }));
  EXPECT_TRUE(fails(Code::Unimplemented, "2 partitions", [&] { compile(kAdd, "\x1a\x02\x28\x02"); }));
}

TEST_F(Plugin, NamesAnUnknownTargetAndItsLine) {
  const auto work = [&] {
    compile(R"(func.func @main() -> tensor<f32> {
      %y = stablehlo.custom_call @mystery() : () -> tensor<f32> loc("model.py":12:3)
      return %y : tensor<f32>
    })");
  };
  EXPECT_TRUE(fails(Code::Unimplemented, "mystery", work));
  EXPECT_TRUE(fails(Code::Unimplemented, "model.py:12", work));
}

TEST_F(Plugin, RefusesBadArgumentsBeforeDonatingAny) {
  LoadedExecutable* add = compile(kAdd);
  Buffer* x = upload({1, 2, 3, 4});
  Buffer* deleted = upload({1, 2, 3, 4});
  call(api.buffer_delete, deleted);
  const auto refuses = [&](std::string_view part, const std::vector<Buffer*>& arguments) {
    return fails(Code::InvalidArgument, part, [&] { execute(add, arguments); });
  };
  EXPECT_TRUE(refuses("takes 2 arguments, but got 1", {x}));
  EXPECT_TRUE(refuses("expected f32[4], found f32[2]", {x, upload({1, 2})}));
  EXPECT_TRUE(refuses("is on ferrule:1", {x, upload({1, 2, 3, 4}, 1)}));
  EXPECT_TRUE(refuses("deleted", {x, deleted}));
  EXPECT_TRUE(refuses("both donated and read", {x, x}));
  EXPECT_TRUE(refuses("null", {x, nullptr}));
  EXPECT_EQ(download(x), (Floats{1, 2, 3, 4}));
}

TEST_F(Plugin, RefusesImpossibleBuffers) {
  const float data = 0;
  const auto of_size = [&](int64_t size) {
    return [&, size] { upload(&data, size, HostSemantics::OnlyDuringCall); };
  };
  EXPECT_TRUE(fails(Code::InvalidArgument, "negative", of_size(-1)));
  EXPECT_TRUE(fails(Code::ResourceExhausted, "cannot allocate", of_size(int64_t{1} << 50)));
  EXPECT_TRUE(fails(Code::ResourceExhausted, "overflows", of_size(int64_t{1} << 62)));
}

TEST_F(Plugin, AResultTakesOverADonatedBuffer) {
  Buffer* x = upload({1, 2, 3, 4});
  void* before = address(x);
  EXPECT_EQ(address(execute(compile(kAdd), {x, upload({1, 1, 1, 1})})), before);
  EXPECT_TRUE(fails(Code::InvalidArgument, "donated", [&] { download(x); }));
}

TEST_F(Plugin, DonationCopiesWhatOthersCanSee) {
  LoadedExecutable* add = compile(kAdd);
  Buffer* ones = upload({1, 1, 1, 1});

  alignas(64) static float shared[] = {1, 2, 3, 4};
  Buffer* borrowed = upload(shared, 4, HostSemantics::ImmutableZeroCopy);
  EXPECT_EQ(address(borrowed), shared);
  EXPECT_EQ(download(execute(add, {borrowed, ones})), (Floats{2, 3, 4, 5}));
  EXPECT_EQ(shared[0], 1);

  Buffer* referenced = upload({1, 2, 3, 4});
  call(api.buffer_add_external_reference, referenced);
  EXPECT_EQ(download(execute(add, {referenced, ones})), (Floats{2, 3, 4, 5}));
  EXPECT_EQ(*static_cast<float*>(address(referenced)), 1);

  const int64_t first = 0;
  ExecuteOptions options{{sizeof options}};
  options.non_donatable = {&first, 1};
  EXPECT_EQ(download(execute(add, {ones, ones}, options)), (Floats{2, 2, 2, 2}));
  EXPECT_EQ(download(ones), (Floats{1, 1, 1, 1}));
}

TEST_F(Plugin, ServesSendAndRecvThroughCallbacks) {
  Floats held;
  SendCallback send{1, &held, [](Chunk* chunk, StatusMaker*, size_t, bool, void* closure) -> Status* {
                      Floats& values = *static_cast<Floats*>(closure);
                      values.resize(chunk->size / sizeof(float));
                      std::memcpy(values.data(), chunk->data, chunk->size);
                      chunk->release(chunk->data, chunk->closure);
                      return nullptr;
                    }};
  // Returns the elements last first, each in a chunk of its own.
  RecvCallback recv{2, &held, [](Stream* stream, void* closure) {
                      for (Floats& values = *static_cast<Floats*>(closure); !values.empty();
                           values.pop_back()) {
                        Chunk chunk{&values.back(), sizeof(float)};
                        await(call(api.stream_add_chunk, stream, &chunk).result);
                      }
                      call(api.stream_destroy, stream);
                    }};
  SendCallback* sends = &send;
  RecvCallback* recvs = &recv;
  const ExecuteOptions options{{sizeof options}, &sends, &recvs, 1, 1};
  LoadedExecutable* executable = compile(kThroughHost);
  Buffer* x = upload({1, 2, 3, 4});
  EXPECT_EQ(download(execute(executable, {x}, options)), (Floats{4, 3, 2, 1}));

  EXPECT_TRUE(fails(Code::InvalidArgument, "channel 1", [&] { execute(executable, {x}); }));
  recv.function = [](Stream* stream, void*) { call(api.stream_destroy, stream); };
  EXPECT_TRUE(fails(Code::Aborted, "without sending all", [&] { execute(executable, {x}, options); }));
}

}  // namespace
}  // namespace ferrule::pjrt
