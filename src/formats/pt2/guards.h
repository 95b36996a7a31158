// The guards of a `torch.export` program: what tracing assumed of the arguments, as lines of Python such as
// "(L['pair'].a.size()[0] % 2) == 0". A call that breaks one would silently take the traced branch.
#pragma once

#include <string>
#include <vector>

#include "ferrule/signature.h"

namespace ferrule::formats {

/// One of the program's flat arguments, fixed ones included.
struct GuardedArgument {
  /// The parameter's name, and then each key, field or position on the way to it.
  std::vector<std::string> path;
  Spec spec;
};

/// Adds the guards to the signature's constraints. Throws Unimplemented, quoting it, for one that cannot be
/// evaluated or that no call could meet.
void add_guards(const std::vector<std::string>& guards, const std::vector<GuardedArgument>& arguments,
                Signature& signature);

}  // namespace ferrule::formats
