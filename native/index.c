#include "index.h"

#include <stdlib.h>

/* 32 GiB of sources. It keeps every table's size within a 32-bit size_t. */
#define MAX_BLOCKS (UINT32_C(1) << 28)

static size_t blocks_in(size_t size)
{
    return size < DELTA_MIN_COPY ? 0 : (size - DELTA_MIN_COPY) / BLOCK + 1;
}

/* Inserts from the back, so that a bucket lists the earliest block first. */
static void insert_source(source_index index, const char *data, uint32_t first, uint32_t count)
{
    uint64_t following = 0;
    for (uint32_t number = count; number--;) {
        uint64_t hash = hash_window(data + (size_t)number * BLOCK + WINDOW_OFFSET);
        size_t bucket = (size_t)(hash >> index.bucket_shift);
        uint32_t block = first + number;
        /* Of equal blocks in a row keep only the first, which has the longest match ahead. */
        bool repeats = hash == following && number + 1 < count;
        index.next[block] = repeats ? index.next[block + 1] : index.heads[bucket];
        index.heads[bucket] = block;
        index.filter[bucket >> 2] |= filter_bits(hash);
        following = hash;
    }
}

delta_status index_build(source_index *index, const delta_span *sources, size_t source_count)
{
    *index = (source_index){.source_count = source_count};
    uint32_t *first = index->first_block = calloc(source_count + 1, sizeof *first);
    if (!first)
        return DELTA_NO_MEMORY;
    for (size_t source = 0; source < source_count; source++) {
        size_t blocks = blocks_in(sources[source].size);
        if (blocks > MAX_BLOCKS - first[source])
            return DELTA_TOO_LARGE;
        first[source + 1] = first[source] + (uint32_t)blocks;
    }

    size_t blocks = first[source_count], buckets = 256;
    for (index->bucket_shift = 64 - 8; buckets < blocks; index->bucket_shift--)
        buckets *= 2;
    index->heads = malloc(buckets * sizeof *index->heads);
    index->next = malloc((blocks + 1) * sizeof *index->next);
    index->filter = calloc(buckets / 4, sizeof *index->filter);
    if (!index->heads || !index->next || !index->filter)
        return DELTA_NO_MEMORY;
    memset(index->heads, 0xFF, buckets * sizeof *index->heads); /* NO_BLOCK */

    for (size_t source = source_count; source--;)
        insert_source(*index, sources[source].data, first[source],
                      first[source + 1] - first[source]);
    return DELTA_OK;
}

void index_free(source_index *index)
{
    free(index->first_block);
    free(index->heads);
    free(index->next);
    free(index->filter);
}

size_t index_locate(const source_index *index, uint32_t block, size_t *offset)
{
    size_t low = 0, high = index->source_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (index->first_block[middle] <= block)
            low = middle;
        else
            high = middle;
    }
    *offset = (size_t)(block - index->first_block[low]) * BLOCK + WINDOW_OFFSET;
    return low;
}
