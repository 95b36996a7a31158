# The command calls models through libferrule.so, as any user's program does. The static layers after it add
# only readers and writers of files.
find_package(CLI11 REQUIRED)
get_target_property(sources ferrule_cli SOURCES)
list(REMOVE_ITEM sources ${folder}/main.cpp)
set_target_properties(ferrule_cli PROPERTIES SOURCES "${sources}")
target_compile_definitions(ferrule_cli PRIVATE FERRULE_VERSION="${PROJECT_VERSION}")

add_executable(ferrule_command ${folder}/main.cpp)
target_link_libraries(ferrule_command PRIVATE ferrule_library ferrule_cli CLI11::CLI11)
# It only parses options, and CLI11 takes long to optimise.
target_compile_options(ferrule_command PRIVATE -O0)
