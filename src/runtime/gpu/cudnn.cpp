#include <algorithm>
#include <memory>

#include "base/calls/convolution.h"
#include "base/error.h"
#include "base/type.h"
#include "runtime/gpu/cuda_libraries.h"
#include "runtime/gpu/nvidia_library.h"

namespace ferrule::runtime::gpu {
namespace {

constexpr int kHostAllocationFailed = 4003;
constexpr int kDeviceAllocationFailed = 4004;
enum : int { Float = 0, Half = 2, BFloat16 = 9 };
constexpr int kFeaturesLast = 1;
constexpr int kCrossCorrelation = 1;
enum : int { DefaultMath = 0, TensorCoreMath = 1, FmaMath = 3 };
/// From 9.11 on, cuDNN has no code for GPUs before Turing.
constexpr size_t kFirstWithoutVolta = 91100;
constexpr int kTuring = 75;
constexpr const char* kAdvice = "install the package nvidia-cudnn-cu12";
constexpr const char* kAdviceForVolta = "for this GPU, install the package 'nvidia-cudnn-cu12<9.11'";

struct Candidate {
  int algorithm;
  int status;
  float time;
  size_t workspace_bytes;
  int is_deterministic;
  int math;
  int reserved[3];
};

std::vector<int> to_ints(const Dims& values) { return {values.begin(), values.end()}; }

/// cuDNN lists the features second, wherever they are in memory.
std::vector<int> features_second(const Dims& values) {
  const int64_t rank = values.size();
  return to_ints(pick(values, join({0, rank - 1}, sequence(1, rank - 1))));
}

class Cudnn : public std::enable_shared_from_this<Cudnn> {
 public:
  Cudnn(DeviceWorkspace workspace, bool allows_tf32, int capability)
      : library_({"libcudnn.so.9"}, "cuDNN 9 for convolutions",
                 capability < kTuring ? kAdviceForVolta : kAdvice),
        workspace_(workspace),
        allows_tf32_(allows_tf32) {
    const size_t version = reinterpret_cast<size_t (*)()>(library_.find("cudnnGetVersion"))();
    if (capability < kTuring && version >= kFirstWithoutVolta) {
      fail(Code::FailedPrecondition, "cuDNN ", version / 10000, '.', version / 100 % 100,
           " needs a GPU of compute capability 7.5 or more; ", kAdviceForVolta);
    }
    handle_ = make("");
  }

  Enqueue prepare(const Convolution& described) {
    const auto& [element, convolution] = described;
    const int type = element == ElementType::F16 ? Half : element == ElementType::BF16 ? BFloat16 : Float;
    const int rank = static_cast<int>(convolution.source.size());
    const Object source = describe_array(type, convolution.source);
    const Object destination = describe_array(type, convolution.destination);
    const Object weights = make("FilterDescriptor");
    call("cudnnSetFilterNdDescriptor", weights.get(), type, kFeaturesLast, rank,
         features_second(convolution.weights).data());
    const Object operation = make("ConvolutionDescriptor");
    call("cudnnSetConvolutionNdDescriptor", operation.get(), rank - 2, to_ints(convolution.low).data(),
         to_ints(convolution.strides).data(), to_ints(convolution.dilations).data(), kCrossCorrelation,
         int{Float});
    call("cudnnSetConvolutionGroupCount", operation.get(), static_cast<int>(convolution.groups));
    call("cudnnSetConvolutionMathType", operation.get(),
         int{type != Float  ? TensorCoreMath
             : allows_tf32_ ? DefaultMath
                            : FmaMath});

    // Every kind takes two arrays and makes the third. For a gradient of the data, the weights come first.
    const bool is_forward = convolution.kind == ConvolutionSpec::Kind::Forward;
    const bool makes_source = convolution.kind == ConvolutionSpec::Kind::BackwardData;
    const std::string kind = is_forward ? "Forward" : makes_source ? "BackwardData" : "BackwardFilter";
    const std::array arrays = is_forward     ? std::array{source, weights, destination}
                              : makes_source ? std::array{weights, destination, source}
                                             : std::array{source, destination, weights};
    const int algorithm = choose_algorithm(kind, arrays, operation);
    const Convolve convolve(library_, ("cudnnConvolution" + kind).c_str());
    return [self = shared_from_this(), arrays, operation, algorithm, run = convolve.call,
            first = makes_source ? 1 : 0](void* const* buffers, void* stream) {
      static constexpr float kOne = 1;
      static constexpr float kZero = 0;
      self->check(self->set_stream_.name, self->set_stream_.call(self->handle_.get(), stream));
      self->check("a convolution in cuDNN",
                  run(self->handle_.get(), &kOne, arrays[0].get(), buffers[first], arrays[1].get(),
                      buffers[1 - first], operation.get(), algorithm, self->workspace_.address,
                      self->workspace_.bytes, &kZero, arrays[2].get(), buffers[2]));
    };
  }

 private:
  using Object = std::shared_ptr<void>;
  using Convolve = NvidiaLibrary::Function<void*, const float*, void*, void*, void*, void*, void*, int, void*,
                                           size_t, const float*, void*, void*>;

  /// The first in the order of cuDNN's estimates that fits the workspace.
  int choose_algorithm(const std::string& kind, const std::array<Object, 3>& arrays,
                       const Object& operation) const {
    std::vector<Candidate> candidates(16);
    int found = 0;
    call("cudnnGetConvolution" + kind + "Algorithm_v7", handle_.get(), arrays[0].get(), arrays[1].get(),
         operation.get(), arrays[2].get(), static_cast<int>(candidates.size()), &found, candidates.data());
    candidates.resize(found);
    const NvidiaLibrary::Function<void*, void*, void*, void*, void*, int, size_t*> measure(
        library_, ("cudnnGetConvolution" + kind + "WorkspaceSize").c_str());
    for (const Candidate& candidate : candidates) {
      size_t bytes = 0;
      if (candidate.status == 0 &&
          measure.call(handle_.get(), arrays[0].get(), arrays[1].get(), operation.get(), arrays[2].get(),
                       candidate.algorithm, &bytes) == 0 &&
          bytes <= workspace_.bytes) {
        return candidate.algorithm;
      }
    }
    fail(Code::Unimplemented, "cuDNN has no algorithm for this convolution within ", workspace_.bytes,
         " bytes; FERRULE_DISABLE=libraries does without cuDNN");
  }

  Object describe_array(int type, const Dims& dims) const {
    Object array = make("TensorDescriptor");
    call("cudnnSetTensorNdDescriptor", array.get(), type, static_cast<int>(dims.size()),
         features_second(dims).data(), features_second(strides_of(dims)).data());
    return array;
  }

  void check(std::string_view function, int status) const {
    if (status == 0) return;
    const auto describe = reinterpret_cast<const char* (*)(int)>(library_.find("cudnnGetErrorString"));
    fail(status == kHostAllocationFailed || status == kDeviceAllocationFailed ? Code::ResourceExhausted
                                                                              : Code::Internal,
         function, " failed: ", describe(status));
  }

  template <typename... Arguments>
  void call(const std::string& function, Arguments... arguments) const {
    check(function, NvidiaLibrary::Function<Arguments...>(library_, function.c_str()).call(arguments...));
  }

  Object make(const std::string& kind) const {
    const NvidiaLibrary::Function<void*> destroy(library_, ("cudnnDestroy" + kind).c_str());
    void* object = nullptr;
    call("cudnnCreate" + kind, &object);
    return {object, destroy.call};
  }

  const NvidiaLibrary library_;
  const NvidiaLibrary::Function<void*, void*> set_stream_{library_, "cudnnSetStream"};
  const DeviceWorkspace workspace_;
  const bool allows_tf32_;
  Object handle_;
};

}  // namespace

std::function<Enqueue(const Convolution&)> open_cudnn(DeviceWorkspace workspace, bool allows_tf32,
                                                      int capability) {
  return std::bind_front(&Cudnn::prepare, std::make_shared<Cudnn>(workspace, allows_tf32, capability));
}

}  // namespace ferrule::runtime::gpu
