#include "engine/size_history.h"

#include <algorithm>

#include "base/hash.h"
#include "engine/segment_data.h"

namespace ferrule::engine {
namespace {

using aten::Datum;

constexpr size_t kMostFamilies = 64;
constexpr size_t kMostEarlier = 3;
constexpr int kScatteredSamples = 4;
/// Enough to change a size that has been halved five times.
constexpr uint64_t kWidestScatter = 191;

int64_t logical_axis(const aten::Strided& tensor, size_t position) {
  return tensor.order.empty() ? static_cast<int64_t>(position) : tensor.order[position];
}

/// Arguments, taken apart.
struct Described {
  explicit Described(SegmentArguments arguments) {
    for (const Datum& argument : arguments) add(argument);
  }

  void add(const Datum& datum) {
    family.push_back(static_cast<int64_t>(datum.value.index()));
    if (const auto* tensor = std::get_if<aten::Strided>(&datum.value)) {
      const Type& type = tensor->memory.type();
      family.insert(family.end(), {static_cast<int64_t>(type.element), type.rank()});
      const size_t first = sizes.size();
      sizes.resize(first + type.dims.size());
      for (size_t i = 0; i < type.dims.size(); ++i) sizes[first + logical_axis(*tensor, i)] = type.dims[i];
    } else if (const auto* list = std::get_if<Datum::List>(&datum.value)) {
      family.push_back(std::ssize(*list));
      for (const Datum& item : *list) add(item);
    } else if (const auto* integer = std::get_if<int64_t>(&datum.value)) {
      sizes.push_back(std::clamp<int64_t>(*integer, INT32_MIN, INT32_MAX));
    }
  }

  Dims family;
  Dims sizes;
};

/// Copies arguments with other sizes.
class Resizer {
 public:
  Resizer(const Dims& sizes, const Dims& leaves_read)
      : next_size_(sizes.begin()), leaves_read_(leaves_read) {}

  std::vector<Datum> copy(std::span<const Datum> data) {
    std::vector<Datum> copies;
    for (const Datum& datum : data) copies.push_back(copy(datum));
    return copies;
  }

 private:
  Datum copy(const Datum& datum) {
    if (const auto* list = std::get_if<Datum::List>(&datum.value)) return {copy(*list)};
    if (std::holds_alternative<std::monostate>(datum.value) ||
        std::holds_alternative<std::string>(datum.value))
      return datum;
    const bool is_read = contains(leaves_read_, next_leaf_++);
    if (const auto* integer = std::get_if<int64_t>(&datum.value)) {
      const int64_t size = *next_size_++;
      return {size == INT32_MIN || size == INT32_MAX ? *integer : size};
    }
    const auto* tensor = std::get_if<aten::Strided>(&datum.value);
    if (!tensor) return datum;
    Type type = tensor->memory.type();
    for (size_t i = 0; i < type.dims.size(); ++i) type.dims[i] = next_size_[logical_axis(*tensor, i)];
    next_size_ += type.rank();
    aten::Strided resized = *tensor;
    const bool keeps_data = is_read && type == tensor->memory.type() && has_data(tensor->memory);
    resized.memory = keeps_data ? Tensor(type, tensor->memory.data()) : without_data(type);
    return {std::move(resized)};
  }

  Dims::const_iterator next_size_;
  int64_t next_leaf_ = 0;
  const Dims& leaves_read_;
};

}  // namespace

void SizeHistory::note(SegmentArguments arguments) {
  const Described described(arguments);
  const Dims& sizes = described.sizes;
  const std::lock_guard lock(mutex_);
  if (families_.size() == kMostFamilies && !families_.contains(described.family)) families_.clear();
  Family& family = families_.try_emplace(described.family, Family{sizes, sizes}).first->second;
  for (size_t i = 0; i < sizes.size(); ++i) {
    family.least[i] = std::min(family.least[i], sizes[i]);
    family.most[i] = std::max(family.most[i], sizes[i]);
  }
}

bool SizeHistory::are_units(SegmentArguments arguments) {
  const Described described(arguments);
  const std::lock_guard lock(mutex_);
  const auto found = families_.find(described.family);
  if (found == families_.end()) return false;
  const Family& family = found->second;
  for (size_t i = 0; i < described.sizes.size(); ++i) {
    if (family.least[i] != family.most[i] && described.sizes[i] != 1) return false;
  }
  return family.least != family.most;
}

SizeHistory::Samples SizeHistory::take_samples(SegmentArguments arguments, const Dims& leaves_read) {
  const Described described(arguments);
  const auto resized = [&](const Dims& sizes) { return Resizer(sizes, leaves_read).copy(arguments); };
  Arguments own = resized(described.sizes);
  Family family;
  {
    const std::lock_guard lock(mutex_);
    Family& known =
        families_.try_emplace(described.family, Family{described.sizes, described.sizes}).first->second;
    family = known;
    if (known.compiled.size() == kMostEarlier) known.compiled.pop_back();
    known.compiled.insert(known.compiled.begin(), std::move(own));
  }
  Samples samples{.earlier = std::move(family.compiled)};
  if (family.least == family.most) return samples;
  // Converters treat a size of 1 as a case of its own.
  Dims larger = family.most;
  Dims smaller = family.least;
  for (size_t i = 0; i < larger.size(); ++i) {
    larger[i] += family.most[i] - family.least[i];
    if (family.most[i] > 1) smaller[i] = std::max<int64_t>(smaller[i], 2);
  }
  samples.extremes = {resized(family.most), resized(smaller)};
  samples.beyond = {resized(larger)};
  // Sizes that have varied by as much move together, as a length and that length plus one must.
  for (int round = 0; round < kScatteredSamples; ++round) {
    for (size_t i = 0; i < larger.size(); ++i) {
      const int64_t spread = family.most[i] - family.least[i];
      larger[i] = family.most[i] +
                  (spread == 0 ? 0 : 1 + static_cast<int64_t>(hash_combine(round, spread) % kWidestScatter));
    }
    samples.beyond.push_back(resized(larger));
  }
  return samples;
}

}  // namespace ferrule::engine
