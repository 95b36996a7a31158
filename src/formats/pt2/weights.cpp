#include "formats/pt2/weights.h"

#include <algorithm>
#include <map>
#include <tuple>

#include "aten/exported/quantised.h"
#include "base/error.h"
#include "base/nibbles.h"
#include "formats/pt2/subclass.h"
#include "formats/strided.h"

namespace ferrule::formats {
namespace {

using aten::WeightUse;

/// What `torch.save` writes: a zip archive of a pickle and its storages.
class SavedObject {
 public:
  explicit SavedObject(const InputFile& file) : zip_(file, static_cast<int64_t>(file.size())) {
    if (!zip_.entries().empty()) folder_ = zip_.entries()[0].name.substr(0, zip_.entries()[0].name.find('/'));
  }

  const ZipReader& zip() const { return zip_; }

  const ZipEntry& entry(std::string_view name) const {
    const ZipEntry* found = zip_.find(cat(folder_, '/', name));
    if (!found) fail(Code::DataLoss, "a pickled weight lacks its ", Json(std::string(name)).dump());
    return *found;
  }

  std::string pickle() const { return std::string(zip_.read(entry("data.pkl")).view); }

 private:
  ZipReader zip_;
  std::string folder_;
};

class WeightReader {
 public:
  WeightReader(const ZipReader& zip, std::string folder, aten::Exported& exported, int64_t max_bytes)
      : zip_(zip), folder_(std::move(folder)), exported_(exported), allowance_(max_bytes) {}

  std::vector<aten::Strided> read() {
    aten::unwrap_subclasses(exported_, read_subclasses());
    uses_ = aten::prepare_weights(exported_);
    weights_.resize(uses_.size());
    contents_.resize(uses_.size());

    std::map<const ZipEntry*, Dims> users;
    for (int64_t index = 0; index < std::ssize(uses_); ++index) users[&entry_of(index)].push_back(index);
    std::vector<const ZipEntry*> entries;
    for (const ZipEntry& entry : zip_.entries()) {
      if (users.contains(&entry)) {
        entries.push_back(&entry);
      } else {
        zip_.check(entry);
      }
    }
    // The largest come first, when what they need for a moment adds least to the peak.
    std::ranges::stable_sort(entries, std::greater(), &ZipEntry::size);
    for (const ZipEntry* entry : entries) read(*entry, users[entry]);

    std::vector<aten::Strided> kept;
    for (const int64_t index : aten::adapt_to_weights(exported_, contents_)) kept.push_back(weights_[index]);
    return kept;
  }

 private:
  const ZipEntry& entry_of(int64_t index) const {
    const std::string& file = exported_.storages[index].file;
    const ZipEntry* entry = zip_.find(folder_ + file);
    if (!entry)
      fail(Code::DataLoss, "the archive lacks ", file, ", which holds ",
           exported_.program.weights[index].name);
    return *entry;
  }

  std::map<int64_t, aten::TensorSubclass> read_subclasses() {
    std::map<int64_t, aten::TensorSubclass> subclasses;
    std::map<const ZipEntry*, int64_t> first_users;
    for (int64_t index = 0; index < std::ssize(exported_.storages); ++index) {
      if (!exported_.storages[index].is_pickled) continue;
      const ZipEntry& entry = entry_of(index);
      if (const auto [first, is_new] = first_users.try_emplace(&entry, index); !is_new) {
        subclasses[index] = subclasses[first->second];
        continue;
      }
      try {
        subclasses[index] = read_subclass(pickles_[&entry] = SavedObject(zip_.open(entry)).pickle());
      } catch (const Error& error) {
        zip_.check(entry);
        fail(error.code(), "the weight ", exported_.program.weights[index].name,
             " is pickled: ", error.what());
      }
    }
    return subclasses;
  }

  /// Weights that share an entry share its memory, so that views stay views.
  void read(const ZipEntry& entry, const Dims& users) {
    const auto pickle = pickles_.find(&entry);
    if (pickle == pickles_.end()) {
      const bool is_passing = users.size() == 1 && uses_[users[0]] == WeightUse::Dequantised;
      const Bytes bytes = zip_.read(entry, is_passing ? nullptr : &arena_);
      for (const int64_t index : users) take(index, bytes, entry.checksum, is_passing);
      return;
    }
    const SavedObject saved(zip_.read(entry));
    if (saved.pickle() != pickle->second) fail(Code::DataLoss, "the file changed while it was being read");
    std::map<const ZipEntry*, Bytes> storages;
    for (const int64_t index : users) {
      const ZipEntry& inner = saved.entry("data/" + exported_.storages[index].storage);
      const auto [storage, is_new] = storages.try_emplace(&inner);
      if (is_new) storage->second = saved.zip().read(inner);
      take(index, storage->second, inner.checksum, true);
    }
  }

  /// No reference is kept to bytes that are passing.
  void take(int64_t index, const Bytes& bytes, uint32_t checksum, bool is_passing) {
    const aten::Weight& weight = exported_.program.weights[index];
    const aten::Exported::WeightLocation& location = exported_.storages[index];
    const aten::Type& known = weight.type;
    if (!known.element || !known.dims || known.dims->size() != location.strides.size())
      fail(Code::InvalidArgument, "the weight ", weight.name, " has no complete type");
    const Dims order = known.order.value_or(sequence(0, std::ssize(*known.dims)));
    const Type type{*known.element, pick(*known.dims, order)};
    // A stride of zero makes a large weight of a small file.
    if (type.bytes() > allowance_)
      fail(Code::ResourceExhausted, "the weight ", weight.name, " is past the size limit");
    allowance_ -= type.bytes();
    Tensor memory = gather(bytes, type, pick(location.strides, order), location.offset);

    aten::WeightContents& contents = contents_[index];
    const WeightUse use = uses_[index];
    contents.is_zero = use == WeightUse::ZeroPoint && is_all_zeros(memory);
    contents.is_packed =
        use == WeightUse::Dequantised && std::ranges::is_sorted(order) && fits_nibbles(memory);
    if (contents.is_packed) {
      memory = pack_nibbles(memory, arena_);
    } else if (is_passing) {
      memory = copy_of(memory);
    }
    if (use != WeightUse::Written) {
      const int64_t first =
          first_alike_.try_emplace({checksum, location.offset, type.element, type.dims, order}, index)
              .first->second;
      if (first != index && weights_[first].memory == memory) {
        contents.same_as = first;
        return;
      }
    }
    weights_[index] = {std::move(memory), order};
  }

  Tensor copy_of(const Tensor& tensor) {
    if (is_all_zeros(tensor)) return untouched_zeros(tensor.type());
    Tensor copy = arena_.allocate(tensor.type());
    std::copy_n(tensor.data(), tensor.type().bytes(), copy.data());
    return copy;
  }

  const ZipReader& zip_;
  const std::string folder_;
  aten::Exported& exported_;
  int64_t allowance_;
  PageArena arena_;
  /// As they were read before the entries that hold them could be checked.
  std::map<const ZipEntry*, std::string> pickles_;
  std::vector<WeightUse> uses_;
  std::vector<aten::Strided> weights_;
  std::vector<aten::WeightContents> contents_;
  /// By the checksum of its storage and its place there.
  std::map<std::tuple<uint32_t, int64_t, ElementType, Dims, Dims>, int64_t> first_alike_;
};

}  // namespace

std::vector<aten::Strided> read_weights(const ZipReader& zip, const std::string& folder,
                                        aten::Exported& exported, int64_t max_bytes) {
  return WeightReader(zip, folder, exported, max_bytes).read();
}

}  // namespace ferrule::formats
