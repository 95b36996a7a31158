// The pickle that `torch.save` writes for a tensor subclass.
#pragma once

#include <string_view>

#include "aten/exported/subclasses.h"

namespace ferrule::formats {

/// Throws Unimplemented, with its name, for anything but torchao's subclasses that run on a processor.
aten::TensorSubclass read_subclass(std::string_view pickle);

}  // namespace ferrule::formats
