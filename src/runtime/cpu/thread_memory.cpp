#include "runtime/cpu/thread_memory.h"

namespace ferrule::runtime::cpu {

ThreadMemory& thread_memory() {
  thread_local ThreadMemory memory;
  return memory;
}

}  // namespace ferrule::runtime::cpu
