#pragma once

#include <deque>
#include <optional>

#include "embedded/entry.h"
#include "embedded/shapes.h"
#include "runtime/storage.h"

namespace ferrule::embedded {

/// An instance's programs, arrays and state. It is never destroyed, as its heap goes as a whole.
class Model {
 public:
  /// Reads the library's description, and takes the memory that calls touch only in part.
  Model();

  const std::string& name() const { return name_; }
  const Interface& interface() const { return interface_; }
  /// Prepares what depends only on the weights, which are null where there are none.
  void load(const std::byte* weights);
  void reset();

  /// `array` counts the arguments and then the results.
  const Type& type_of(const int64_t* sizes, int array);
  void call(const int64_t* sizes, void* const* arguments, void* const* results);

 private:
  struct Loaded {
    const Variant& variant;
    const exec::Program& program;
    Entry code;
    std::vector<std::shared_ptr<runtime::Storage>> prepared;
    /// For each parameter and then each result, an array of its type, unless it never needs one.
    std::vector<std::byte*> staged;
    /// As the entry point takes them.
    std::vector<void*> buffers;
  };

  void take_arena();
  void load(Loaded& loaded, abi::EntryPoint preparation);
  void take_addresses(void* const* given, const std::vector<Argument>& names, size_t first,
                      const Shapes& shapes);
  void place_parameters(Loaded& loaded, const Shapes& shapes) const;
  /// The array that a program's result goes to, or -1 for a flag.
  int64_t destination_of(size_t result) const;
  bool overlaps_argument(size_t array, const Shapes& shapes) const;

  std::string name_;
  Interface interface_;
  std::vector<exec::Program> programs_;
  std::optional<ShapeSolver> solver_;
  /// The variants share these two.
  std::optional<runtime::Storage> staging_;
  std::optional<runtime::Storage> arena_;
  std::deque<Loaded> loaded_;
  const std::byte* weights_ = nullptr;
  std::deque<runtime::Storage> state_;
  /// By the positions of Shapes::arrays.
  std::vector<std::byte*> addresses_;
  bool is_state_whole_ = true;
};

}  // namespace ferrule::embedded
