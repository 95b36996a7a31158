# The static library keeps libferrule.so free of dependencies, and cannot meet another copy in the process.
find_library(FERRULE_ZLIB libz.a REQUIRED)
find_path(FERRULE_ZLIB_INCLUDE zlib.h REQUIRED)
target_include_directories(ferrule_formats SYSTEM PRIVATE ${FERRULE_ZLIB_INCLUDE})
target_link_libraries(ferrule_formats PRIVATE ${FERRULE_ZLIB})
