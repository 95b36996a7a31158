# Each folder of C++ tests is named after the layer it tests and becomes one program, NAME_test.
# tests/NAME/test.cmake, where there is one, links further layers.
add_library(tests_main STATIC main.cpp)
target_link_libraries(tests_main PUBLIC GTest::gtest)

add_custom_target(ferrule_tests)
foreach(layer base ir stablehlo eval sizes passes kernel runtime plan codegen compiler pjrt partition client aten values formats engine model cli)
  file(GLOB sources CONFIGURE_DEPENDS ${layer}/*.cpp)
  if(NOT sources)
    continue()
  endif()
  add_executable(${layer}_test ${sources})
  target_link_libraries(${layer}_test PRIVATE ferrule_${layer} tests_main)
  target_include_directories(${layer}_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
  # Test code is not optimised: it compiles in half the time, and the work is done in the layers.
  target_compile_options(${layer}_test PRIVATE -O0)
  add_dependencies(ferrule_tests ${layer}_test)
  add_test(NAME ${layer} COMMAND ${layer}_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  include(${CMAKE_CURRENT_SOURCE_DIR}/${layer}/test.cmake OPTIONAL)
endforeach()

add_subdirectory(mock_cuda)

# ./dev fuzz or a Python test builds these. This target is not built, and only shows them to clang-tidy.
file(GLOB sources CONFIGURE_DEPENDS fuzz/*.cpp python/*.cc ${PROJECT_SOURCE_DIR}/examples/cpp/*.cpp)
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib/python3*/site-packages/jaxlib/include OUTPUT_VARIABLE patterns)
file(GLOB jaxlib_headers ${patterns})
add_library(built_elsewhere OBJECT EXCLUDE_FROM_ALL ${sources})
target_link_libraries(built_elsewhere PRIVATE ferrule_base)
target_include_directories(built_elsewhere SYSTEM PRIVATE ${jaxlib_headers})

get_directory_property(tests BUILDSYSTEM_TARGETS)
list(FILTER tests INCLUDE REGEX "_test$")
ferrule_precompile(${tests} HEADERS gtest/gtest.h)
