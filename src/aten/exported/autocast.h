// An archive holds the calls in a `torch.autocast` block without the casts that PyTorch puts before them. It
// does record the types of their results, which tell those casts, whatever the device was.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "ferrule/element_type.h"

namespace ferrule::aten::exported {

/// Whether autocast ever converts tensors of this type.
bool is_autocast_eligible(ElementType element);

/// The type to which a call's eligible operands are converted, if any. The call must not name a dtype itself.
/// The elements are those of all its tensors.
std::optional<ElementType> autocast_target(std::string_view name, std::span<const ElementType> operands,
                                           std::span<const ElementType> results);

}  // namespace ferrule::aten::exported
