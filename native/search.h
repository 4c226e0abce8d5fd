/* Finds few, long copies of the sources in a target, in linear time. */
#ifndef SEARCH_H
#define SEARCH_H

#include "compare.h"
#include "delta.h"

/* target[start:end] stands at `offset` in source number `source`. */
typedef struct {
    size_t start, end, source, offset;
} copy;

/* Ascending and disjoint. The caller frees `items`, whatever the result. */
typedef struct {
    copy *items;
    size_t count, capacity;
} copy_list;

delta_status find_copies(const comparer *compare, delta_span target, const delta_span *sources,
                         size_t source_count, copy_list *copies);

#endif
