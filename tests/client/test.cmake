# Google's CPU plugin, from the package xla-cpu-pjrt. Tests that need it skip where it is absent.
list(TRANSFORM CMAKE_PREFIX_PATH APPEND /lib/python3*/site-packages/xla_plugins/xla_cpu_pjrt/xla_cpu_pjrt.so
  OUTPUT_VARIABLE patterns)
file(GLOB xla_cpu_plugin ${patterns})
list(APPEND xla_cpu_plugin absent)
list(GET xla_cpu_plugin 0 xla_cpu_plugin)

add_library(fake_plugin MODULE ${CMAKE_CURRENT_LIST_DIR}/fake/plugin.cpp)
target_include_directories(fake_plugin PRIVATE ${CMAKE_CURRENT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/src)
target_compile_options(fake_plugin PRIVATE -O0)
add_dependencies(client_test fake_plugin)
target_compile_definitions(client_test PRIVATE
  FAKE_PLUGIN="$<TARGET_FILE:fake_plugin>" XLA_CPU_PLUGIN="${xla_cpu_plugin}")

# The tests of written and refined programs are apart, so that client_test builds with two small layers.
file(GLOB sources CONFIGURE_DEPENDS ${CMAKE_CURRENT_LIST_DIR}/programs/*.cpp
  ${CMAKE_CURRENT_SOURCE_DIR}/compiler/random/*.cpp)
add_executable(programs_test ${sources})
target_link_libraries(programs_test PRIVATE ferrule_model ferrule_eval GTest::gtest_main)
target_include_directories(programs_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(programs_test PRIVATE -O0)
target_compile_definitions(programs_test PRIVATE XLA_CPU_PLUGIN="${xla_cpu_plugin}")
add_dependencies(ferrule_tests programs_test)
add_test(NAME programs COMMAND programs_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
