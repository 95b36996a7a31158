#include "engine/general_form.h"

#include <algorithm>
#include <cstring>
#include <list>

#include "base/options.h"
#include "base/spare_memory.h"
#include "engine/stacks.h"

namespace ferrule::engine {
namespace {

/// Its pages cost nothing until they are written.
Tensor uninitialised(const Type& type) {
  constexpr int64_t kAlignment = 64;
  const int64_t bytes = (type.bytes() / kAlignment + 1) * kAlignment;
  void* memory = allocate_with_spare([&] { return std::aligned_alloc(kAlignment, bytes); });
  if (!memory) fail(Code::ResourceExhausted, "out of memory: cannot allocate ", bytes, " bytes for ", type);
  return Tensor::view(type, memory, std::shared_ptr<void>(memory, std::free));
}

/// Copies the elements at the origin of one array to that of another.
void copy_box(const Dims& box, const Tensor& from, Tensor& to) {
  const Dims& from_dims = from.type().dims;
  const Dims& to_dims = to.type().dims;
  // The axes from `inner` on are contiguous in both.
  size_t inner = box.size();
  int64_t run = byte_width(to.type().element);
  for (; inner > 0 && from_dims[inner - 1] == to_dims[inner - 1]; --inner) run *= box[inner - 1];
  const auto copy = [&](const auto& self, size_t axis, int64_t from_row, int64_t to_row) -> void {
    from_row *= from_dims[axis];
    to_row *= to_dims[axis];
    if (axis + 1 == inner) {
      std::memcpy(to.data() + to_row * run, from.data() + from_row * run, box[axis] * run);
      return;
    }
    for (int64_t i = 0; i < box[axis]; ++i) self(self, axis + 1, from_row + i, to_row + i);
  };
  copy(copy, 0, 0, 0);
}

/// Whether the error only says that something cannot be done for these sizes.
bool is_about_sizes(const Error& error) { return error.code() != Code::Internal; }

}  // namespace

GeneralForm::GeneralForm(const ir::Module& program, const SizeHistory::Samples& samples,
                         const SegmentSource& source, sizes::Device device)
    : device_(device), poisons_(Options::from_environment().verifies) {
  std::list<Specialisation> kept;
  const auto convert = [&](const std::vector<SizeHistory::Arguments>& lists) {
    std::vector<const ir::Module*> programs;
    for (const SizeHistory::Arguments& arguments : lists) {
      try {
        programs.push_back(&kept.emplace_back(source(arguments)).graph());
      } catch (const Error&) {
        // Sizes that were made up need not make sense.
        continue;
      }
    }
    return programs;
  };
  std::vector<const ir::Module*> real = convert(samples.earlier);
  real.insert(real.begin(), &program);
  std::vector<const ir::Module*> all = convert(samples.extremes);
  all.insert(all.end(), real.begin(), real.end());
  const std::vector<const ir::Module*> beyond = convert(samples.beyond);

  std::optional<Error> cause;
  for (const auto& candidates : {all, real}) {
    try {
      if (analyse([&] { return adopt(candidates, beyond, program); })) return;
    } catch (const Error& error) {
      if (!is_about_sizes(error)) throw;
      if (!cause) cause = error;
    }
  }
  fail(Code::Unimplemented,
       cause ? cause->what() : "its operations at this size are not those at the others");
}

bool GeneralForm::adopt(Programs seen, Programs beyond, const ir::Module& program) {
  // The first sample decides, and those that are unlike it are left out.
  std::vector<const ir::Module*> alike{seen[0]};
  std::optional<Error> difference;
  const auto add_alike = [&](Programs samples) {
    for (const ir::Module* sample : samples) {
      try {
        sizes::find_pattern(std::array{seen[0], sample});
        alike.push_back(sample);
      } catch (const Error& error) {
        if (!is_about_sizes(error)) throw;
        difference = error;
      }
    }
    return alike.size();
  };
  const size_t seen_count = add_alike(seen.subspan(1));
  add_alike(beyond);
  pattern_ = sizes::find_pattern(alike);
  if (difference && (pattern_.symbols.empty() || !sizes::match(pattern_, program))) throw Error(*difference);
  sizes::GeneralProgram general = sizes::generalise(pattern_, seen_count, device_);
  premises_ = std::move(general.premises);
  parameters_ = general.module.main().types(general.module.main().parameters());
  if (!extra_arguments(program)) return false;
  module_ = std::move(general.module);
  return true;
}

std::optional<std::vector<Tensor>> GeneralForm::extra_arguments(const ir::Module& program) const {
  const std::optional<sizes::Match> match = sizes::match(pattern_, program);
  if (!match || !premises_.hold_for(*match)) return std::nullopt;
  std::vector<Tensor> extras{sizes::sizes_of(*match)};
  auto type = parameters_.end() - std::ssize(match->constants);
  for (const Tensor& constant : match->constants) {
    Tensor& padded = extras.emplace_back(constant.type() == *type ? constant : Tensor(*type));
    if (constant.type() != *type++) copy_box(constant.type().dims, constant, padded);
  }
  return extras;
}

GeneralForm::Room::Room(const GeneralForm& form) : form_(form) {
  const std::lock_guard lock(form.mutex_);
  if (form.spare_arrays_.empty()) return;
  arrays_ = std::move(form.spare_arrays_.back());
  form.spare_arrays_.pop_back();
}

GeneralForm::Room::~Room() {
  const std::lock_guard lock(form_.mutex_);
  form_.spare_arrays_.push_back(std::move(arrays_));
}

const Tensor* GeneralForm::Room::hold(size_t position, const Tensor* argument) {
  const Type& type = form_.parameters_[position + 1];
  if (argument->type() == type) return argument;
  arrays_.resize(form_.parameters_.size());
  Tensor& array = arrays_[position];
  if (array.type() != type) array = uninitialised(type);
  if (form_.poisons_) std::memset(array.data(), 0xff, type.bytes());
  copy_box(argument->type().dims, *argument, array);
  return &array;
}

Tensor cropped(const Tensor& array, const Type& type) {
  Tensor part = uninitialised(type);
  copy_box(type.dims, array, part);
  return part;
}

}  // namespace ferrule::engine
