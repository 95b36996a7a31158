#include "engine/residents.h"

#include <algorithm>

namespace ferrule::engine {

void Resident::bring_home() {
  if (!buffer.has_data()) return;
  const Tensor contents = buffer.read();
  std::copy_n(contents.data(), contents.type().bytes(), tensor.data());
  buffer = {};
}

Residents::Loan::Loan(Residents& residents, std::vector<Resident*> lent)
    : residents_(residents), lent_(std::move(lent)) {
  std::map<const void*, Resident*> added;
  for (Resident* resident : lent_) added.emplace(resident->tensor.data(), resident);
  const std::lock_guard lock(residents.mutex_);
  residents.by_address_.merge(added);
}

Residents::Loan::~Loan() {
  const std::lock_guard lock(residents_.mutex_);
  for (const Resident* resident : lent_) residents_.by_address_.erase(resident->tensor.data());
}

Resident* Residents::find(const Tensor& tensor) const {
  if (tensor.type().bytes() == 0) return nullptr;
  const std::lock_guard lock(mutex_);
  const auto found = by_address_.find(tensor.data());
  return found == by_address_.end() ? nullptr : found->second;
}

}  // namespace ferrule::engine
