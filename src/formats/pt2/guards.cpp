#include "formats/pt2/guards.h"

#include <algorithm>
#include <cctype>

#include "base/error.h"
#include "values/size_expression.h"

namespace ferrule::formats {
namespace {

using Steps = std::vector<std::string>;

/// PyTorch's operators ask whether an example that is a slice has gaps, and then take the path that is right
/// for any layout. So "stride != ..." is met by every argument, as it is by this.
constexpr std::string_view kUnequalToAll = "math.nan";

std::string parenthesised(const std::string& text) {
  return text.find_first_of("+-*/%") == std::string::npos ? text : cat('(', text, ')');
}

/// Rewrites a guard in terms of a signature's symbols.
class GuardTranslator {
 public:
  GuardTranslator(std::string_view guard, const std::vector<GuardedArgument>& arguments)
      : rest_(guard), arguments_(arguments) {}

  std::string translate() {
    while (!rest_.empty()) {
      if (take("^")) {
        text_ += "xor";
      } else if (rest_.starts_with("L[")) {
        rest_.remove_prefix(1);
        text_ += quantity();
      } else {
        text_ += take_until(1);
      }
    }
    return text_;
  }

 private:
  bool take(std::string_view word) { return rest_.starts_with(word) && !take_until(word.size()).empty(); }
  std::string_view take_until(size_t end) {
    const std::string_view taken = rest_.substr(0, end);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  /// After "[", through "]".
  std::string subscript() {
    const char quote = take("'") ? '\'' : take("\"") ? '"' : ']';
    std::string key;
    while (!rest_.empty() && rest_[0] != quote) {
      take("\\");
      key += take_until(1);
    }
    if (take_until(quote == ']' ? 1 : 2).empty()) fail(Code::Unimplemented, "it is cut short");
    return key;
  }

  Steps steps() {
    const auto ends_name = [](unsigned char c) { return !std::isalnum(c) && c != '_' && c < 0x80; };
    for (Steps path;;) {
      if (take("[")) {
        path.push_back(subscript());
        continue;
      }
      if (!rest_.starts_with('.') || rest_.starts_with("._base.")) return path;
      const size_t end = std::find_if(rest_.begin() + 1, rest_.end(), ends_name) - rest_.begin();
      if (rest_.substr(end).starts_with('(')) return path;
      path.emplace_back(take_until(end).substr(1));
    }
  }

  const Spec& find(const Steps& path) const {
    std::vector<Steps> spellings{path};
    if (path.size() > 1) {
      // Exports name the items of `*args` args_0, args_1, ..., and those of `**kwargs` by their keys.
      const Steps rest(path.begin() + 1, path.end());
      spellings.emplace_back(rest)[0] = cat(path[0], '_', path[1]);
      const auto has_root = [&](const GuardedArgument& argument) { return argument.path.at(0) == path[0]; };
      if (path[0] != "self" && std::ranges::none_of(arguments_, has_root)) spellings.push_back(rest);
    }
    for (const Steps& spelling : spellings) {
      const auto found = std::ranges::find(arguments_, spelling, &GuardedArgument::path);
      if (found != arguments_.end()) return found->spec;
    }
    // A strict export numbers the leaves instead.
    for (size_t i = 0; i < arguments_.size(); ++i) {
      if (path == Steps{"flat_args", cat(i)}) return arguments_[i].spec;
    }
    fail(Code::Unimplemented, "it names something that is no argument");
  }

  /// After "L".
  std::string quantity() {
    const Spec& spec = find(steps());
    if (spec.constant) return parenthesised(to_string(*spec.constant));
    if (!spec.expression.empty()) return parenthesised(spec.expression);
    const bool is_of_base = take("._base");
    const std::string_view method = take_until(rest_.find(')') + 1);
    const std::string axis = take("[") ? subscript() : "";
    const bool is_layout = is_of_base || method == ".stride()" || method == ".storage_offset()";
    if (is_layout && (rest_.starts_with(" != ") || text_.ends_with(" != ")))
      return std::string(kUnequalToAll);
    if (is_of_base) fail(Code::Unimplemented, "it is about the tensor of which an example was a view");
    // Otherwise an argument is dense and row-major.
    if (method == ".storage_offset()") return "0";
    std::string stride = "1";
    for (size_t i = spec.dims ? spec.dims->size() : 0; i-- > 0;) {
      const auto& [extent, expression] = (*spec.dims)[i];
      const std::string size = extent >= 0 ? cat(extent) : parenthesised(expression);
      if (axis == cat(i) && (is_layout || method == ".size()"))
        return is_layout ? parenthesised(stride) : size;
      stride = cat(size, '*', stride);
    }
    fail(Code::Unimplemented, "it is about something other than sizes");
  }

  std::string_view rest_;
  const std::vector<GuardedArgument>& arguments_;
  std::string text_;
};

/// Whether it is sure to hold, and would only clutter the signature.
bool is_trivial(const std::string& constraint) {
  const size_t at = std::min(constraint.find(" == "), constraint.find(" != "));
  if (at == std::string::npos || constraint.find(" and ") != std::string::npos) return false;
  const std::string left = constraint.substr(0, at);
  const std::string right = constraint.substr(at + 4);
  return constraint[at + 1] == '=' ? left == right : left == kUnequalToAll || right == kUnequalToAll;
}

void add_guard(const std::string& guard, const std::vector<GuardedArgument>& arguments,
               Signature& signature) {
  // This too only chooses among layouts.
  if (guard.starts_with("IsNonOverlappingAndDenseIndicator(")) return;
  const std::string constraint = GuardTranslator(guard, arguments).translate();
  const values::SizeExpression expression(constraint, [&](std::string_view name) -> size_t {
    const auto found = std::ranges::find(signature.symbols, name, &Symbol::name);
    if (found == signature.symbols.end()) fail(Code::Unimplemented, name, " is not known");
    return found - signature.symbols.begin();
  });
  if (expression.symbols().empty()) {
    if (!expression.holds({})) fail(Code::Unimplemented, "no call can meet it");
  } else if (!is_trivial(constraint) && std::ranges::count(signature.constraints, constraint) == 0) {
    signature.constraints.push_back(constraint);
  }
}

}  // namespace

void add_guards(const std::vector<std::string>& guards, const std::vector<GuardedArgument>& arguments,
                Signature& signature) {
  for (const std::string& guard : guards) {
    try {
      add_guard(guard, arguments, signature);
    } catch (const Error& error) {
      fail(Code::Unimplemented, "the program is right only where `", guard.substr(0, 300),
           "` holds, and Ferrule cannot check that guard: ", error.what());
    }
  }
}

}  // namespace ferrule::formats
