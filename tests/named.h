#pragma once

#include "base/attributes.h"

namespace ferrule {

/// An attribute as a program from outside would give it: by a name that no key of Ferrule's vouches for.
inline NamedAttribute named(std::string_view name, Attributes::Value value) {
  return NamedAttribute::untyped(name, std::move(value));
}

}  // namespace ferrule
