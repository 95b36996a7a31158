# library_test.cpp runs the calls that lowering makes.
target_link_libraries(passes_test PRIVATE ferrule_runtime)
