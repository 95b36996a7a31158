#include "formats/pt2/signature.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "values/size_expression.h"

namespace ferrule::formats {
namespace {

using Leaves = std::span<const aten::Exported::Leaf>;
using SizeKind = aten::SizeExpression::Kind;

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

/// Whether a size is a polynomial in symbols that `accepts` takes.
bool is_polynomial(const aten::SizeExpression& size, const std::function<bool(const std::string&)>& accepts) {
  if (size.kind == SizeKind::Symbol) return accepts(size.symbol);
  return (size.kind == SizeKind::Constant || size.kind == SizeKind::Add || size.kind == SizeKind::Multiply) &&
         std::ranges::all_of(size.operands,
                             [&](const auto& operand) { return is_polynomial(operand, accepts); });
}

class SignatureMaker {
 public:
  explicit SignatureMaker(const aten::Exported& exported) : exported_(exported) {}

  Signature make(const std::vector<std::string>& guards) {
    add_parameters();
    is_input_ = false;
    leaves_ = exported_.outputs;
    signature_.result = spec(exported_.output_tree, {});
    check_no_leaves_left();
    for (const std::string& guard : guards) add_constraint(guard);
    return std::move(signature_);
  }

 private:
  void add_parameters() {
    const std::vector<aten::Pytree>& groups = exported_.input_tree.children;
    if (groups.size() != 2 || groups[1].keys.size() != groups[1].children.size())
      fail(Code::InvalidArgument, "the program's inputs are not arguments and keyword arguments");
    leaves_ = exported_.inputs;
    const auto add = [&](const std::string& name, const aten::Pytree& tree, bool is_keyword_only) {
      signature_.parameters.push_back({name, spec(tree, cat("L['", name, "']")), {}, is_keyword_only});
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

  /// `source` is how guards name the place.
  Spec spec(const aten::Pytree& tree, const std::string& source) {
    using enum aten::Pytree::Kind;
    if (tree.kind == Leaf) return leaf_spec(source);
    std::vector<Value> keys;
    for (const aten::Literal& key : tree.keys) keys.push_back(value_of(key));
    std::vector<Spec> items;
    for (size_t i = 0; i < tree.children.size(); ++i) {
      const Value key = i < keys.size() ? keys[i] : Value(i);
      const std::string step =
          key.kind() == ValueType::String ? cat("['", key.as_string(), "']") : cat('[', key, ']');
      items.push_back(spec(tree.children[i], source + step));
    }
    if (tree.kind == Dict) return Spec::dict(std::move(keys), std::move(items));
    return tree.kind == Tuple ? Spec::tuple(std::move(items)) : Spec::list(std::move(items));
  }

  Spec leaf_spec(const std::string& source) {
    if (leaves_.empty()) fail(Code::InvalidArgument, "the program has fewer inputs or outputs than it nests");
    const aten::Exported::Leaf& leaf = std::exchange(leaves_, leaves_.subspan(1)).front();
    if (is_input_ && leaf.fixed) return Spec::fixed(value_of(*leaf.fixed));
    Spec spec{type_of(leaf.type.kind)};
    if (spec.type.kind() == ValueType::Int && leaf.sizes.size() == 1)
      spec.expression = dimension(leaf.sizes[0], source).expression;
    if (spec.type.kind() == ValueType::Tensor) {
      spec.element = leaf.type.element;
      spec.dims.emplace();
      for (const aten::SizeExpression& size : leaf.sizes)
        spec.dims->push_back(dimension(size, cat(source, ".size()[", spec.dims->size(), ']')));
    }
    return spec;
  }

  /// Inputs bring in symbols. An output's size that follows from none of those is free.
  Dimension dimension(const aten::SizeExpression& size, const std::string& source) {
    const auto accepts = [&](const std::string& name) {
      if (is_input_ && !position_of(name)) add_symbol(name);
      return position_of(name).has_value();
    };
    if (!is_polynomial(size, accepts)) return {};
    if (is_input_) sources_[source] = to_string(size);
    return size.kind == SizeKind::Constant ? Dimension{size.constant} : Dimension{-1, to_string(size)};
  }

  std::optional<size_t> position_of(std::string_view name) const {
    const auto found = std::ranges::find(signature_.symbols, name, &Symbol::name);
    return found == signature_.symbols.end() ? std::nullopt
                                             : std::optional<size_t>(found - signature_.symbols.begin());
  }

  void add_symbol(const std::string& name) {
    Symbol& symbol = signature_.symbols.emplace_back(name);
    const auto range = std::ranges::find(exported_.ranges, name, &aten::Exported::Range::expression);
    if (range == exported_.ranges.end()) return;
    // Export traces as if every dynamic size were at least 2, and PyTorch then lets 0 and 1 through.
    symbol.min = range->least == 2 ? 0 : range->least.value_or(0);
    symbol.max = range->most.value_or(symbol.max);
  }

  /// A guard such as "L['x'].size()[0] % 2 == 0" is an expression once the sizes in it are replaced.
  void add_constraint(std::string guard) {
    for (size_t at = 0; (at = guard.find("L[", at)) != std::string::npos;) {
      const auto after = sources_.upper_bound(guard.substr(at));
      if (after == sources_.begin() ||
          guard.compare(at, std::prev(after)->first.size(), std::prev(after)->first) != 0)
        return;
      const auto& [source, size] = *std::prev(after);
      const bool is_compound = size.find_first_of("+-*") != std::string::npos;
      const std::string replacement = is_compound ? cat('(', size, ')') : size;
      guard.replace(at, source.size(), replacement);
      at += replacement.size();
    }
    const size_t equals = guard.find(" == ");
    if (equals != std::string::npos && guard.substr(0, equals) == guard.substr(equals + 4)) return;
    try {
      const values::SizeExpression expression(guard, [&](std::string_view name) {
        if (const std::optional<size_t> position = position_of(name)) return *position;
        fail(Code::InvalidArgument, "no symbol");
      });
      if (!expression.symbols().empty() && std::ranges::count(signature_.constraints, guard) == 0)
        signature_.constraints.push_back(guard);
    } catch (const Error&) {
      // Any other Python is beyond a signature. The operators still check their own arguments.
      return;
    }
  }

  const aten::Exported& exported_;
  Signature signature_{"forward"};
  Leaves leaves_;
  bool is_input_ = true;
  /// The inputs' sizes, by what guards call them.
  std::map<std::string, std::string> sources_;
};

}  // namespace

Signature signature_of(const aten::Exported& exported, const std::vector<std::string>& guards) {
  return SignatureMaker(exported).make(guards);
}

}  // namespace ferrule::formats
