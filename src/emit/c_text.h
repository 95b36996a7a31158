// The text files of a C library's folder.
#pragma once

#include <map>
#include <string>

#include "embedded/description.h"

namespace ferrule::emit {

/// Each of them has this in its first line.
inline constexpr std::string_view kMark = "Written by ferrule compile --emit c";

/// Throws InvalidArgument unless it can name a header and begin the names of C functions.
void check_name(const std::string& name);
/// The text, harmless inside a comment and a string alike.
std::string as_plain_text(std::string_view text);
/// For each of the texts a different identifier, if it follows a prefix.
std::vector<std::string> as_identifiers(const std::vector<std::string>& texts);
/// Replaces each "@KEY@" with its text, which is not searched again.
std::string fill_in(std::string_view pattern, const std::map<std::string, std::string, std::less<>>& texts);

struct Described {
  std::string name;
  std::string signature;
  /// Such as "x86_64-unknown-linux-gnu, x86-64-v3".
  std::string processor;
  const embedded::Interface& interface;
};

std::string write_header(const Described& library);
std::string write_example(const Described& library);
std::string write_cmake_lists(const Described& library);

}  // namespace ferrule::emit
