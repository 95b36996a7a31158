#include "base/calls/joint.h"

#include "base/calls/family.h"
#include "runtime/cpu/calls.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

class JointCall final : public LibraryCall {
 public:
  explicit JointCall(const CallSpec& spec) {
    int64_t operand = 0;
    int64_t result = 0;
    for (const CallSpec& part : JointSpec::calls_of(spec)) {
      const int64_t operands = std::ssize(part.operands);
      const int64_t results = std::ssize(part.results);
      CallPointer call = LapackRoutine::read(part) ? make_library_call(part) : nullptr;
      require(call != nullptr, "'", part.target, "' is not a routine of LAPACK");
      const int64_t first_result = std::ssize(spec.operands) + result;
      parts_.push_back({std::move(call), join(sequence(operand, operand + operands),
                                              sequence(first_result, first_result + results))});
      operand += operands;
      result += results;
    }
  }

  void run(void* const* buffers) const override {
    parallel_for(std::ssize(parts_), 1, [&](int64_t begin, int64_t end) {
      for (int64_t i = begin; i < end; ++i) {
        std::vector<void*> own;
        for (const int64_t position : parts_[i].buffers) own.push_back(buffers[position]);
        parts_[i].call->run(own.data());
      }
    });
  }

 private:
  struct Part {
    CallPointer call;
    Dims buffers;
  };

  std::vector<Part> parts_;
};

}  // namespace

CallPointer make_joint(const CallSpec& spec) { return std::make_unique<JointCall>(spec); }

}  // namespace ferrule::runtime::cpu
