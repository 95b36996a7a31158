#include "ferrule/program.h"

#include <deque>

#include "client/state.h"
#include "engine/stacks.h"
#include "stablehlo/refine.h"

namespace ferrule {

std::string specialise(std::string_view program, std::span<const Buffer* const> arguments) {
  const stablehlo::Refinable source =
      engine::analyse([&] { return stablehlo::Refinable(program, stablehlo::Refinable::Use::Standalone); });
  std::vector<stablehlo::Argument> known;
  for (const Buffer* argument : arguments) {
    if (!argument) fail(Code::InvalidArgument, "argument ", known.size(), " is null");
    known.push_back({argument->type()});
  }
  for (std::deque<Tensor> values;;) {
    try {
      return engine::analyse([&] { return source.refine(known).text; });
    } catch (const stablehlo::NeedsValue& need) {
      const Buffer& buffer = *arguments[need.position];
      if (const auto reason = client::why_no_data(buffer)) {
        client::fail_without_data(cat("argument ", need.position, ' ', *reason, ", but ", need.what()));
      }
      known[need.position].value = &values.emplace_back(buffer.read());
    }
  }
}

}  // namespace ferrule
