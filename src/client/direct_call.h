#pragma once

#include <memory>
#include <optional>

#include "ferrule/client.h"
#include "pjrt/direct.h"

namespace ferrule::client {

/// Null unless the client's devices are processors of Ferrule's own plugin.
const pjrt::DirectExtension* direct_extension(const Client& client);

/// For a buffer on one of Ferrule's GPUs, as pjrt::DirectResizeArgs describes it.
Buffer resized(const Buffer& buffer, const Dims& dims);

/// As pjrt/direct.h describes it. Any number of threads may run it at once.
class DirectCall {
 public:
  /// The client of the executable has the extension.
  DirectCall(const Client& client, Executable executable, std::span<const Buffer* const> kept);
  DirectCall(const DirectCall&) = delete;
  DirectCall& operator=(const DirectCall&) = delete;
  ~DirectCall();

  /// A result that an argument now holds is left empty.
  std::vector<std::optional<Tensor>> run(std::span<void* const> addresses, bool* has_begun) const;

 private:
  const pjrt::DirectExtension& extension_;
  const Executable executable_;
  pjrt::DirectCall* handle_ = nullptr;
};

}  // namespace ferrule::client
