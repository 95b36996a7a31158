// What a launch does with its arguments on any back end: checks, donation, and memory for the results.
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "exec/program.h"
#include "runtime/buffer.h"

namespace ferrule::exec {

/// These three throw InvalidArgument.
void check_argument_count(const Program& program, size_t count);
void check_argument(const Program& program, size_t position, const Type& type);
/// Returns which arguments the call consumes.
std::vector<bool> check_arguments(const Program& program, std::span<runtime::Buffer* const> arguments,
                                  std::span<const int64_t> non_donatable);

struct Acquired {
  std::vector<runtime::Contents> arguments;
  std::vector<std::shared_ptr<runtime::Storage>> results;
  /// Work that still reads a donated argument, and must end before the results are written.
  std::vector<runtime::EventPtr> readers;
};

/// What becomes of a donated argument that other work still reads.
enum class IfRead : uint8_t { Wait, Copy };

/// Reads arguments until `until`, or takes them over. Running out of memory for the results consumes none.
Acquired acquire(const Program& program, std::span<runtime::Buffer* const> arguments,
                 const std::vector<bool>& donated, const runtime::EventPtr& until,
                 const std::function<std::shared_ptr<runtime::Storage>(int64_t bytes)>& allocate,
                 IfRead if_read = IfRead::Wait);

/// Appends the addresses of the arguments and then of the results, as programs take them. An argument that a
/// result could not take over is first copied there.
void list_addresses(const Program& program, std::span<const runtime::Contents> arguments,
                    std::span<const std::shared_ptr<runtime::Storage>> results,
                    const std::function<void(void* to, const void* from, int64_t bytes)>& copy,
                    std::vector<void*>& addresses);

}  // namespace ferrule::exec
