# The tests of compiled segments are apart, so that aten_test builds without the compiler.
add_executable(segments_test ${CMAKE_CURRENT_LIST_DIR}/segments/segments_test.cpp ${CMAKE_CURRENT_LIST_DIR}/sketch.cpp)
target_link_libraries(segments_test PRIVATE ferrule_model tests_main)
target_include_directories(segments_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(segments_test PRIVATE -O0)
add_dependencies(ferrule_tests segments_test)
add_test(NAME segments COMMAND segments_test WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
target_link_libraries(aten_test PRIVATE ferrule_eval)
