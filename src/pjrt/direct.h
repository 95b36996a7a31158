// Ferrule's own extension of PJRT, for its runtime. A model has hundreds of weights and caches, and handling
// a buffer for each in every call would take a fifth of the time that generating a token does.
#pragma once

#include "pjrt/api.h"

namespace ferrule::pjrt {

/// An executable for one processor, with the arguments that stay the same.
struct DirectCall;

struct DirectBindArgs : On<LoadedExecutable> {
  /// One for each parameter; null where each call gives an address. None of them may be donated, ever.
  Span<Buffer*> kept;
  DirectCall* result;
};

struct DirectRunArgs : On<DirectCall> {
  /// Of dense arrays of the right types, for the other parameters in order. The program writes to those that
  /// it takes over.
  Span<void*> addresses;
  /// One for each result, which is ready on return. It is null where an argument now holds the result.
  Buffer** results;
  /// Unless this is null, it is set just before the program may first write to an argument.
  bool* has_begun;
};

/// For a buffer on a GPU. The result has these dims, and begins with the same elements in row-major order.
/// Any further ones are undefined.
struct DirectResizeArgs : On<Buffer> {
  Span<int64_t> dims;
  Buffer* result;
};

/// For a model's C library, as `codegen::library_target` takes them.
struct LibraryTargetArgs : Sized {
  Text triple;
  Text cpu;
  /// These three are results. The texts last as long as the process.
  Text chosen_triple;
  Text chosen_cpu;
  int64_t panel_width;
};

/// As `compiler::make_library`.
struct MakeLibraryArgs : Sized {
  Text triple;
  Text cpu;
  Text name;
  /// The record of an embedded::Interface.
  Text interface;
  Span<Text> programs;
  Owned<char> result;
};

struct DirectExtension : Extension {
  static constexpr ExtensionType kType{0x46657201};

  /// As `runtime::product_panel_width`.
  int64_t panel_width;
  Function<DirectBindArgs> bind;
  Function<DirectRunArgs> run;
  Function<Release<DirectCall>> destroy;
  Function<DirectResizeArgs> resize;
  Function<LibraryTargetArgs> library_target;
  Function<MakeLibraryArgs> make_library;
};

/// The plugin's, before `next` in its list.
const Extension* direct_extension(const Extension* next);

}  // namespace ferrule::pjrt
