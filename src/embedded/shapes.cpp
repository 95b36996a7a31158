#include "embedded/shapes.h"

#include <algorithm>
#include <utility>

#include "base/error.h"

namespace ferrule::embedded {

ShapeSolver::ShapeSolver(const Interface& interface)
    : interface_(interface), constraints_(parse(interface.constraints)) {
  for (const SizeRange& size : interface.sizes) sizes_.push_back(size.least);
  for (const Argument& argument : interface.arguments) {
    arguments_.push_back(parse(argument.dims));
    shapes_.arrays.push_back({argument.element});
  }
  for (const StateBuffer& buffer : interface.state) shapes_.arrays.push_back(buffer.type);
  for (const Argument& result : interface.results) shapes_.arrays.push_back({result.element});
  for (const Variant& variant : interface.variants) {
    std::vector<std::string> symbols;
    for (const SizeRange& symbol : variant.symbols) symbols.push_back(symbol.name);
    VariantFormulas& formulas =
        variants_.emplace_back(parse(variant.premises), parse(symbols), parse(variant.constants));
    for (const std::vector<std::string>& dims : variant.result_dims) formulas.results.push_back(parse(dims));
  }
}

ShapeSolver::Formulas ShapeSolver::parse(const std::vector<std::string>& texts) const {
  const auto number_of = position_in(interface_.sizes, &SizeRange::name);
  Formulas formulas;
  for (const std::string& text : texts) formulas.emplace_back(text, number_of);
  return formulas;
}

const Shapes& ShapeSolver::solve(const int64_t* given) {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    if (!interface_.sizes[i].varies()) continue;
    require(given != nullptr, "the sizes are null");
    is_solved_ &= std::exchange(sizes_[i], *given) == *given;
    ++given;
  }
  if (is_solved_) return shapes_;

  check_sizes();
  const auto variant = std::ranges::find_if(interface_.variants, [&](const Variant& each) {
    return std::ranges::equal(each.least, sizes_, std::less_equal()) &&
           std::ranges::equal(sizes_, each.most, std::less_equal());
  });
  if (variant == interface_.variants.end()) refuse("the model does not work");
  shapes_.variant = variant - interface_.variants.begin();
  const VariantFormulas& formulas = variants_[shapes_.variant];
  for (const values::SizeExpression& premise : formulas.premises) {
    if (!premise.holds(sizes_)) refuse("the library has no code");
  }

  for (size_t i = 0; i < arguments_.size(); ++i) evaluate(arguments_[i], shapes_.arrays[i].dims);
  auto result = shapes_.arrays.end() - std::ssize(formulas.results);
  for (const Formulas& dims : formulas.results) evaluate(dims, result++->dims);
  shapes_.symbols.clear();
  for (size_t i = 0; i < formulas.symbols.size(); ++i) {
    const int64_t value = formulas.symbols[i].evaluate(sizes_).value_or(INT64_MIN);
    if (value < variant->symbols[i].least || value > variant->symbols[i].most)
      refuse("the library has no code");
    shapes_.symbols.push_back(static_cast<int32_t>(value));
  }
  shapes_.constants.clear();
  for (const values::SizeExpression& formula : formulas.constants) {
    const std::optional<double> value = formula.evaluate_real(sizes_);
    if (!value) refuse("the library has no code");
    shapes_.constants.push_back(*value);
  }
  is_solved_ = true;
  return shapes_;
}

void ShapeSolver::check_sizes() const {
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const auto& [name, least, most] = interface_.sizes[i];
    require(sizes_[i] >= least && sizes_[i] <= most, "expected ", least, " <= ", name, " <= ", most, ", but ",
            name, " is ", sizes_[i]);
  }
  for (size_t i = 0; i < constraints_.size(); ++i) {
    if (!constraints_[i].holds(sizes_)) refuse(interface_.constraints[i] + " does not hold");
  }
}

void ShapeSolver::refuse(std::string_view reason) const {
  std::string sizes;
  for (size_t i = 0; i < sizes_.size(); ++i)
    sizes += cat(i > 0 ? ", " : "", interface_.sizes[i].name, " = ", sizes_[i]);
  fail(Code::InvalidArgument, reason, " for ", sizes);
}

void ShapeSolver::evaluate(const Formulas& formulas, Dims& dims) const {
  dims.clear();
  for (const values::SizeExpression& formula : formulas) {
    if (dims.emplace_back(formula.evaluate(sizes_).value_or(-1)) < 0) refuse("an extent is negative");
  }
}

}  // namespace ferrule::embedded
