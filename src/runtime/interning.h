#pragma once

#include <memory>

#include "runtime/storage.h"

namespace ferrule::runtime {

/// Returns a storage with the same first `bytes` as `fresh`: one that was interned earlier and is still
/// alive, or else `fresh`. So programs for different shapes keep one packed copy of a weight between them.
/// Nobody may write to the result.
std::shared_ptr<Storage> intern(std::shared_ptr<Storage> fresh, int64_t bytes);

}  // namespace ferrule::runtime
