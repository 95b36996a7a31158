// Starts an executable on buffers: argument checks, donation, and the choice of thread.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "exec/executable.h"
#include "runtime/buffer.h"
#include "runtime/collective/rendezvous.h"
#include "runtime/device.h"

namespace ferrule::exec {

struct LaunchOptions {
  /// Positions of arguments that stay live even where the program has them donated.
  std::span<const int64_t> non_donatable;
  runtime::HostChannels* host = nullptr;
  /// Waits for the inputs and runs on this thread, whatever the program.
  bool on_caller = false;
  /// For a program that has several devices but no collectives.
  int rank = 0;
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

/// One device's part of a launch on several. Of the options, `on_caller` and `rank` are not used.
struct Member {
  int64_t device_id = 0;
  runtime::Device* device = nullptr;
  std::vector<runtime::Buffer*> arguments;
  LaunchOptions options;
};

/// Starts all the ranks of a team that run in this process. Where the program calls the host, each runs on a
/// thread of its own; the call then waits for all, and throws a failure.
std::vector<Launch> launch_together(const std::shared_ptr<const Executable>& executable,
                                    std::span<const Member> members,
                                    const std::shared_ptr<runtime::Team>& team);

/// Starts some ranks, once the others of their group have been launched too. That is not waited for, unless
/// the program calls the host. What this throws also fails the others.
std::vector<Launch> launch_in_group(const std::shared_ptr<const Executable>& executable,
                                    std::span<const Member> members, runtime::Rendezvous& rendezvous,
                                    const runtime::DeviceGroup& group);

}  // namespace ferrule::exec
