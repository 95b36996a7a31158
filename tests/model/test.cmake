add_dependencies(model_test ferrule_pjrt_plugin)
target_compile_definitions(model_test PRIVATE FERRULE_PLUGIN="$<TARGET_FILE:ferrule_pjrt_plugin>")
