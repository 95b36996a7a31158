#include "runtime/cpu/lapack/batch.h"

#include <cstring>
#include <utility>

#include "base/spare_memory.h"
#include "runtime/cpu/lapack/tiny.h"
#include "runtime/cpu/thread_memory.h"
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
      if (!std::exchange(thread_memory().has_run_lapack, true)) make_room();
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

}  // namespace ferrule::runtime::cpu
