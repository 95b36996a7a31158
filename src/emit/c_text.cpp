#include "emit/c_text.h"

#include <algorithm>
#include <set>

namespace ferrule::emit {
namespace {

constexpr size_t kLongestName = 64;
constexpr size_t kLongestText = 300;

/// With these, the header would hide one of the system's, or a function would have the name of another.
constexpr std::string_view kTaken =
    " alloca assert complex ctype endian epoll errno error fcntl features fenv ferrule float inttypes limits "
    "locale "
    "malloc math memfd memory mtx cnd pthread sched sem setjmp signal stdarg stdatomic stdbool stddef stdint "
    "stdio "
    "stdlib string strings threads thrd time timer timerfd tss unistd wchar wctype example ";

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
bool is_word_part(char c) { return is_letter(c) || (c >= '0' && c <= '9') || c == '_'; }

}  // namespace

void check_name(const std::string& name) {
  require(!name.empty() && name.size() <= kLongestName && is_letter(name[0]) &&
              std::ranges::all_of(name, is_word_part),
          "a library's name is a letter and then up to ", kLongestName - 1,
          " letters, digits and underscores, not '", name, '\'');
  require(kTaken.find(cat(' ', name, ' ')) == std::string_view::npos, "the name '", name,
          "' would clash with a header or a function that exists; choose another");
}

std::string as_plain_text(std::string_view text) {
  std::string plain;
  for (const char c : text.substr(0, kLongestText)) {
    const std::string pair{plain.empty() ? '*' : plain.back(), c};
    if (pair == "*/" || pair == "/*" || pair == "??") plain += ' ';
    plain += c == '"' ? '\'' : c < ' ' || c > '~' || c == '\\' ? '_' : c;
  }
  return text.size() > kLongestText ? plain + "..." : plain;
}

std::vector<std::string> as_identifiers(const std::vector<std::string>& texts) {
  std::vector<std::string> identifiers;
  std::set<std::string> taken;
  for (const std::string& text : texts) {
    std::string word;
    for (const char c : text.substr(0, kLongestName)) {
      if (is_word_part(c) && c != '_') {
        word += c;
      } else if (!word.empty() && word.back() != '_') {
        word += '_';
      }
    }
    if (word.ends_with('_')) word.pop_back();
    std::string unique = word.empty() ? cat(identifiers.size()) : word;
    for (size_t number = identifiers.size(); !taken.insert(unique).second; ++number)
      unique = cat(word, '_', number);
    identifiers.push_back(std::move(unique));
  }
  return identifiers;
}

std::string fill_in(std::string_view pattern, const std::map<std::string, std::string, std::less<>>& texts) {
  std::string filled;
  for (size_t start = pattern.find('@'); start != std::string_view::npos; start = pattern.find('@')) {
    const size_t end = pattern.find('@', start + 1);
    const auto text = texts.find(pattern.substr(start + 1, end - start - 1));
    ensure(text != texts.end(), "a pattern's keys have texts");
    filled += cat(pattern.substr(0, start), text->second);
    pattern.remove_prefix(end + 1);
  }
  return filled += pattern;
}

std::string write_cmake_lists(const Described& library) {
  return fill_in(R"(# @MARK@. In your own project:
#
#   add_subdirectory(THIS_FOLDER @N@)
#   target_link_libraries(YOUR_TARGET PRIVATE @N@::@N@)
cmake_minimum_required(VERSION 3.13...3.31)
project(@N@ LANGUAGES C)

add_library(@N@::@N@ STATIC IMPORTED GLOBAL)
set_target_properties(@N@::@N@ PROPERTIES
  IMPORTED_LOCATION "${CMAKE_CURRENT_SOURCE_DIR}/lib@N@.a"
  INTERFACE_INCLUDE_DIRECTORIES "${CMAKE_CURRENT_SOURCE_DIR}"
  INTERFACE_LINK_LIBRARIES "pthread;m"
  INTERFACE_LINK_OPTIONS "LINKER:--gc-sections")

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  add_executable(example example.c)
  target_link_libraries(example PRIVATE @N@::@N@)
endif()
)",
                 {{"MARK", std::string(kMark)}, {"N", library.name}});
}

}  // namespace ferrule::emit
