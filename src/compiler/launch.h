// Starts an executable on buffers: argument checks, donation, and the choice of thread.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compiler/executable.h"
#include "runtime/buffer.h"
#include "runtime/device.h"

namespace ferrule::compiler {

struct LaunchOptions {
  /// Positions of arguments that stay live even where the program has them donated.
  std::span<const int64_t> non_donatable;
  runtime::HostChannels* host = nullptr;
  /// Waits for the inputs and runs on this thread, whatever the program.
  bool on_caller = false;
};

struct Launch {
  std::vector<std::shared_ptr<runtime::Storage>> results;
  /// Defines all the results.
  runtime::EventPtr done;
};

/// A program runs on the device's thread, with two exceptions that run on the caller's:
///  - one without effects whose inputs are ready, if its last run was too short to be worth a hand-over;
///  - one that calls the host. Its callbacks can then launch and await anything, and its failure is thrown.
/// Bad arguments throw InvalidArgument before any is donated. An argument's failure passes to `done`.
Launch launch(const std::shared_ptr<const Executable>& executable, runtime::Device& device,
              std::span<runtime::Buffer* const> arguments, const LaunchOptions& options = {});

}  // namespace ferrule::compiler
