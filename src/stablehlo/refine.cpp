#include "stablehlo/refine.h"

#include "stablehlo/bytecode/read_bytecode.h"
#include "stablehlo/printable.h"
#include "stablehlo/quantised.h"
#include "stablehlo/refine/normalise.h"
#include "stablehlo/refine/specialise.h"
#include "stablehlo/text/read_text.h"
#include "stablehlo/write/print.h"

namespace ferrule::stablehlo {
namespace {

template <typename Action>
auto with_printable_errors(const Action& action) {
  try {
    return action();
  } catch (const NeedsValue& error) {
    throw NeedsValue(error.position, printable(error.what()));
  } catch (const Error& error) {
    throw Error(error.code(), printable(error.what()));
  }
}

/// JAX names the parameters of the function that it traced, which it may then wrap in another. Both end with
/// the same parameters.
std::vector<std::string> find_parameter_names(const syntax::Program& program) {
  std::vector<std::string> names(find_entry(program).regions[0].parameters.size());
  const syntax::Op* named = &find_entry(program);
  for (const syntax::Op& function : program.module.regions[0].ops) {
    if (function.find("sym_name")->text == "_wrapped_jax_export_main") named = &function;
  }
  const std::vector<std::string_view>& known = named->regions[0].parameter_names;
  for (size_t i = 1; i <= std::min(names.size(), known.size()); ++i) {
    names[names.size() - i] = printable(known[known.size() - i]);
  }
  return names;
}

}  // namespace

Refinable::Refinable(std::string_view bytes, Use use) {
  with_printable_errors([&] {
    syntax::Program source = is_bytecode(bytes) ? read_bytecode(bytes) : read_text(bytes);
    expand_quantised(source);
    normalise(source, use == Use::WithWeights ? &weights_ : nullptr);
    parameter_names_ = find_parameter_names(source);
    // Reading the text again frees the source, and gives exactly the program that a package restores.
    adopt(print(source));
  });
}

Refinable Refinable::restore(std::string text) {
  Refinable restored;
  with_printable_errors([&] { restored.adopt(std::move(text)); });
  return restored;
}

void Refinable::adopt(std::string text) {
  text_ = std::make_unique<const std::string>(std::move(text));
  program_ = read_text(*text_);
  check_functions(program_);
  parameter_names_.resize(entry().regions[0].parameters.size());
}

const syntax::Op& Refinable::entry() const { return find_entry(program_); }

std::vector<const syntax::Type*> Refinable::parameter_types() const {
  std::vector<const syntax::Type*> types;
  for (syntax::Value value : entry().regions[0].parameters) types.push_back(program_.value_types[value]);
  return types;
}

std::vector<const syntax::Type*> Refinable::result_types() const {
  return entry().find("function_type")->type->results;
}

Refined Refinable::refine(std::span<const Argument> arguments, const Weights& weights,
                          bool keeps_arithmetic) const {
  return with_printable_errors([&] {
    // Each attempt that meets a shape computed from an argument fixes that argument for the next.
    for (std::vector<size_t> fixed;;) {
      try {
        return specialise(program_, arguments, fixed, weights, keeps_arithmetic);
      } catch (const NeedsValue& need) {
        if (!arguments[need.position].value) throw;
        fixed.push_back(need.position);
      }
    }
  });
}

}  // namespace ferrule::stablehlo
