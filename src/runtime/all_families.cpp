#include "runtime/families.h"

namespace ferrule::runtime {

Factory* const ferrule_factories[] = {
#define X(name) ferrule_make_##name,
    FERRULE_CALL_FAMILIES(X)
#undef X
};

}  // namespace ferrule::runtime
