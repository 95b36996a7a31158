// The bridge runs on whichever libstdc++ libtorch has loaded, which may be as old as GCC 11's. Newer headers
// expect parts of std::string from the library that it lacks, so the bridge carries its own.
#include <string>

template class std::basic_string<char>;
