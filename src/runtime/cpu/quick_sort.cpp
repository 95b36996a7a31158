#include "runtime/cpu/quick_sort.h"

#include <hwy/contrib/sort/vqsort.h>

namespace ferrule::runtime::cpu {

void quick_sort(uint32_t* items, int64_t count) { hwy::VQSort(items, count, hwy::SortAscending()); }
void quick_sort(uint64_t* items, int64_t count) { hwy::VQSort(items, count, hwy::SortAscending()); }

}  // namespace ferrule::runtime::cpu
