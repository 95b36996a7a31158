#include <algorithm>
#include <complex>
#include <memory>

#include "base/error.h"
#include "runtime/gpu/cuda_driver.h"
#include "runtime/gpu/cuda_libraries.h"

namespace ferrule::runtime::gpu {
namespace {

constexpr int kAllocationFailed = 3;
enum : int { Compute32 = 68, Compute64 = 70, ComputeTf32 = 77 };
enum : int { TransposeA = 3, TransposeB = 4 };
enum : int { BatchCount = 5, BatchDistance = 6 };
enum : int { MostWorkspace = 1, ReductionSchemes = 3, AlignmentA = 5 };
constexpr uint32_t kReducesInComputeType = 2;

struct Heuristic {
  uint64_t algorithm[8];
  size_t workspace_bytes;
  int status;
  float waves;
  int reserved[4];
};

int data_type(ElementType element) {
  constexpr std::pair<ElementType, int> kTypes[] = {{ElementType::F32, 0},  {ElementType::F64, 1},
                                                    {ElementType::F16, 2},  {ElementType::C64, 4},
                                                    {ElementType::C128, 5}, {ElementType::BF16, 14}};
  const auto* found = std::ranges::find(kTypes, element, &std::pair<ElementType, int>::first);
  if (found == std::end(kTypes)) fail(Code::InvalidArgument, "cuBLASLt cannot multiply ", element);
  return found->second;
}

/// CUDA 13's library loads anywhere, but fails with an older driver and has no code for Volta.
std::vector<std::string> usable_files(int capability) {
  if (Driver::instance().version < 13000 || capability < 75) return {"libcublasLt.so.12"};
  return {"libcublasLt.so.13", "libcublasLt.so.12"};
}

class Cublas : public std::enable_shared_from_this<Cublas> {
 public:
  Cublas(DeviceWorkspace workspace, bool allows_tf32, int capability)
      : library_(usable_files(capability), "cuBLASLt for matrix products",
                 "install the package nvidia-cublas-cu12 or the CUDA toolkit"),
        workspace_(workspace),
        allows_tf32_(allows_tf32),
        handle_(make("cublasLt")) {}

  Enqueue prepare(const Products& products) {
    const ElementType scale = bit_width(products.element) == 16 ? ElementType::F32 : products.element;
    const bool is_wide = part_type(scale) == ElementType::F64;
    const bool is_tf32 = allows_tf32_ && products.element == ElementType::F32;
    const Object operation = make("cublasLtMatmulDesc",
                                  int{is_wide   ? Compute64
                                      : is_tf32 ? ComputeTf32
                                                : Compute32},
                                  data_type(scale));
    set("cublasLtMatmulDesc", operation, TransposeA, int32_t{products.matrices[0].is_transposed});
    set("cublasLtMatmulDesc", operation, TransposeB, int32_t{products.matrices[1].is_transposed});

    const Object preference = make("cublasLtMatmulPreference");
    set("cublasLtMatmulPreference", preference, MostWorkspace, uint64_t{workspace_.bytes});
    // The other schemes round partial sums to the type of the result, or add them in any order.
    set("cublasLtMatmulPreference", preference, ReductionSchemes, kReducesInComputeType);
    std::array<Object, 3> layouts;
    for (int i = 0; i < 3; ++i) {
      const Products::Matrix& matrix = products.matrices[i];
      const int64_t width = byte_width(products.element_of(i));
      layouts[i] = make("cublasLtMatrixLayout", data_type(products.element_of(i)), matrix.rows,
                        matrix.columns, matrix.column_distance);
      set("cublasLtMatrixLayout", layouts[i], BatchCount, static_cast<int32_t>(products.batch));
      set("cublasLtMatrixLayout", layouts[i], BatchDistance, matrix.batch_distance);
      // Buffers begin on 16 bytes at least.
      int64_t bits = 16 | matrix.batch_distance * width;
      for (const auto& offsets : products.offsets) bits |= offsets[i] * width;
      // The result is both the library's C and its D.
      for (int role = i; role <= (i == 2 ? 3 : i); ++role)
        set("cublasLtMatmulPreference", preference, AlignmentA + role, static_cast<uint32_t>(bits & -bits));
    }
    Heuristic choice{};
    int found = 0;
    call("cublasLtMatmulAlgoGetHeuristic", handle_.get(), operation.get(), layouts[0].get(), layouts[1].get(),
         layouts[2].get(), layouts[2].get(), preference.get(), 1, &choice, &found);
    if (found == 0) fail(Code::Unimplemented, "cuBLASLt has no algorithm for this product");

    return [self = shared_from_this(), products, operation, layouts, choice, is_wide](void* const* buffers,
                                                                                      void* stream) {
      static constexpr std::complex<float> kNarrowOne = 1;
      static constexpr std::complex<double> kWideOne = 1;
      static constexpr std::complex<double> kZero = 0;
      const void* one = is_wide ? static_cast<const void*>(&kWideOne) : &kNarrowOne;
      for (const auto& offsets : products.offsets) {
        const auto at = [&](int i) {
          return static_cast<std::byte*>(buffers[products.matrices[i].buffer]) +
                 offsets[i] * byte_width(products.element_of(i));
        };
        self->check(
            self->multiply_.name,
            self->multiply_.call(self->handle_.get(), operation.get(), one, at(0), layouts[0].get(), at(1),
                                 layouts[1].get(), &kZero, at(2), layouts[2].get(), at(2), layouts[2].get(),
                                 choice.algorithm, self->workspace_.address, self->workspace_.bytes, stream));
      }
    };
  }

 private:
  using Object = std::shared_ptr<void>;

  void check(const std::string& function, int status) const {
    if (status == 0) return;
    const auto describe = reinterpret_cast<const char* (*)(int)>(library_.find("cublasLtGetStatusString"));
    fail(status == kAllocationFailed ? Code::ResourceExhausted : Code::Internal, function,
         " failed: ", describe(status));
  }

  template <typename... Arguments>
  void call(const std::string& function, Arguments... arguments) const {
    check(function, NvidiaLibrary::Function<Arguments...>(library_, function.c_str()).call(arguments...));
  }

  template <typename... Arguments>
  Object make(const std::string& kind, Arguments... arguments) const {
    const NvidiaLibrary::Function<void*> destroy(library_, (kind + "Destroy").c_str());
    void* object = nullptr;
    call(kind + "Create", &object, arguments...);
    return {object, destroy.call};
  }

  template <typename Value>
  void set(const std::string& kind, const Object& object, int attribute, Value value) const {
    call(kind + "SetAttribute", object.get(), attribute, &value, sizeof value);
  }

  const NvidiaLibrary library_;
  const NvidiaLibrary::Function<void*, void*, const void*, void*, void*, void*, void*, const void*, void*,
                                void*, void*, void*, const void*, void*, size_t, void*>
      multiply_{library_, "cublasLtMatmul"};
  const DeviceWorkspace workspace_;
  const bool allows_tf32_;
  const Object handle_;
};

}  // namespace

std::function<Enqueue(const Products&)> open_cublas(DeviceWorkspace workspace, bool allows_tf32,
                                                    int capability) {
  return std::bind_front(&Cublas::prepare, std::make_shared<Cublas>(workspace, allows_tf32, capability));
}

}  // namespace ferrule::runtime::gpu
