#pragma once

#include <memory>
#include <vector>

#include "exec/program.h"
#include "runtime/library_call.h"

namespace ferrule::embedded {

/// One entry point, with its library calls.
class Entry {
 public:
  /// `native` must outlive it.
  Entry(const exec::NativeCode& native, abi::EntryPoint entry);

  /// Completes a table that has the arguments and the results.
  void append_own_buffers(std::vector<void*>& buffers, void* arena) const;
  void run(const std::vector<void*>& buffers) const;

 private:
  struct Execution;

  const exec::NativeCode& native_;
  abi::EntryPoint entry_;
  std::vector<std::unique_ptr<runtime::LibraryCall>> calls_;
};

}  // namespace ferrule::embedded
