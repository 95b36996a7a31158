#include "runtime/host_transfer.h"

#include "base/calls/simple.h"

namespace ferrule::runtime {
namespace {

void lend(const CallSpec& spec, void* const* buffers, HostChannels& host) {
  // A host writes this call, and the reader keeps the types of its settings.
  const Tensor& channel = spec.config[Key<Tensor>(HostTransferSpec::kChannel.name)];
  require(channel.type() == Type{ElementType::I64}, spec.description, ": the channel must be an i64");
  std::vector<uint64_t> table = {static_cast<uint64_t>(host.local_device())};
  for (size_t i = 0; i < spec.operands.size() + spec.results.size(); ++i)
    table.push_back(reinterpret_cast<uintptr_t>(buffers[i]));
  host.send(*reinterpret_cast<const int64_t*>(channel.data()), std::as_bytes(std::span(table)));
}

}  // namespace

bool is_host_transfer(const CallSpec& spec) {
  return spec.target == HostTransferSpec::kTarget || spec.target == HostTransferSpec::kLendingTarget;
}

void transfer(const CallSpec& spec, void* const* buffers, HostChannels& host) {
  if (spec.target == HostTransferSpec::kLendingTarget) return lend(spec, buffers, host);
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
