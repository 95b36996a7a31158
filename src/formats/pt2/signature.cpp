#include "formats/pt2/signature.h"

#include <algorithm>

#include "base/error.h"
#include "formats/pt2/guards.h"
#include "values/size_expression.h"

namespace ferrule::formats {
namespace {

using Leaves = std::span<const aten::Exported::Leaf>;

Value value_of(const aten::Literal& literal) {
  return std::visit(
      []<typename T>(const T& value) -> Value {
        if constexpr (std::is_same_v<T, std::monostate>) {
          return {};
        } else if constexpr (std::is_same_v<T, std::complex<double>>) {
          fail(Code::Unimplemented, "a complex number cannot be an argument, except in a tensor");
        } else if constexpr (std::is_same_v<T, aten::Literal::List>) {
          std::vector<Value> items;
          for (const aten::Literal& item : value) items.push_back(value_of(item));
          return Value::list(std::move(items));
        } else {
          return value;
        }
      },
      literal.value);
}

ValueType type_of(aten::Type::Kind kind) {
  using enum aten::Type::Kind;
  if (kind == None) return ValueType::None;
  if (kind == Bool) return ValueType::Bool;
  if (kind == Int) return ValueType::Int;
  if (kind == Float) return ValueType::Float;
  if (kind == String) return ValueType::String;
  return kind == Tensor ? ValueType::Tensor : ValueType::Any;
}

class SignatureMaker {
 public:
  explicit SignatureMaker(const aten::Exported& exported) : exported_(exported) {}

  Signature make() {
    add_parameters();
    is_input_ = false;
    leaves_ = exported_.outputs;
    signature_.result = spec(exported_.output_tree);
    check_no_leaves_left();
    add_guards(exported_.guards, arguments_, signature_);
    return std::move(signature_);
  }

 private:
  void add_parameters() {
    const std::vector<aten::Pytree>& groups = exported_.input_tree.children;
    if (groups.size() != 2 || groups[1].keys.size() != groups[1].children.size())
      fail(Code::InvalidArgument, "the program's inputs are not arguments and keyword arguments");
    leaves_ = exported_.inputs;
    const auto add = [&](const std::string& name, const aten::Pytree& tree, bool is_keyword_only) {
      path_ = {name};
      signature_.parameters.push_back({name, spec(tree), {}, is_keyword_only});
    };
    const std::vector<std::string>& names = exported_.argument_names;
    for (size_t i = 0; i < groups[0].children.size(); ++i)
      add(i < names.size() ? names[i] : cat("arg", i), groups[0].children[i], false);
    for (size_t i = 0; i < groups[1].children.size(); ++i)
      add(value_of(groups[1].keys[i]).as_string(), groups[1].children[i], true);
    check_no_leaves_left();
  }

  void check_no_leaves_left() const {
    if (!leaves_.empty()) fail(Code::InvalidArgument, "the program has more inputs or outputs than it nests");
  }

  Spec spec(const aten::Pytree& tree) {
    using enum aten::Pytree::Kind;
    if (tree.kind == Leaf) return is_input_ ? arguments_.emplace_back(path_, leaf_spec()).spec : leaf_spec();
    std::vector<Value> keys;
    for (const aten::Literal& key : tree.keys) keys.push_back(value_of(key));
    std::vector<Spec> items;
    for (size_t i = 0; i < tree.children.size(); ++i) {
      const Value key = i < keys.size() ? keys[i] : i < tree.fields.size() ? Value(tree.fields[i]) : Value(i);
      path_.push_back(key.kind() == ValueType::String ? key.as_string() : to_string(key));
      items.push_back(spec(tree.children[i]));
      path_.pop_back();
    }
    if (tree.kind == Dict) return Spec::dict(std::move(keys), std::move(items));
    return tree.kind == Tuple ? Spec::tuple(std::move(items)) : Spec::list(std::move(items));
  }

  Spec leaf_spec() {
    if (leaves_.empty()) fail(Code::InvalidArgument, "the program has fewer inputs or outputs than it nests");
    const aten::Exported::Leaf& leaf = std::exchange(leaves_, leaves_.subspan(1)).front();
    if (is_input_ && leaf.fixed) return Spec::fixed(value_of(*leaf.fixed));
    Spec spec{type_of(leaf.type.kind)};
    if (spec.type.kind() == ValueType::Int && leaf.sizes.size() == 1) {
      const Dimension value = dimension(leaf.sizes[0]);
      // Tracing may have settled an int that was meant to vary.
      spec.expression = is_input_ && value.extent >= 0 ? cat(value.extent) : value.expression;
    }
    if (spec.type.kind() == ValueType::Tensor) {
      spec.element = leaf.type.element;
      spec.dims.emplace();
      for (const std::string& size : leaf.sizes) spec.dims->push_back(dimension(size));
    }
    return spec;
  }

  /// Inputs bring in symbols. An output's size that follows from none of those is free.
  Dimension dimension(const std::string& text) {
    if (text.empty() && is_input_)
      fail(Code::Unimplemented, "Ferrule cannot evaluate a size of ", path_.at(0));
    if (text.empty()) return {};
    bool is_free = false;
    const values::SizeExpression size(text, [&](std::string_view name) {
      if (is_input_ && !position_of(name)) add_symbol(std::string(name));
      is_free |= !position_of(name);
      return 0;
    });
    if (is_free) return {};
    const int64_t extent = size.symbols().empty() ? size.evaluate({}).value_or(-1) : -1;
    return extent >= 0 ? Dimension{extent} : Dimension{-1, text};
  }

  std::optional<size_t> position_of(std::string_view name) const {
    const auto found = std::ranges::find(signature_.symbols, name, &Symbol::name);
    return found == signature_.symbols.end() ? std::nullopt
                                             : std::optional<size_t>(found - signature_.symbols.begin());
  }

  void add_symbol(const std::string& name) {
    Symbol& symbol = signature_.symbols.emplace_back(name);
    const auto range = std::ranges::find(exported_.ranges, name, &aten::Exported::SizeRange::expression);
    if (range == exported_.ranges.end()) return;
    // Export traces as if every dynamic size were at least 2, and PyTorch then lets 0 and 1 through.
    symbol.min = range->least == 2 ? 0 : range->least.value_or(0);
    symbol.max = range->most.value_or(symbol.max);
  }

  const aten::Exported& exported_;
  Signature signature_{"forward"};
  Leaves leaves_;
  bool is_input_ = true;
  /// Of the place that is being described.
  std::vector<std::string> path_;
  std::vector<GuardedArgument> arguments_;
};

}  // namespace

Signature signature_of(const aten::Exported& exported) { return SignatureMaker(exported).make(); }

}  // namespace ferrule::formats
