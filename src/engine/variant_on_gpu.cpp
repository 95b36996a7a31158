// How a variant's arguments reach a GPU, and its results leave it. Only their own elements pass between the
// host and the GPU, whatever the capacity, and the state does not pass at all.
#include <algorithm>
#include <deque>

#include "client/device_memory.h"
#include "engine/segment_data.h"
#include "engine/variant.h"

namespace ferrule::engine {
namespace {

using aten::Conversion;
using aten::Datum;

Buffer fitted(Buffer buffer, const Type& type) {
  return buffer.type() == type ? std::move(buffer) : client::resized(buffer, type.dims);
}

/// For each of the program's results but its flags, whether it is a tensor, and not a number.
std::vector<bool> find_tensors(const Specialisation& specialisation) {
  std::vector<bool> is_tensor;
  for (const Conversion::Result& result : specialisation.results) {
    if (result.kind != Conversion::Result::Kind::Known)
      is_tensor.push_back(result.kind == Conversion::Result::Kind::Tensor);
  }
  return is_tensor;
}

}  // namespace

std::vector<Tensor> Variant::run_on_gpu(const Specialisation& specialisation, std::span<const Tensor> extras,
                                        std::span<const Datum* const> leaves, bool* has_written) const {
  const Client& client = accelerator_.client();
  std::vector<const Buffer*> buffers = weights_;
  std::deque<Buffer> made;
  for (size_t i = 0; i < extras.size(); ++i)
    buffers[i == 0 ? 0 : parameters_.size() + i] = &made.emplace_back(client.upload(extras[i]));

  // By result.
  std::vector<Resident*> residents(executable_.result_count());
  for (size_t i = 0, position = general_ ? 1 : 0; i < parameters_.size(); ++i, ++position) {
    if (parameters_[i].is_weight) continue;
    const Datum& leaf = *leaves[parameters_[i].index];
    const Tensor array = array_of(leaf);
    if (Resident* resident = accelerator_.residents().find(array)) {
      const auto update = std::ranges::find(updates_, i, &ir::Donation::parameter);
      if (update != updates_.end()) {
        if (!resident->buffer.has_data()) resident->buffer = client.upload(array);
        buffers[position] = &resident->buffer;
        residents[update->result] = resident;
        continue;
      }
      resident->bring_home();
    }
    const bool is_there = accelerator_.has_arguments() && std::holds_alternative<aten::Strided>(leaf.value);
    buffers[position] =
        &made.emplace_back(fitted(is_there ? client::view_device_memory(client, array) : client.upload(array),
                                  general_ ? general_->parameters()[position] : array.type()));
  }

  // A launch that fails before it takes the state's buffers has changed nothing.
  const auto note_writes = [&] {
    if (!has_written) return;
    *has_written =
        std::ranges::any_of(residents, [](const Resident* r) { return r && !r->buffer.has_data(); });
  };
  Execution execution;
  try {
    execution = executable_.execute(buffers);
  } catch (...) {
    note_writes();
    throw;
  }
  note_writes();
  execution.done.wait();
  const std::vector<bool> is_tensor = find_tensors(specialisation);
  std::vector<Tensor> tensors;
  for (size_t i = 0; i < residents.size(); ++i) {
    Buffer buffer = std::move(execution.results[i]);
    if (residents[i]) {
      residents[i]->buffer = std::move(buffer);
      tensors.push_back(residents[i]->tensor);
    } else if (i >= is_tensor.size() || !is_tensor[i]) {
      tensors.push_back(buffer.read());
    } else {
      buffer = fitted(std::move(buffer), specialisation.result_types[i]);
      buffer.ready().wait();
      tensors.push_back(accelerator_.has_arguments() ? client::lend_device_memory(std::move(buffer))
                                                     : buffer.read());
    }
  }
  return tensors;
}

}  // namespace ferrule::engine
