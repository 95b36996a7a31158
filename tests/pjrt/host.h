// A host that drives the plugin through its function table alone.
#pragma once

#include <gtest/gtest.h>

#include <string>
#include <vector>

#include "base/error.h"
#include "pjrt/api.h"

namespace ferrule::pjrt {

inline const Api& api = *GetPjrtApi();

using Floats = std::vector<float>;

inline constexpr std::string_view kAdd = R"(
  func.func @main(%x: tensor<4xf32> {tf.aliasing_output = 0 : i32}, %y: tensor<4xf32>) -> tensor<4xf32> {
    %sum = stablehlo.add %x, %y : tensor<4xf32>
    return %sum : tensor<4xf32>
  })";

inline void check(Status* status) {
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

inline void await(Event* event) {
  On<Event> args{{sizeof args}, event};
  Status* status = api.event_await(&args);
  call(api.event_destroy, event);
  check(status);
}

class Plugin : public testing::Test {
 protected:
  explicit Plugin(int device_count = 2) {
    NamedValue count{{sizeof count}, {"device_count", 12}, NamedValue::Type::Integer};
    count.integer = device_count;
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

}  // namespace ferrule::pjrt
