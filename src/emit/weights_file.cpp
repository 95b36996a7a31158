#include "emit/weights_file.h"

#include "base/hash.h"
#include "base/type.h"

namespace ferrule::emit {

int64_t WeightsFile::add(const Tensor& array) {
  const int64_t size = array.type().bytes();
  const auto [entry, is_new] = offsets_.try_emplace({array.data(), size}, std::ssize(bytes_));
  if (is_new) {
    bytes_.append(reinterpret_cast<const char*>(array.data()), size);
    bytes_.resize(ceil_div(std::ssize(bytes_), embedded::kWeightAlignment) * embedded::kWeightAlignment);
  }
  return entry->second;
}

embedded::WeightsHeader WeightsFile::finish() {
  embedded::WeightsHeader header{.bytes = std::ssize(bytes_)};
  header.checksum = hash_bytes(bytes_.data() + sizeof header, bytes_.size() - sizeof header);
  std::memcpy(bytes_.data(), &header, sizeof header);
  return header;
}

}  // namespace ferrule::emit
