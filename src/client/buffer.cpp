#include <algorithm>

#include "base/type.h"
#include "client/device_memory.h"
#include "client/state.h"

namespace ferrule {
namespace {

using namespace client;

/// Up to this size a copy costs less than tracking when the plugin is done with the data.
constexpr int64_t kLargestCopied = 512;

constexpr pjrt::BufferType kBufferTypes[] = {
#define X(id, name, kind, bits) pjrt::BufferType::id,
    FERRULE_ELEMENT_TYPES(X)
#undef X
};

void check_shape(const Type& type) {
  if (std::ranges::any_of(type.dims, [](int64_t dim) { return dim < 0; })) {
    fail(Code::InvalidArgument, "the type ", type, " has a negative extent");
  }
}

const std::shared_ptr<BufferState>& state_with_data(const Buffer& buffer, const char* action) {
  if (const auto reason = why_no_data(buffer)) {
    fail_without_data(cat("cannot ", action, " a buffer that ", *reason));
  }
  return Handles::state(buffer);
}

Dims row_major_order(const Type& type) {
  Dims order = sequence(0, type.rank());
  std::ranges::reverse(order);
  return order;
}

/// Whether the buffer's own memory is laid out as a tensor's is.
bool is_host_array(const BufferState& state) {
  if (state.session->is_ferrule_cpu) return true;
  const Plugin& plugin = state.session->plugin;
  const bool is_packed = bit_width(state.type.element) < 8 && state.type.element != ElementType::Bool;
  if (is_packed || !plugin.find(&Api::buffer_is_on_cpu, state.handle).value_or(false)) return false;
  if (state.type.rank() < 2) return true;
  const std::optional<pjrt::MemoryLayout> layout = plugin.find(&Api::buffer_memory_layout, state.handle);
  return layout && layout->type == pjrt::MemoryLayout::Type::Tiled && layout->tiled.tile_ranks.size == 0 &&
         std::ranges::equal(layout->tiled.minor_to_major, row_major_order(state.type));
}

Tensor copy_to_host(const BufferState& state) {
  Tensor tensor(state.type);
  if (state.type.bytes() == 0) return tensor;
  const Dims order = row_major_order(state.type);
  pjrt::MemoryLayout layout{{sizeof layout}};
  layout.tiled = {{sizeof layout.tiled}, {order.data(), order.size()}};
  Args<pjrt::BufferToHostArgs> args;
  args.self = state.handle;
  args.layout = &layout;
  args.data = tensor.data();
  args.size = state.type.bytes();
  state.session->plugin.call(&Api::buffer_to_host, args);
  Handles::event(state.session, args.done).wait();
  // Some plugins extend the sign of an element that is narrower than its byte.
  if (bit_width(state.type.element) < 8) {
    for (int64_t i = 0, size = state.type.size(); i < size; ++i) tensor.set_bits(i, tensor.bits(i));
  }
  return tensor;
}

/// Keeps a buffer's memory as it is, even when the buffer is donated.
class ExternalReference {
 public:
  explicit ExternalReference(std::shared_ptr<BufferState> state) : state_(std::move(state)) {
    count(&Api::buffer_add_external_reference);
  }
  ExternalReference(const ExternalReference&) = delete;
  ExternalReference& operator=(const ExternalReference&) = delete;
  ~ExternalReference() {
    try {
      count(&Api::buffer_drop_external_reference);
    } catch (...) {
      Plugin::log_failure("a reference to a buffer's memory");
    }
  }

 private:
  void count(ApiMember<pjrt::On<pjrt::Buffer>> slot) {
    const std::lock_guard lock(state_->reference_mutex);
    state_->session->plugin.call(slot, state_->handle);
  }

  std::shared_ptr<BufferState> state_;
};

struct Upload {
  Buffer buffer;
  Event done_with_data;
};

Upload start_upload(const std::shared_ptr<const Session>& session, const Type& type, const void* data,
                    std::span<const int64_t> byte_strides, std::optional<int> device,
                    pjrt::HostSemantics semantics) {
  pjrt::Client* const handle = session_of(session).handle;
  check_shape(type);
  if (!data && type.bytes() > 0) fail(Code::InvalidArgument, "cannot upload ", type, " from a null pointer");
  if (!byte_strides.empty() && byte_strides.size() != type.dims.size()) {
    fail(Code::InvalidArgument, "an array of type ", type, " cannot have ", byte_strides.size(), " strides");
  }
  Upload upload;
  const auto& state = Handles::state(upload.buffer) = std::make_shared<BufferState>(session, type);
  Args<pjrt::BufferFromHostArgs> args;
  args.self = handle;
  args.data = data ? data : &args;
  args.type = kBufferTypes[static_cast<int>(type.element)];
  args.dims = {type.dims.data(), type.dims.size()};
  if (!byte_strides.empty()) args.byte_strides = {byte_strides.data(), byte_strides.size()};
  args.semantics = semantics;
  args.device = session->device(device);
  session->plugin.call(&Api::client_buffer_from_host, args);
  state->handle = args.result;
  upload.done_with_data = Handles::event(session, args.done_with_data);
  return upload;
}

}  // namespace

Buffer Client::upload(const Tensor& tensor, std::optional<int> device) const {
  if (tensor.type().bytes() <= kLargestCopied) return upload(tensor.type(), tensor.data(), {}, device);
  Upload upload = start_upload(session_, tensor.type(), tensor.data(), {}, device,
                               pjrt::HostSemantics::ImmutableZeroCopy);
  Handles::on_ready(upload.done_with_data, [kept = tensor] {});
  return std::move(upload.buffer);
}

Buffer Client::upload(const Type& type, const void* data, std::span<const int64_t> byte_strides,
                      std::optional<int> device) const {
  return start_upload(session_, type, data, byte_strides, device, pjrt::HostSemantics::OnlyDuringCall).buffer;
}

Buffer Buffer::placeholder(Type type) {
  check_shape(type);
  Buffer buffer;
  buffer.state_ = std::make_shared<BufferState>(nullptr, std::move(type));
  return buffer;
}

const Type& Buffer::type() const {
  return (state_ ? state_ : state_with_data(*this, "ask the type of"))->type;
}

bool Buffer::is_placeholder() const { return state_ && !state_->session; }

bool Buffer::has_data() const { return !why_no_data(*this); }

int Buffer::device() const {
  const BufferState& state = *state_with_data(*this, "ask the device of");
  return state.session->device_id(state.session->plugin.get(&Api::buffer_device, state.handle));
}

Event Buffer::ready() const {
  const BufferState& state = *state_with_data(*this, "wait for");
  return Handles::event(state.session, state.session->plugin.get(&Api::buffer_ready_event, state.handle));
}

Tensor Buffer::read() const {
  const BufferState& state = *state_with_data(*this, "read");
  const Plugin& plugin = state.session->plugin;
  Handles::event(state.session, plugin.get(&Api::buffer_ready_event, state.handle)).wait();
  if (state.type.bytes() == 0 || !is_host_array(state)) return copy_to_host(state);
  const auto reference = std::make_shared<ExternalReference>(state_);
  return Tensor::view(state.type, plugin.get(&Api::buffer_data_pointer, state.handle), reference);
}

Buffer Buffer::copy_to(int device) const {
  const BufferState& state = *state_with_data(*this, "copy");
  Buffer copy;
  copy.state_ = std::make_shared<BufferState>(state.session, state.type);
  Args<pjrt::Map<pjrt::Buffer, pjrt::Device*, pjrt::Buffer*>> args;
  args.self = state.handle;
  args.key = state.session->device(device);
  state.session->plugin.call(&Api::buffer_copy_to_device, args);
  copy.state_->handle = args.result;
  state.session->outlive(copy.ready());
  return copy;
}

void Buffer::erase() {
  if (state_ && state_->handle) state_ = std::make_shared<BufferState>(state_->session, state_->type);
}

namespace client {

BufferState::~BufferState() {
  if (handle) session->plugin.release(&Api::buffer_destroy, handle, "a buffer");
}

Type type_of(const Plugin& plugin, pjrt::Buffer* buffer) {
  const pjrt::BufferType element = plugin.get(&Api::buffer_element_type, buffer);
  const auto* found = std::ranges::find(kBufferTypes, element);
  if (found == std::end(kBufferTypes)) {
    fail(Code::Unimplemented, "a buffer has the PJRT element type ", static_cast<int>(element),
         ", which Ferrule lacks");
  }
  const pjrt::Span<int64_t> dims = plugin.get(&Api::buffer_dims, buffer);
  return {kElementTypes[found - kBufferTypes].type, Dims(dims.begin(), dims.end())};
}

std::optional<std::string> why_no_data(const Buffer& buffer) {
  const BufferState* state = Handles::state(buffer).get();
  if (!state) return "is empty or has been moved from";
  if (!state->session) return cat("is a placeholder for ", state->type, ", which has no data");
  if (!state->handle) return "has been deleted";
  if (state->session->plugin.get(&Api::buffer_is_deleted, state->handle)) return "has been donated";
  return std::nullopt;
}

Buffer view_device_memory(const Client& client, const Tensor& tensor) {
  const std::shared_ptr<const Session>& session = Handles::session(client);
  const Type& type = tensor.type();
  Buffer buffer;
  const auto& state = Handles::state(buffer) = std::make_shared<BufferState>(session, type);
  Args<pjrt::BufferViewArgs> args;
  args.self = session->handle;
  args.data = const_cast<std::byte*>(tensor.data());
  args.dims = {type.dims.data(), type.dims.size()};
  args.type = kBufferTypes[static_cast<int>(type.element)];
  args.device = session->device({});
  session->plugin.call(&Api::client_buffer_view, args);
  state->handle = args.result;
  return buffer;
}

Tensor lend_device_memory(Buffer buffer) {
  const std::shared_ptr<BufferState>& state = state_with_data(buffer, "lend");
  return Tensor::view(state->type, state->session->plugin.get(&Api::buffer_data_pointer, state->handle),
                      state);
}

Tensor consume(const std::shared_ptr<BufferState>& state) {
  if (state->type.bytes() == 0 || !is_host_array(*state)) return copy_to_host(*state);
  const void* data = state->session->plugin.get(&Api::buffer_data_pointer, state->handle);
  return Tensor::view(std::move(state->type), data, state);
}

}  // namespace client
}  // namespace ferrule
