// A segment as one program for many sizes, and how arguments get into its arrays and results out of them.
#pragma once

#include <memory>
#include <vector>

#include "base/fork.h"
#include "engine/size_history.h"
#include "sizes/general.h"

namespace ferrule::engine {

/// Any number of threads may use it at once.
class GeneralForm {
 public:
  /// One that also serves `program`. Throws Unimplemented, with the cause, where there is none.
  GeneralForm(const ir::Module& program, const SizeHistory::Samples& samples, const SegmentSource& source,
              sizes::Device device);

  /// The general program. It can be taken once.
  ir::Module take_module() { return std::move(module_); }

  /// Where the general program does what this one does, its other arguments: the sizes, and then those that
  /// come after the program's own.
  std::optional<std::vector<Tensor>> extra_arguments(const ir::Module& program) const;

  const std::vector<Type>& parameters() const { return parameters_; }

  /// Arrays at capacity, for the arguments of one call.
  class Room {
   public:
    explicit Room(const GeneralForm& form);
    Room(const Room&) = delete;
    Room& operator=(const Room&) = delete;
    ~Room();

    /// `position` is among the parameters of a program for one size.
    const Tensor* hold(size_t position, const Tensor* argument);

   private:
    const GeneralForm& form_;
    std::vector<Tensor> arrays_;
  };

 private:
  using Programs = std::span<const ir::Module* const>;

  /// Returns whether the form of these samples serves the program.
  bool adopt(Programs seen, Programs beyond, const ir::Module& program);

  const sizes::Device device_;
  sizes::Pattern pattern_;
  sizes::Premises premises_;
  std::vector<Type> parameters_;
  ir::Module module_;
  bool poisons_ = false;
  mutable BriefMutex mutex_;
  /// Fresh memory would fault in its pages in every call.
  mutable std::vector<std::vector<Tensor>> spare_arrays_;
};

/// The part of an array at its origin.
Tensor cropped(const Tensor& array, const Type& type);

}  // namespace ferrule::engine
