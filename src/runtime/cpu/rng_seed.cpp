#include <atomic>

#include "runtime/cpu/calls.h"

namespace ferrule::runtime::cpu {
namespace {

class RngSeed : public LibraryCall {
 public:
  void run(void* const* buffers) const override {
    static std::atomic<uint64_t> calls = 0;
    *static_cast<uint64_t*>(buffers[0]) = calls++;
  }
};

}  // namespace

CallPointer make_rng_seed(const CallSpec& spec) {
  require_types(spec, {}, {{ElementType::U64, {}}});
  return std::make_unique<RngSeed>();
}

}  // namespace ferrule::runtime::cpu
