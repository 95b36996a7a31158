# The tests follow general programs through the passes.
target_link_libraries(sizes_test PRIVATE ferrule_passes)
