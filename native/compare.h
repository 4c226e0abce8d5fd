/* How far two byte strings agree, on each kind of vector unit. */
#ifndef COMPARE_H
#define COMPARE_H

#include <stddef.h>

typedef struct {
    const char *name;
    /* The number of equal bytes from a[0] and b[0] onwards, at most `limit`. */
    size_t (*ahead)(const char *a, const char *b, size_t limit);
    /* The number of equal bytes from a[-1] and b[-1] backwards, at most `limit`. */
    size_t (*behind)(const char *a, const char *b, size_t limit);
} comparer;

/* A number out of range gives the scalar path. */
const comparer *comparer_for(int path);

#endif
