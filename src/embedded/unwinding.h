#pragma once

namespace ferrule::embedded {

/// Whether the program has the index of frames that an exception needs. `gcc -static` leaves it out.
bool can_unwind();

}  // namespace ferrule::embedded
