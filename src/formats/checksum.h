#pragma once

#include <cstdint>
#include <string_view>

namespace ferrule::formats {

/// The CRC-32 of zip files. `before` is that of the bytes that come before.
uint32_t checksum(std::string_view bytes, uint32_t before = 0);

}  // namespace ferrule::formats
