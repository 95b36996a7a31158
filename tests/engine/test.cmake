target_sources(engine_test PRIVATE ${CMAKE_CURRENT_SOURCE_DIR}/aten/sketch.cpp)
add_dependencies(engine_test ferrule_pjrt_plugin)
