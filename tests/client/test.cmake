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
target_link_libraries(programs_test PRIVATE ferrule_model ferrule_eval tests_main)
target_include_directories(programs_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(programs_test PRIVATE -O0)
target_compile_definitions(programs_test PRIVATE XLA_CPU_PLUGIN="${xla_cpu_plugin}")
add_dependencies(ferrule_tests programs_test)
add_test(NAME programs COMMAND programs_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})

# Three processes run these tests in step. A death ends the job, so each has a run of its own, which passes when
# both survivors do.
add_executable(processes_test ${CMAKE_CURRENT_LIST_DIR}/processes/processes_test.cpp)
target_link_libraries(processes_test PRIVATE ferrule_client tests_main)
target_include_directories(processes_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(processes_test PRIVATE -O0)
add_dependencies(ferrule_tests processes_test)
set(mpiexec ${CMAKE_CURRENT_SOURCE_DIR}/loopback_mpiexec -n 3)
set(program $<TARGET_FILE:processes_test>)
# Even without its clean-up, mpiexec ends the job when a child of its own dies of a signal.
set(shield sh -c [[trap : USR1 && "$@" || exit]] sh)
foreach(over_tcp 0 1)
  set(transport -genv MPIR_CVAR_NOLOCAL ${over_tcp})
  add_test(NAME processes_${over_tcp} COMMAND ${mpiexec} ${transport} ${program} --gtest_filter=Processes.*)
  set_tests_properties(processes_${over_tcp} PROPERTIES TIMEOUT 300)
  set(moments BeforeALaunch InALoopOfCollectives)
  if(over_tcp)
    list(APPEND moments InTheMiddleOfAMessage)
  endif()
  foreach(moment IN LISTS moments)
    set(name killed_${moment}_${over_tcp})
    add_test(NAME ${name} COMMAND ${mpiexec} -disable-auto-cleanup ${transport} -genv FERRULE_HEARTBEAT_TIMEOUT 3
      ${shield} ${program} --gtest_filter=Killed.${moment})
    set_tests_properties(${name} PROPERTIES
      TIMEOUT 300 PASS_REGULAR_EXPRESSION "PASSED  . 1 test.*PASSED  . 1 test" FAIL_REGULAR_EXPRESSION FAILED)
  endforeach()
endforeach()

add_executable(data_parallel ${PROJECT_SOURCE_DIR}/examples/cpp/data_parallel.cpp)
target_link_libraries(data_parallel PRIVATE ferrule_client)
target_compile_options(data_parallel PRIVATE -O0)
add_dependencies(ferrule_tests data_parallel)
add_test(NAME data_parallel COMMAND data_parallel)
add_test(NAME data_parallel_processes
  COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/loopback_mpiexec -n 2 $<TARGET_FILE:data_parallel> --mpi)
