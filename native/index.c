#include "index.h"

#include <stdlib.h>

/* 32 GiB of sources. It keeps every table's size within a 32-bit size_t. */
#define MAX_BLOCKS (UINT32_C(1) << 28)

static size_t blocks_in(region part)
{
    return part.size < DELTA_MIN_COPY ? 0 : (part.size - DELTA_MIN_COPY) / part.stride + 1;
}

static size_t window_of(region part, uint32_t number)
{
    return part.start + number * part.stride + WINDOW_OFFSET;
}

/* Inserts from the back, so that a bucket lists the earliest block first. */
static void insert_region(source_index index, const char *source, region part)
{
    uint64_t following = 0;
    uint32_t count = (uint32_t)blocks_in(part);
    for (uint32_t number = count; number--;) {
        uint64_t hash = hash_window(source + window_of(part, number));
        size_t bucket = (size_t)(hash >> index.bucket_shift);
        uint32_t block = part.first_block + number;
        /* Of equal blocks in a row keep only the first, which has the longest match ahead. */
        bool repeats = hash == following && number + 1 < count;
        index.next[block] = repeats ? index.next[block + 1] : index.heads[bucket];
        index.heads[bucket] = block;
        index.filter[bucket >> 2] |= filter_bits(hash);
        following = hash;
    }
}

delta_status index_build(source_index *index, const delta_span *sources, region *regions,
                         size_t region_count)
{
    *index = (source_index){.regions = regions, .region_count = region_count};
    size_t blocks = 0, buckets = 256;
    for (size_t at = 0; at < region_count; blocks += blocks_in(regions[at++])) {
        if (blocks_in(regions[at]) > MAX_BLOCKS - blocks)
            return DELTA_TOO_LARGE;
        regions[at].first_block = (uint32_t)blocks;
    }

    for (index->bucket_shift = 64 - 8; buckets < blocks; index->bucket_shift--)
        buckets *= 2;
    index->heads = malloc(buckets * sizeof *index->heads);
    index->next = malloc((blocks + 1) * sizeof *index->next);
    index->filter = calloc(buckets / 4, sizeof *index->filter);
    if (!index->heads || !index->next || !index->filter)
        return DELTA_NO_MEMORY;
    memset(index->heads, 0xFF, buckets * sizeof *index->heads); /* NO_BLOCK */

    for (size_t at = region_count; at--;)
        insert_region(*index, sources[regions[at].source].data, regions[at]);
    return DELTA_OK;
}

void index_free(source_index *index)
{
    free(index->heads);
    free(index->next);
    free(index->filter);
}

size_t index_locate(const source_index *index, uint32_t block, size_t *offset)
{
    size_t low = 0, high = index->region_count;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (index->regions[middle].first_block <= block)
            low = middle;
        else
            high = middle;
    }
    region part = index->regions[low];
    *offset = window_of(part, block - part.first_block);
    return part.source;
}
