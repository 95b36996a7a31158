// Static libraries that hold only what they use, and show only what they export. This header needs no LLVM.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace ferrule::codegen {

struct ScopedObject {
  std::string bytes;
  /// Its symbols get this before their names, except among the objects of the same scope.
  std::string scope;
};

/// An archive of the objects, and of those members of `library` that the exports need. A reference to NAME
/// goes to __wrap_NAME where there is one, and one to __real_NAME goes to NAME. `exports` gives some symbols
/// their public names. All others are hidden, and get `prefix` before their names.
std::string link_archive(const std::vector<ScopedObject>& objects, const std::string& library,
                         const std::map<std::string, std::string>& exports, const std::string& prefix);

}  // namespace ferrule::codegen
