#include "runtime/cpu/lapack/batch.h"

#include <cstring>
#include <utility>

#include "base/spare_memory.h"
#include "runtime/cpu/lapack/tiny.h"
#include "runtime/thread_pool.h"

namespace ferrule::runtime::cpu {
namespace {

constexpr int64_t kMaxInt = std::numeric_limits<int>::max();

class BatchedCall final : public LibraryCall {
 public:
  BatchedCall(const MatrixBatch::Signature& signature, int64_t count, MatrixBatch::RangeBody body)
      : count_(count),
        group_(signature.group),
        grain_(grain_for((signature.operations + 50) * static_cast<double>(group_))),
        operand_count_(signature.operands.size()),
        copies_(signature.copies),
        body_(std::move(body)) {
    for (const auto* types : {&signature.operands, &signature.results}) {
      // An operand that lacks the batch's dimensions is shared by all items.
      for (const Type& type : *types)
        bytes_.push_back(count == 0 || type.size() < count ? 0 : type.bytes() / count);
    }
  }

  void run(void* const* buffers) const override {
    parallel_for(ceil_div(count_, group_), grain_, [&](int64_t first_group, int64_t end_group) {
      const int64_t begin = first_group * group_;
      const int64_t end = std::min(count_, end_group * group_);
      // OpenBLAS maps a buffer when a thread first needs one, and ends the process if it cannot.
      static thread_local bool has_run = false;
      if (!std::exchange(has_run, true)) make_room();
      const BatchMember first{buffers, bytes_.data(), begin};
      for (size_t i = 0; i < copies_.size(); ++i) {
        const void* from = first.at<void>(copies_[i]);
        void* to = first.at<void>(operand_count_ + i);
        const int64_t bytes = (end - begin) * bytes_[copies_[i]];
        if (from != to && bytes > 0) std::memcpy(to, from, bytes);
      }
      body_(first, end - begin);
    });
  }

 private:
  int64_t count_;
  int64_t group_;
  int64_t grain_;
  size_t operand_count_;
  std::vector<int> copies_;
  MatrixBatch::RangeBody body_;
  std::vector<int64_t> bytes_;
};

template <typename T>
CallPointer make_routine(std::string_view routine, const CallSpec& spec, ElementType element) {
  if (CallPointer call = make_factorisation<T>(routine, spec, element)) return call;
  if (CallPointer call = make_orthogonal<T>(routine, spec, element)) return call;
  return make_spectral<T>(routine, spec, element);
}

CallPointer make_routine(std::string_view routine, const CallSpec& spec, ElementType element) {
  if (element == ElementType::F32) return make_routine<float>(routine, spec, element);
  if (element == ElementType::F64) return make_routine<double>(routine, spec, element);
  if (element == ElementType::C64) return make_routine<std::complex<float>>(routine, spec, element);
  require(element == ElementType::C128, "expected f32, f64, c64 or c128, found ", element);
  return make_routine<std::complex<double>>(routine, spec, element);
}

}  // namespace

int Workspace::checked_size(double size) {
  const double rounded = size * (1 + 1e-6) + 1;
  if (!(size >= 0 && rounded <= kMaxInt)) {
    fail(Code::ResourceExhausted,
         "the matrix is too large: LAPACK's working memory would exceed 2^31 elements");
  }
  return static_cast<int>(rounded);
}

MatrixBatch::MatrixBatch(const CallSpec& spec, ElementType element, size_t matrix)
    : spec_(spec), element_(element), rows_(operand_size(matrix, 2)), columns_(operand_size(matrix, 1)) {
  const Dims& dims = spec.operands[matrix].dims;
  dims_.assign(dims.begin(), dims.end() - 2);
}

bool MatrixBatch::is_tiny() const {
  return !is_complex(element_) && product(dims_) >= kTinyLanes && std::min(rows_, columns_) > 0 &&
         std::max(rows_, columns_) <= kTinyOrder;
}

int MatrixBatch::order() const {
  require(rows_ == columns_, "expected square matrices, found ", rows_, " by ", columns_);
  return rows_;
}

int MatrixBatch::operand_size(size_t operand, int from_end) const {
  require(operand < spec_.operands.size() && spec_.operands[operand].rank() >= from_end,
          "expected an operand ", operand, " of rank ", from_end, " or more, found ", spec_.operands);
  const int64_t size = spec_.operands[operand].dims.end()[-from_end];
  if (size > kMaxInt)
    fail(Code::Unimplemented, "a dimension of ", size, " exceeds LAPACK's limit of 2^31 - 1");
  return static_cast<int>(size);
}

Type MatrixBatch::complexes(const Dims& dims) const {
  return elements(dims).with_element(part_type(element_) == ElementType::F32 ? ElementType::C64
                                                                             : ElementType::C128);
}

int64_t MatrixBatch::integer(std::string_view name) const {
  const Tensor* tensor = std::get_if<Tensor>(spec_.config.find(AttributeName(name)));
  if (!tensor) return spec_.config[Key<int64_t>(name)];
  const Type& type = tensor->type();
  require(type.rank() == 0 && (is_integer(type.element) || type.element == ElementType::Bool),
          "the attribute '", name, "' must be an integer, found ", type);
  return tensor->integer(0);
}

char MatrixBatch::letter(std::string_view name, std::string_view allowed) const {
  const int64_t code = integer(name);
  require(std::ranges::find(allowed, code) != allowed.end(), "the attribute '", name,
          "' must be the code of one of the letters ", allowed, ", found ", code);
  return static_cast<char>(code);
}

CallPointer MatrixBatch::over_ranges(const Signature& signature, RangeBody body) const {
  require_types(spec_, signature.operands, signature.results);
  return std::make_unique<BatchedCall>(signature, product(dims_), std::move(body));
}

CallPointer MatrixBatch::over_groups(Signature signature, RangeBody body) const {
  signature.group = kTinyLanes;
  signature.operations /= 4;
  return over_ranges(signature, std::move(body));
}

CallPointer make_lapack_call(const CallSpec& spec) {
  const std::string_view target = spec.target;
  if (target == "tridiagonal_solve_perturbed_ffi") {
    require_counts(spec, 4, 1);
    return make_routine("gtsv_perturbed", spec, spec.results[0].element);
  }
  constexpr std::string_view kPrefix = "lapack_";
  constexpr std::string_view kSuffix = "_ffi";
  if (!target.starts_with(kPrefix) || !target.ends_with(kSuffix) || target.size() < 16) return nullptr;
  const size_t letter = std::string_view("sdcz").find(target[kPrefix.size()]);
  if (letter == std::string_view::npos) return nullptr;
  constexpr ElementType kElements[] = {ElementType::F32, ElementType::F64, ElementType::C64,
                                       ElementType::C128};
  std::string routine(target.substr(kPrefix.size() + 1, target.size() - kPrefix.size() - 1 - kSuffix.size()));
  if (is_complex(kElements[letter])) {
    if (routine.starts_with("un")) routine.replace(0, 2, "or");
    if (routine.starts_with("he")) routine.replace(0, 2, "sy");
  }
  return make_routine(routine, spec, kElements[letter]);
}

}  // namespace ferrule::runtime::cpu
