#include "runtime/gpu/transfer.h"

#include <algorithm>

#include "runtime/copy.h"

namespace ferrule::runtime::gpu {
namespace {

Contents defined_by_stream(Gpu& gpu, std::shared_ptr<Storage> storage) {
  Contents contents{std::move(storage), std::make_shared<Event>()};
  gpu.signal(contents.defined, nullptr);
  return contents;
}

Contents duplicate(Gpu& gpu, const void* from, int64_t bytes) {
  std::shared_ptr<Storage> storage = gpu.allocate(bytes);
  gpu.copy(storage->data(), from, bytes);
  return defined_by_stream(gpu, std::move(storage));
}

}  // namespace

Contents make_uninitialised(Gpu& gpu, int64_t bytes) { return defined_by_stream(gpu, gpu.allocate(bytes)); }

Contents upload_array(Gpu& gpu, const Type& type, const void* from, const Dims& strides) {
  std::shared_ptr<Storage> storage = gpu.allocate(type.bytes());
  std::optional<Storage> dense;
  if (!is_dense(type, strides)) {
    copy_strided(type, dense.emplace(type.bytes()).data(), dense_byte_strides(type), from, strides);
    from = dense->data();
  }
  gpu.upload(storage->data(), from, type.bytes());
  return defined_by_stream(gpu, std::move(storage));
}

void read_array(Gpu& gpu, const Type& type, void* to, const Dims& strides, const void* from) {
  if (is_dense(type, strides)) return gpu.read(to, from, type.bytes());
  const Storage dense(type.bytes());
  gpu.read(dense.data(), from, type.bytes());
  copy_strided(type, to, strides, dense.data(), dense_byte_strides(type));
}

Contents view_array(Gpu& gpu, const void* data, int64_t bytes, intptr_t stream,
                    std::function<void()> release) {
  if (release) {
    // Like the GPU's own memory, it is released in the stream's order.
    release = [gpu = gpu.shared_from_this(), lent = std::make_shared<Storage>(data, std::move(release))] {
      outcome_of([&] { gpu->signal(std::make_shared<Event>(), lent); });
    };
  }
  auto storage = std::make_shared<Storage>(data, std::move(release));
  if (stream != 0) gpu.follow(stream);
  if (bytes == 0 || reinterpret_cast<uintptr_t>(data) % kAlignment != 0) return duplicate(gpu, data, bytes);
  return stream == 0 ? Contents{std::move(storage), Event::done()}
                     : defined_by_stream(gpu, std::move(storage));
}

Contents resize_array(Gpu& gpu, Buffer& buffer, int64_t bytes) {
  std::shared_ptr<Storage> storage = gpu.allocate(bytes);
  const auto enqueued = std::make_shared<Event>();
  const Outcome failure = outcome_of([&] {
    gpu.copy(storage->data(), buffer.read(enqueued).storage->data(), std::min(bytes, buffer.type().bytes()));
  });
  enqueued->set();
  if (failure) throw Error(*failure);
  return defined_by_stream(gpu, std::move(storage));
}

Contents copy_array(Buffer& buffer, Gpu* from, Gpu* to) {
  if (!from && !to) return buffer.copy();
  const Type& type = buffer.type();
  const auto enqueued = std::make_shared<Event>();
  Contents copy;
  const Outcome failure = outcome_of([&] {
    const Contents source = buffer.read(enqueued);
    if (from == to) {
      copy = duplicate(*to, source.storage->data(), type.bytes());
      return;
    }
    if (const Outcome& outcome = source.defined->wait()) throw Error(*outcome);
    copy = source;
    if (from) {
      copy.storage = std::make_shared<Storage>(type.bytes());
      from->read(copy.storage->data(), source.storage->data(), type.bytes());
    }
    if (to) copy = upload_array(*to, type, copy.storage->data(), dense_byte_strides(type));
  });
  enqueued->set();
  if (failure) throw Error(*failure);
  return copy;
}

}  // namespace ferrule::runtime::gpu
