// The protocol buffer wire format, as far as PJRT's messages need it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/type.h"

namespace ferrule::protobuf {

// Readers throw InvalidArgument where the message is damaged.

/// The bytes of each field with this number.
std::vector<std::string_view> fields(std::string_view message, int number);
/// Of the last, or none.
std::string_view field(std::string_view message, int number);
/// Packed or not.
Dims integers(std::string_view message, int number);
int64_t integer(std::string_view message, int number, int64_t absent = 0);

std::string integer_field(int number, int64_t value);
std::string double_field(int number, double value);
std::string integers_field(int number, const Dims& values);
std::string bytes_field(int number, const std::string& bytes);

}  // namespace ferrule::protobuf
