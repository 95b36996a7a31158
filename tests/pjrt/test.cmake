# The arguments of the C API are built from flat lists of members.
target_compile_options(pjrt_test PRIVATE -Wno-missing-braces)
