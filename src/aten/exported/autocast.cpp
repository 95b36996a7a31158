#include "aten/exported/autocast.h"

#include <algorithm>

#include "aten/query.h"

namespace ferrule::aten::exported {
namespace {

/// The operators that autocast narrows, and those that are made of them.
constexpr std::string_view kNarrowed[] = {"_addmm_activation",
                                          "_convolution",
                                          "_native_multi_head_attention",
                                          "addbmm",
                                          "addmm",
                                          "addmv",
                                          "addr",
                                          "baddbmm",
                                          "bmm",
                                          "chain_matmul",
                                          "conv1d",
                                          "conv2d",
                                          "conv3d",
                                          "conv_tbc",
                                          "conv_transpose1d",
                                          "conv_transpose2d",
                                          "conv_transpose3d",
                                          "convolution",
                                          "einsum",
                                          "gru",
                                          "gru_cell",
                                          "inner",
                                          "linalg_matmul",
                                          "linalg_multi_dot",
                                          "linalg_vecdot",
                                          "linear",
                                          "lstm",
                                          "lstm_cell",
                                          "matmul",
                                          "mm",
                                          "mv",
                                          "prelu",
                                          "rnn_relu",
                                          "rnn_relu_cell",
                                          "rnn_tanh",
                                          "rnn_tanh_cell",
                                          "scaled_dot_product_attention",
                                          "tensordot"};

}  // namespace

bool is_autocast_eligible(ElementType element) {
  return element == ElementType::F32 || element == ElementType::F16 || element == ElementType::BF16;
}

std::optional<ElementType> autocast_target(std::string_view name, std::span<const ElementType> operands,
                                           std::span<const ElementType> results) {
  constexpr std::string_view kPrefix = "aten::";
  if (!name.starts_with(kPrefix)) return std::nullopt;
  std::optional<ElementType> target;
  for (const ElementType result : results) {
    const ElementType part = part_type(result);
    if (!is_autocast_eligible(part)) continue;
    if (target && target != part) return std::nullopt;
    target = part;
  }
  // Widening is exact, so it does no harm where mere promotion explains the result. A narrow result may be
  // that of a norm with wide weights, which must stay wide.
  const bool converts = target == ElementType::F32 || std::ranges::count(operands, target) == 0 ||
                        std::ranges::count(kNarrowed, without_overload(name).substr(kPrefix.size())) > 0;
  return converts ? target : std::nullopt;
}

}  // namespace ferrule::aten::exported
