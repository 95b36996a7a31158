# cmake -DFROM=FILE -DTO=SOURCE -DNAME=FUNCTION -P Embed.cmake writes a function that returns the file's bytes.
file(READ ${FROM} digits HEX)
string(REGEX REPLACE "(..)" "\\\\x\\1" escaped "${digits}")
file(SIZE ${FROM} size)
file(WRITE ${TO} "#include <string_view>
namespace ferrule { std::string_view ${NAME}() { return {\"${escaped}\", ${size}}; } }
")
