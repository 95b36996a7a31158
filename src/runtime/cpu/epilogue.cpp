#include "runtime/cpu/epilogue.h"

#include <bit>

#include "base/type.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

/// An epilogue goes down the rows, and then takes their next block. The hardware's prefetcher follows so
/// many.
constexpr int64_t kRowsTogether = 16;

void finish_rows(const abi::Epilogue& epilogue, const ResultPart& part, int64_t begin, int64_t end) {
  const int shift = std::countr_zero<uint64_t>(epilogue.width);
  const int64_t offset = (static_cast<const char*>(part.data) - static_cast<const char*>(epilogue.result)) >>
                         std::countr_zero<uint64_t>(epilogue.element_bytes);
  const int64_t blocks = part.columns >> shift;
  const int64_t most = blocks == 1 ? end - begin : kRowsTogether;
  for (int64_t next = begin, rows = 0; next < end; next += rows) {
    const int64_t start = part.starts[next];
    rows = 1;
    while (next + rows < end && rows < most && part.starts[next + rows] == start + rows * epilogue.columns)
      ++rows;
    const int64_t row = (offset + start) / epilogue.columns;
    const int64_t first_block = (offset + start) % epilogue.columns >> shift;
    for (int64_t block = first_block; block < first_block + blocks; ++block)
      epilogue.task(epilogue.buffers, block * epilogue.rows + row, block * epilogue.rows + row + rows);
  }
}

}  // namespace

void finish(const abi::Epilogue* epilogue, const ResultPart& part) {
  if (epilogue) finish_rows(*epilogue, part, 0, part.rows);
}

void finish_on_pool(const abi::Epilogue& epilogue, const ResultPart& part) {
  parallel_for(part.rows, ceil_div(epilogue.grain * epilogue.width, part.columns),
               [&](int64_t begin, int64_t end) { finish_rows(epilogue, part, begin, end); });
}

}  // namespace ferrule::runtime::cpu
