/* Writes the copies that the search found, and the lengths between them, as msgpack. */
#include <stdlib.h>
#include <string.h>

#include "delta.h"
#include "search.h"

typedef struct {
    char *data;
    size_t size;
} writer;

static void put_bytes(writer *out, const void *bytes, size_t count)
{
    memcpy(out->data + out->size, bytes, count);
    out->size += count;
}

static void put_tagged(writer *out, unsigned tag, uint64_t value, unsigned width)
{
    unsigned char bytes[9] = {(unsigned char)tag};
    for (unsigned at = width; at; at--, value >>= 8)
        bytes[at] = (unsigned char)value;
    put_bytes(out, bytes, 1 + width);
}

/* msgpack gives consecutive tags to the 1, 2, 4 and 8 byte forms of one kind. */
static void put_narrowest(writer *out, unsigned first_tag, uint64_t value)
{
    unsigned form = (unsigned)((value > UINT8_MAX) + (value > UINT16_MAX) + (value > UINT32_MAX));
    put_tagged(out, first_tag + form, value, 1u << form);
}

static void put_number(writer *out, uint64_t value)
{
    if (value < 0x80)
        put_tagged(out, (unsigned)value, 0, 0);
    else
        put_narrowest(out, 0xCC, value);
}

static void put_array(writer *out, size_t count)
{
    if (count < 16)
        put_tagged(out, 0x90 + (unsigned)count, 0, 0);
    else if (count <= UINT16_MAX)
        put_tagged(out, 0xDC, count, 2);
    else
        put_tagged(out, 0xDD, count, 4);
}

static void put_literal(writer *out, size_t start, size_t end)
{
    if (start < end)
        put_number(out, end - start);
}

static void put_delta(writer *out, delta_span target, copy_list copies,
                      const delta_segment *segments)
{
    size_t pieces = copies.count, done = 0;
    for (size_t at = 0; at < copies.count; done = copies.items[at++].end)
        pieces += copies.items[at].start > done;
    put_array(out, pieces + (target.size > done));

    done = 0;
    for (size_t at = 0; at < copies.count; done = copies.items[at++].end) {
        copy piece = copies.items[at];
        put_literal(out, done, piece.start);
        put_array(out, 2);
        put_number(out, segments[piece.source].address + piece.offset);
        put_number(out, piece.end - piece.start);
    }
    put_literal(out, done, target.size);
}

delta_status delta_encode(int path, const char *target, size_t size, const delta_span *sources,
                          size_t source_count, char *delta, size_t *delta_size)
{
    if ((uint64_t)size >> 32) /* a longer literal would not fit in DELTA_OVERHEAD */
        return DELTA_TOO_LARGE;
    delta_segment *segments = calloc(source_count + 1, sizeof *segments);
    if (!segments)
        return DELTA_NO_MEMORY;
    uint64_t address = 0;
    for (size_t at = 0; at < source_count; address += sources[at++].size)
        segments[at] = (delta_segment){address, sources[at].data, sources[at].size};

    delta_span whole = {target, size};
    copy_list copies;
    delta_status status = find_copies(comparer_for(path), whole, sources, source_count, &copies);
    if (!status) {
        writer out = {delta, 0};
        put_delta(&out, whole, copies, segments);
        *delta_size = out.size;
        if (delta_verify(delta, out.size, segments, source_count, target, size))
            status = DELTA_NOT_RECONSTRUCTED;
    }
    free(copies.items);
    free(segments);
    return status;
}
