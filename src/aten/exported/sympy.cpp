#include "aten/exported/sympy.h"

#include <algorithm>

#include "base/text.h"

namespace ferrule::aten::exported {
namespace {

constexpr int kDeepest = 40;

struct Spelling {
  std::string_view sympy;
  std::string_view separator;
  std::string_view function;
};

constexpr Spelling kSpellings[] = {
    {"Add", " + "},       {"Mul", "*"},         {"FloorDiv", "//"}, {"CleanDiv", "//"},
    {"Mod", " % "},       {"PythonMod", " % "}, {"Pow", "**"},      {"PowByNatural", "**"},
    {"Max", ", ", "max"}, {"Min", ", ", "min"}, {"Integer"},        {"Identity"}};

std::string_view take_until(std::string_view& rest, size_t end) {
  const std::string_view taken = rest.substr(0, end);
  rest.remove_prefix(taken.size());
  return taken;
}

std::optional<std::string> read(std::string_view& rest, int depth) {
  const std::string_view word = take_until(rest, rest.find_first_of("(,)"));
  if (word.empty() || depth > kDeepest) return std::nullopt;
  if (word.find_first_not_of("-0123456789") == std::string_view::npos) return std::string(word);
  if (word == "Symbol" && rest.starts_with("('")) {
    const std::string_view name = take_until(rest, rest.find('\'', 2)).substr(2);
    return take_until(rest, rest.find(')') + 1).empty() ? std::nullopt : std::optional(std::string(name));
  }
  const auto* spelling = std::ranges::find(kSpellings, word, &Spelling::sympy);
  if (spelling == std::end(kSpellings) || !rest.starts_with('(')) return std::nullopt;
  const bool binds_tightly = word != "Add" && !spelling->separator.empty() && spelling->function.empty();
  std::string text;
  do {
    take_until(rest, rest.find_first_not_of(' ', 1));
    std::optional<std::string> operand = read(rest, depth + 1);
    if (!operand) return std::nullopt;
    if (binds_tightly && operand->find_first_of(word == "Mul" ? " /" : " -*/") != std::string::npos)
      operand = cat('(', *operand, ')');
    const bool subtracts = word == "Add" && operand->starts_with('-');
    text += text.empty() ? *operand
            : subtracts  ? " - " + operand->substr(1)
                         : cat(spelling->separator, *operand);
  } while (rest.starts_with(','));
  if (take_until(rest, 1) != ")") return std::nullopt;
  return spelling->function.empty() ? text : cat(spelling->function, '(', text, ')');
}

}  // namespace

std::optional<std::string> size_from_srepr(std::string_view text) {
  std::optional<std::string> size = read(text, 0);
  return text.empty() ? size : std::nullopt;
}

}  // namespace ferrule::aten::exported
