// A model as a static library for C: its programs, and the parts of src/embedded that they use.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "base/target.h"
#include "embedded/description.h"

namespace ferrule::compiler {

/// As `runtime::product_panel_width` is in such a library.
int64_t panel_width(const Target& target);

/// `programs` has the StableHLO of each variant. Throws Unimplemented, naming them, where some ops need a
/// host.
std::string make_library(const std::string& name, const embedded::Interface& interface,
                         std::span<const std::string_view> programs, const Target& target);

}  // namespace ferrule::compiler
