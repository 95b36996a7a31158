// A *variant* is a segment compiled for some types of arguments: for one shape of each, or in a general form
// for all up to a capacity.
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "engine/accelerator.h"
#include "engine/general_form.h"

namespace ferrule::engine {

/// Any number of threads may run it at once.
class Variant {
 public:
  /// Compiles the general form, or for null the specialisation, for the weights as they are stored.
  Variant(Accelerator& accelerator, Specialisation& specialisation, std::unique_ptr<GeneralForm> general);

  bool is_general() const { return general_ != nullptr; }
  /// Where a general one serves the specialisation, what `run` needs for it.
  std::optional<std::vector<Tensor>> extra_arguments(Specialisation& specialisation) const;

  /// Returns the results of the specialisation's program, or nothing where a general one has doubts
  /// (sizes/general.h). Throws Refusal where a check fails. `has_written` is as for `VariantCache::run`.
  std::optional<std::vector<Tensor>> run(const Specialisation& specialisation, std::span<const Tensor> extras,
                                         std::span<const aten::Datum* const> leaves, bool* has_written) const;

 private:
  std::string adapted_text(Specialisation& specialisation);
  std::vector<Tensor> run_directly(std::span<const Tensor> extras, std::span<const aten::Datum* const> leaves,
                                   GeneralForm::Room* room, bool* has_written) const;
  std::vector<Tensor> run_on_buffers(std::span<const aten::Datum* const> leaves) const;
  std::vector<Tensor> run_on_gpu(const Specialisation& specialisation, std::span<const Tensor> extras,
                                 std::span<const aten::Datum* const> leaves, bool* has_written) const;

  Accelerator& accelerator_;
  const std::vector<aten::Conversion::Parameter> parameters_;
  const std::unique_ptr<GeneralForm> general_;
  /// Of those of the specialisation, the ones that the program makes.
  std::vector<ir::Donation> updates_;
  Executable executable_;
  /// By the program's parameters; null for all but the weights.
  std::vector<const Buffer*> weights_;
  std::optional<client::DirectCall> direct_;
};

}  // namespace ferrule::engine
