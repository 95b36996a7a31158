# UBSan looks for a signature in the bytes before each function called, and generated code has none.
set_source_files_properties(${folder}/executable.cpp PROPERTIES COMPILE_OPTIONS -fno-sanitize=function)
