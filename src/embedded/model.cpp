#include "embedded/model.h"

#include <algorithm>
#include <cstring>

#include "embedded/linked.h"
#include "embedded/staging.h"
#include "exec/stored.h"
#include "runtime/copy.h"
#include "runtime/interning.h"

namespace ferrule::embedded {
namespace {

/// Copies the elements of `box` from the origin of one array to that of another.
void copy_box(const Type& box, void* to, const Type& to_type, const void* from, const Type& from_type) {
  if (to == from || box.bytes() == 0) return;
  if (to_type == from_type) return runtime::copy_bytes(to, from, box.bytes());
  runtime::copy_strided(box, to, runtime::dense_byte_strides(to_type), from,
                        runtime::dense_byte_strides(from_type));
}

void fill(const Type& type, std::byte* array, double value) {
  const uint64_t bits = bits_of(type.element, value);
  const int width = byte_width(type.element);
  for (int64_t at = 0, end = type.bytes(); at < end; at += width) std::memcpy(array + at, &bits, width);
}

int32_t read_flag(const Type& type, const void* flag) {
  int32_t value = 0;
  std::memcpy(&value, flag, byte_width(type.element));
  return value;
}

}  // namespace

Model::Model() {
  RecordReader reader({reinterpret_cast<const char*>(&ferrule_description + 1),
                       static_cast<size_t>(ferrule_description.record_bytes)});
  reader(name_, interface_, programs_);
  solver_.emplace(interface_);
  int64_t staging_bytes = 0;
  for (size_t i = 0; i < programs_.size(); ++i)
    staging_bytes =
        std::max(staging_bytes, staging_offsets(interface_, interface_.variants[i], programs_[i]).back());
  staging_.emplace(staging_bytes);
  if (std::ranges::any_of(interface_.variants, [](const Variant& each) { return !each.symbols.empty(); }))
    take_arena();
}

void Model::take_arena() {
  int64_t bytes = 0;
  for (const exec::Program& program : programs_) bytes = std::max(bytes, program.code.arena_bytes);
  arena_.emplace(bytes);
}

void Model::load(const std::byte* weights) {
  weights_ = weights;
  if (!arena_) take_arena();
  addresses_.resize(interface_.arguments.size());
  for (const StateBuffer& buffer : interface_.state)
    addresses_.push_back(state_.emplace_back(buffer.type.bytes()).data());
  addresses_.resize(addresses_.size() + interface_.results.size());
  reset();
  for (size_t i = 0; i < programs_.size(); ++i) {
    loaded_.push_back({interface_.variants[i], programs_[i], {programs_[i].code, ferrule_entries[2 * i]}});
    load(loaded_.back(), ferrule_entries[2 * i + 1]);
  }
}

void Model::load(Loaded& loaded, abi::EntryPoint preparation) {
  const exec::Program& program = loaded.program;
  for (const int64_t offset : staging_offsets(interface_, loaded.variant, program))
    loaded.staged.push_back(staging_->data() + offset);
  std::vector<void*>& buffers = loaded.buffers;
  for (const auto [kind, index] : loaded.variant.parameters)
    buffers.push_back(kind == Source::Weight ? const_cast<std::byte*>(weights_) + index : nullptr);
  if (preparation) {
    const std::vector<Type>& types = program.preparation.results;
    std::vector<void*> own = buffers;
    for (const Type& type : types)
      own.push_back(loaded.prepared.emplace_back(std::make_shared<runtime::Storage>(type.bytes()))->data());
    const Entry code(program.preparation.code, preparation);
    const runtime::Storage arena(program.preparation.code.arena_bytes);
    code.append_own_buffers(own, arena.data());
    code.run(own);
    for (size_t i = 0; i < types.size(); ++i) {
      loaded.prepared[i] = runtime::intern(std::move(loaded.prepared[i]), types[i].bytes());
      buffers.push_back(loaded.prepared[i]->data());
    }
  }
  buffers.resize(buffers.size() + program.results.size());
  loaded.code.append_own_buffers(buffers, arena_->data());
}

void Model::reset() {
  for (size_t i = 0; i < state_.size(); ++i) {
    const auto& [type, offset] = interface_.state[i];
    if (offset < 0) {
      std::memset(state_[i].data(), 0, type.bytes());
    } else {
      std::memcpy(state_[i].data(), weights_ + offset, type.bytes());
    }
  }
  is_state_whole_ = true;
}

const Type& Model::type_of(const int64_t* sizes, int array) {
  const int64_t arguments = std::ssize(interface_.arguments);
  require(array >= 0 && array < arguments + std::ssize(interface_.results), "there is no array ", array);
  return solver_->solve(sizes).arrays[array < arguments ? array : array + state_.size()];
}

void Model::call(const int64_t* sizes, void* const* arguments, void* const* results) {
  if (!is_state_whole_)
    fail(Code::FailedPrecondition, "an earlier call failed while it wrote the state; reset the model");
  const Shapes& shapes = solver_->solve(sizes);
  take_addresses(arguments, interface_.arguments, 0, shapes);
  take_addresses(results, interface_.results, interface_.arguments.size() + state_.size(), shapes);
  for (const int64_t written : interface_.writes) {
    if (written < std::ssize(interface_.arguments) && overlaps_argument(written, shapes))
      fail(Code::InvalidArgument, "the model writes to ", interface_.arguments[written].name,
           ", which shares memory with another argument");
  }

  Loaded& loaded = loaded_[shapes.variant];
  const exec::Program& program = loaded.program;
  place_parameters(loaded, shapes);
  void** const made = loaded.buffers.data() + program.parameters.size() + loaded.prepared.size();
  for (size_t i = 0; i < program.results.size(); ++i) {
    const int64_t array = destination_of(i);
    if (const int alias = program.code.result_aliases[i]; alias >= 0) {
      made[i] = loaded.buffers[alias];
    } else if (i < interface_.results.size() && shapes.arrays[array] == program.results[i] &&
               !overlaps_argument(array, shapes)) {
      made[i] = addresses_[array];
    } else {
      made[i] = loaded.staged[program.parameters.size() + i];
    }
  }

  is_state_whole_ = state_.empty();
  loaded.code.run(loaded.buffers);
  is_state_whole_ = true;
  const std::vector<std::string>& checks = loaded.variant.checks;
  const size_t first_flag = interface_.results.size() + interface_.writes.size();
  for (size_t i = program.results.size(); i-- > first_flag;) {
    const int32_t flag = read_flag(program.results[i], made[i]);
    if (flag == 0) continue;
    if (i == first_flag && !checks.empty()) fail(Code::InvalidArgument, checks.at(flag - 1));
    fail(Code::Unimplemented, "these arguments need code for their exact sizes; compile it with --size");
  }
  // A result may lie over an argument that the model writes, and then comes last.
  for (size_t i = first_flag; i-- > 0;) {
    const int64_t array = destination_of(i);
    copy_box(shapes.arrays[array], addresses_[array], shapes.arrays[array], made[i], program.results[i]);
  }
}

void Model::take_addresses(void* const* given, const std::vector<Argument>& names, size_t first,
                           const Shapes& shapes) {
  require(given != nullptr || names.empty(), "a list of arrays is null");
  for (size_t i = 0; i < names.size(); ++i) {
    const int alignment = byte_width(part_type(names[i].element));
    require(given[i] != nullptr || shapes.arrays[first + i].size() == 0, names[i].name, " is null");
    require(reinterpret_cast<uintptr_t>(given[i]) % alignment == 0, names[i].name, " is not aligned to ",
            alignment, " bytes");
    addresses_[first + i] = static_cast<std::byte*>(given[i]);
  }
}

void Model::place_parameters(Loaded& loaded, const Shapes& shapes) const {
  for (size_t i = 0; i < loaded.variant.parameters.size(); ++i) {
    const auto [kind, index] = loaded.variant.parameters[i];
    if (kind == Source::Weight) continue;
    const Type& type = loaded.program.parameters[i];
    const bool is_direct = kind == Source::Array && shapes.arrays[index] == type;
    std::byte* const array = is_direct ? addresses_[index] : loaded.staged[i];
    loaded.buffers[i] = array;
    if (kind == Source::Array)
      copy_box(shapes.arrays[index], array, type, addresses_[index], shapes.arrays[index]);
    if (kind == Source::Symbols) std::memcpy(array, shapes.symbols.data(), type.bytes());
    if (kind == Source::Constant) fill(type, array, shapes.constants[index]);
  }
}

int64_t Model::destination_of(size_t result) const {
  const size_t count = interface_.results.size();
  if (result < count) return static_cast<int64_t>(interface_.arguments.size() + state_.size() + result);
  return result - count < interface_.writes.size() ? interface_.writes[result - count] : -1;
}

bool Model::overlaps_argument(size_t array, const Shapes& shapes) const {
  const std::byte* const end = addresses_[array] + shapes.arrays[array].bytes();
  for (size_t i = 0; i < interface_.arguments.size(); ++i) {
    if (i != array && addresses_[i] < end && addresses_[array] < addresses_[i] + shapes.arrays[i].bytes())
      return true;
  }
  return false;
}

}  // namespace ferrule::embedded
