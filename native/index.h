/* A hash index of the sources, in at most 16 bytes for each block of 128.
 *
 * One window of each block is indexed and the target is looked up at every byte, so a shared run of
 * BLOCK + WINDOW - 1 bytes is sure to meet the index. */
#ifndef INDEX_H
#define INDEX_H

#include <stdbool.h>
#include <string.h>

#include "delta.h"

enum {
    BLOCK = 128,
    WINDOW = 64,
    /* Where the window lies in its block: clear of a small source's header, which often differs. */
    WINDOW_OFFSET = DELTA_MIN_COPY - WINDOW,
};

#define NO_BLOCK UINT32_MAX

/* A part of a source, with a block every `stride` bytes: BLOCK, or a multiple for a thin index. */
typedef struct {
    size_t source, start, size, stride;
    uint32_t first_block; /* set by index_build */
} region;

typedef struct {
    const region *regions;
    size_t region_count;
    uint32_t *heads;       /* the earliest block of each bucket */
    uint32_t *next;        /* the following block of the same bucket */
    uint64_t *filter;      /* a Bloom filter, which turns most lookups away from within the cache */
    unsigned bucket_shift;
} source_index;

/* Call index_free afterwards, whatever the result. */
delta_status index_build(source_index *index, const delta_span *sources, region *regions,
                         size_t region_count);
void index_free(source_index *index);

/* The source that holds `block`, and the offset in it of the block's window. */
size_t index_locate(const source_index *index, uint32_t block, size_t *offset);

/* The hash is a polynomial over a window's eight words, so it rolls eight bytes at a step. */
#define HASH_1 UINT64_C(0x9E3779B97F4A7C15)
#define HASH_2 (HASH_1 * HASH_1)
#define HASH_4 (HASH_2 * HASH_2)
#define HASH_8 (HASH_4 * HASH_4)

static inline uint64_t hash_word(const char *at)
{
    uint64_t word;
    memcpy(&word, at, sizeof word);
    return word ^ (word >> 29); /* a product alone never carries the high bytes downwards */
}

static inline uint64_t hash_half(const char *at)
{
    return hash_word(at) * HASH_4 + hash_word(at + 8) * (HASH_2 * HASH_1) +
           hash_word(at + 16) * HASH_2 + hash_word(at + 24) * HASH_1;
}

static inline uint64_t hash_window(const char *at)
{
    return hash_half(at) * HASH_4 + hash_half(at + 32);
}

/* The hash of the window at `at`, given that of the window at `at - 8`. */
static inline uint64_t hash_roll(uint64_t hash, const char *at)
{
    return (hash - hash_word(at - 8) * HASH_8 + hash_word(at + WINDOW - 8)) * HASH_1;
}

static inline uint64_t filter_bits(uint64_t hash)
{
    return UINT64_C(1) << (hash >> 22 & 63) | UINT64_C(1) << (hash >> 28 & 63);
}

/* Four buckets share a word of the filter. */
static inline bool index_may_hold(const source_index *index, uint64_t hash)
{
    uint64_t bits = filter_bits(hash);
    return (index->filter[hash >> index->bucket_shift >> 2] & bits) == bits;
}

#endif
