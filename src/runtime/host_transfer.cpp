#include "runtime/host_transfer.h"

#include "base/calls/simple.h"

namespace ferrule::runtime {

bool is_host_transfer(const CallSpec& spec) { return spec.target == HostTransferSpec::kTarget; }

void transfer(const CallSpec& spec, void* const* buffers, HostChannels& host) {
  const int64_t channel = HostTransferSpec::read(spec).channel;
  for (const Type& type : spec.operands) {
    const auto* data = static_cast<const std::byte*>(*buffers++);
    if (type.element != ElementType::Token) host.send(channel, std::span(data, type.bytes()));
  }
  for (const Type& type : spec.results) {
    auto* data = static_cast<std::byte*>(*buffers++);
    if (type.element != ElementType::Token) host.receive(channel, std::span(data, type.bytes()));
  }
}

}  // namespace ferrule::runtime
