#include "pjrt/entry.h"
#include "pjrt/handles.h"
#include "runtime/copy.h"
#include "runtime/gpu/transfer.h"

namespace ferrule::pjrt {
namespace {

using runtime::Storage;
using runtime::gpu::Gpu;

Dims checked_strides(const Type& type, Span<int64_t> strides) {
  if (strides.size != type.dims.size()) {
    fail(Code::InvalidArgument, "an array of type ", type, " cannot have ", strides.size, " strides");
  }
  return {strides.begin(), strides.end()};
}

/// Null means row-major.
Dims byte_strides_of(const Type& type, const MemoryLayout* layout) {
  if (!layout) return runtime::dense_byte_strides(type);
  if (layout->type == MemoryLayout::Type::Strided) return checked_strides(type, layout->strided.byte_strides);
  if (layout->tiled.tile_ranks.size > 0) fail(Code::Unimplemented, "tiled layouts are not supported");
  const Dims order(layout->tiled.minor_to_major.begin(), layout->tiled.minor_to_major.end());
  if (!std::ranges::is_permutation(order, sequence(0, type.rank()))) {
    fail(Code::InvalidArgument, "the layout ", order, " is not an order of the axes of ", type);
  }
  if (type.bytes() == 0) return runtime::dense_byte_strides(type);
  Dims strides(order.size());
  int64_t stride = byte_width(type.element);
  for (int64_t axis : order) {
    strides[axis] = stride;
    stride *= type.dims[axis];
  }
  return strides;
}

void check_row_major(const Type& type, const MemoryLayout* layout) {
  if (layout && !runtime::is_dense(type, byte_strides_of(type, layout))) {
    fail(Code::Unimplemented, "a ", type, " buffer must be row-major");
  }
}

/// The memory, or else the device's default.
DeviceMemory& place(Memory* memory, Device* device) {
  return memory ? *static_cast<DeviceMemory*>(memory)
                : required(device, "its device and memory").addressable().memories[0];
}

Gpu* gpu_of(const DeviceMemory& memory) { return memory.device->gpu.get(); }

Buffer* make_buffer(DeviceMemory& memory, const Type& type, runtime::Contents contents) {
  return new Buffer(memory, std::make_shared<Type>(type), std::move(contents));
}

Buffer* ready_buffer(DeviceMemory& memory, Type type, std::shared_ptr<Storage> storage) {
  return new Buffer(memory, std::make_shared<Type>(std::move(type)),
                    {std::move(storage), runtime::Event::done()});
}

void from_host(BufferFromHostArgs& args) {
  DeviceMemory& memory = place(args.memory, args.device);
  Type type = type_from(args.type, args.dims);
  const int64_t bytes = type.bytes();
  check_row_major(type, args.layout);
  if (bytes > 0) required(static_cast<const std::byte*>(args.data), "its data");
  const Dims dense = runtime::dense_byte_strides(type);
  const Dims strides = args.byte_strides.size == 0 ? dense : checked_strides(type, args.byte_strides);
  if (Gpu* gpu = gpu_of(memory)) {
    args.result = make_buffer(memory, type, upload_array(*gpu, type, args.data, strides));
    args.done_with_data = new Event{runtime::Event::done()};
    return;
  }

  // Sharing less aligned arrays would be correct, but XLA copies them, and so programs get away with
  // changing an array that they have passed.
  const bool share = args.semantics >= HostSemantics::ImmutableZeroCopy && bytes > 0 &&
                     reinterpret_cast<uintptr_t>(args.data) % runtime::kStorageAlignment == 0 &&
                     runtime::is_dense(type, strides);
  auto done = std::make_unique<Event>(share ? std::make_shared<runtime::Event>() : runtime::Event::done());
  std::shared_ptr<Storage> storage;
  if (share) {
    storage = std::make_shared<Storage>(args.data, [event = done->event] { event->set(); });
  } else {
    storage = std::make_shared<Storage>(bytes);
    runtime::copy_strided(type, storage->data(), dense, args.data, strides);
  }
  args.result = ready_buffer(memory, std::move(type), std::move(storage));
  args.done_with_data = done.release();
}

void view_of_memory(BufferViewArgs& args) {
  DeviceMemory& memory = place(args.memory, args.device);
  Type type = type_from(args.type, args.dims);
  check_row_major(type, args.layout);
  if (type.bytes() > 0) required(static_cast<std::byte*>(args.data), "its data");
  const int alignment = std::max(1, byte_width(part_type(type.element)));
  // The processor reads an element at any address, and a mapped checkpoint may have its weights at any.
  if (gpu_of(memory) && reinterpret_cast<uintptr_t>(args.data) % alignment != 0) {
    fail(Code::InvalidArgument, "cannot view unaligned data as ", type);
  }
  std::function<void()> release;
  if (args.release) release = std::bind_front(args.release, args.data, args.closure);
  Gpu* gpu = gpu_of(memory);
  args.result =
      gpu ? make_buffer(memory, type, view_array(*gpu, args.data, type.bytes(), args.stream, release))
          : ready_buffer(memory, std::move(type), std::make_shared<Storage>(args.data, release));
}

void to_host(BufferToHostArgs& args) {
  const Type& type = args.self->type();
  const int64_t bytes = type.bytes();
  if (!args.data && (bytes > 0 || args.self->is_deleted())) {
    args.size = bytes;
    args.done = nullptr;
    return;
  }
  if (args.size < bytes) {
    fail(Code::InvalidArgument, "a ", type, " buffer needs ", bytes, " bytes, but the destination has ",
         args.size);
  }
  if (args.layout && args.layout->type == MemoryLayout::Type::Strided) check_row_major(type, args.layout);
  args.done =
      new Event{args.self->when_defined([type, to = args.data, strides = byte_strides_of(type, args.layout),
                                         gpu = args.self->memory->device->gpu](const std::byte* from) {
        if (gpu) return read_array(*gpu, type, to, strides, from);
        runtime::copy_strided(type, to, strides, from, runtime::dense_byte_strides(type));
      })};
}

void raw_to_host(RawBufferToHostArgs& args) {
  const int64_t bytes = args.self->type().bytes();
  if (args.offset < 0 || args.size < 0 || args.size > bytes - args.offset) {
    fail(Code::InvalidArgument, "cannot copy ", args.size, " bytes at offset ", args.offset, " of ", bytes);
  }
  if (args.size > 0) required(static_cast<std::byte*>(args.data), "its destination");
  args.done =
      new Event{args.self->when_defined([to = args.data, offset = args.offset, size = args.size,
                                         gpu = args.self->memory->device->gpu](const std::byte* from) {
        gpu ? gpu->read(to, from + offset, size) : runtime::copy_bytes(to, from + offset, size);
      })};
}

Buffer* copy_to(Buffer& buffer, DeviceMemory& memory) {
  return make_buffer(memory, buffer.type(), copy_array(buffer, gpu_of(*buffer.memory), gpu_of(memory)));
}

void memory_layout(Get<Buffer, MemoryLayout>& args) {
  // The tail of one descending list is the order of any rank.
  constexpr int64_t kHighestRank = 256;
  static const Dims descending = [] {
    const Dims ascending = sequence(0, kHighestRank);
    return Dims(ascending.rbegin(), ascending.rend());
  }();
  const size_t rank = args.self->type().rank();
  if (rank > kHighestRank) fail(Code::Unimplemented, "no layout is reported above rank ", kHighestRank);
  args.result = {{sizeof(MemoryLayout)}};
  args.result.tiled = {{sizeof(MemoryLayout::Tiled)}, {descending.data() + kHighestRank - rank, rank}};
}

void ready_event(Get<Buffer, Event*>& args) {
  runtime::EventPtr event;
  if (runtime::Outcome deleted = runtime::outcome_of([&] { event = args.self->defined(); })) {
    event = std::make_shared<runtime::Event>();
    event->set(std::move(deleted));
  }
  args.result = new Event{std::move(event)};
}

}  // namespace

void define_buffer_functions(Api& api) {
  define(api.client_buffer_from_host, [](auto& args) { from_host(args); });
  define(api.client_buffer_view, [](auto& args) { view_of_memory(args); });
  define(api.client_uninitialised_buffer, [](UninitialisedBufferArgs& args) {
    const Type type = type_from(args.type, args.dims);
    check_row_major(type, args.layout);
    DeviceMemory& memory = place(args.memory, args.device);
    Gpu* gpu = gpu_of(memory);
    args.result = gpu ? make_buffer(memory, type, make_uninitialised(*gpu, type.bytes()))
                      : ready_buffer(memory, type, std::make_shared<Storage>(type.bytes()));
  });
  define_release(api.buffer_destroy);

  const auto dims = [](auto& args) { args.result = span(args.self->type().dims); };
  define(api.buffer_dims, dims);
  define(api.buffer_unpadded_dims, dims);
  define(api.buffer_dynamic_axes, [](auto& args) { args.result = {}; });
  define(api.buffer_element_type, [](auto& args) { args.result = buffer_type(args.self->type().element); });
  define(api.buffer_memory_layout, [](auto& args) { memory_layout(args); });
  define(api.buffer_size, [](auto& args) { args.result = args.self->type().bytes(); });
  define(api.buffer_device, [](auto& args) { args.result = args.self->memory->device; });
  define(api.buffer_memory, [](auto& args) { args.result = args.self->memory; });
  define(api.buffer_is_on_cpu, [](auto& args) { args.result = !gpu_of(*args.self->memory); });

  define(api.buffer_delete, [](auto& args) { args.self->erase(); });
  define(api.buffer_is_deleted, [](auto& args) { args.result = args.self->is_deleted(); });
  define(api.buffer_ready_event, [](auto& args) { ready_event(args); });
  define(api.buffer_to_host, [](auto& args) { to_host(args); });
  define(api.buffer_raw_to_host, [](auto& args) { raw_to_host(args); });
  define(api.buffer_copy_to_device,
         [](auto& args) { args.result = copy_to(*args.self, place(nullptr, args.key)); });
  define(api.buffer_copy_to_memory,
         [](auto& args) { args.result = copy_to(*args.self, place(args.key, nullptr)); });

  define(api.buffer_add_external_reference, [](auto& args) { args.self->add_external_reference(); });
  define(api.buffer_drop_external_reference, [](auto& args) { args.self->drop_external_reference(); });
  define(api.buffer_data_pointer, [](auto& args) { args.result = args.self->address(); });
  define(api.buffer_unsafe_pointer,
         [](auto& args) { args.result = reinterpret_cast<uintptr_t>(args.self->address()); });
}

}  // namespace ferrule::pjrt
