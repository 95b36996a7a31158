// Runs a library call's epilogue on parts of its result.
#pragma once

#include "runtime/cpu/gemm_kernels.h"
#include "runtime/library_call.h"

namespace ferrule::runtime::cpu {

/// Some rows of a result, each of which lies in one of the epilogue's, on whole blocks.
struct ResultPart {
  const void* data = nullptr;
  RowStarts starts;
  int64_t rows = 0;
  int64_t columns = 0;
};

/// On this thread. A null epilogue does nothing.
void finish(const abi::Epilogue* epilogue, const ResultPart& part);
/// For what a call has left unfinished.
void finish_on_pool(const abi::Epilogue& epilogue, const ResultPart& part);

/// The epilogue, if it can take tiles that begin on multiples of so many columns; else null.
inline const abi::Epilogue* for_tiles_of(int64_t columns, const abi::Epilogue* epilogue) {
  return epilogue && columns % epilogue->width == 0 ? epilogue : nullptr;
}

/// A call that can run an epilogue itself.
class FinishingCall : public LibraryCall {
 public:
  void run(void* const* buffers) const final { run_finishing(buffers, nullptr); }
  bool run_finishing(void* const* buffers, const abi::Epilogue* epilogue) const override = 0;
};

}  // namespace ferrule::runtime::cpu
