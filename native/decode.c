/* Reads a delta, trusting nothing in it. */
#include <stdbool.h>
#include <string.h>

#include "delta.h"

typedef struct {
    const unsigned char *at;
    size_t left;
} reader;

/* Where the bytes go: into `out`, or to be compared with `expected`, or nowhere. */
typedef struct {
    char *out;
    const char *expected;
    uint64_t done, size;
} sink;

static bool take_big_endian(reader *in, unsigned width, uint64_t *value)
{
    if (in->left < width)
        return false;
    in->left -= width;
    for (*value = 0; width--;)
        *value = *value << 8 | *in->at++;
    return true;
}

static bool take_array(reader *in, uint64_t *count)
{
    uint64_t tag;
    if (!take_big_endian(in, 1, &tag))
        return false;
    if (tag == 0xDC || tag == 0xDD)
        return take_big_endian(in, tag == 0xDC ? 2 : 4, count);
    *count = tag & 0x0F;
    return (tag & 0xF0) == 0x90;
}

/* Any msgpack integer that is not negative, since other packers may use the signed forms. */
static bool take_number(reader *in, uint64_t *value)
{
    if (!take_big_endian(in, 1, value))
        return false;
    uint64_t tag = *value;
    if (tag < 0xCC || tag > 0xD3)
        return tag < 0x80;
    unsigned width = 1u << (tag & 3);
    return take_big_endian(in, width, value) && (tag < 0xD0 || !(*value >> (8 * width - 1)));
}

static delta_status emit(sink *to, const void *bytes, size_t count)
{
    if (count > to->size - to->done)
        return DELTA_WRONG_SIZE;
    if (to->out)
        memcpy(to->out + to->done, bytes, count);
    if (to->expected && memcmp(to->expected + to->done, bytes, count))
        return DELTA_NOT_RECONSTRUCTED;
    to->done += count;
    return DELTA_OK;
}

static delta_status read_literal(reader *in, sink *to)
{
    uint64_t tag, length;
    if (!take_big_endian(in, 1, &tag) || !take_big_endian(in, 1u << (tag & 3), &length) ||
        length > in->left)
        return DELTA_MALFORMED;
    const unsigned char *bytes = in->at;
    in->at += length;
    in->left -= (size_t)length;
    return emit(to, bytes, (size_t)length);
}

/* In what the encoder writes, a literal is only its length. */
static delta_status skip_literal(reader *in, sink *to)
{
    uint64_t length;
    if (!take_number(in, &length))
        return DELTA_MALFORMED;
    if (length > to->size - to->done)
        return DELTA_WRONG_SIZE;
    to->done += length;
    return DELTA_OK;
}

/* The first segment that ends beyond `address`, or `count`. */
static size_t segment_for(const delta_segment *segments, size_t count, uint64_t address)
{
    size_t low = 0, high = count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (segments[middle].address + segments[middle].size <= address)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static delta_status read_copy(reader *in, const delta_segment *segments, size_t count, sink *to)
{
    uint64_t fields, address, length;
    if (!take_array(in, &fields) || fields != 2 || !take_number(in, &address) ||
        !take_number(in, &length))
        return DELTA_MALFORMED;
    if (length > to->size - to->done)
        return DELTA_WRONG_SIZE;

    for (size_t at = segment_for(segments, count, address); length; at++) {
        if (at == count || address < segments[at].address)
            return DELTA_OUT_OF_BOUNDS;
        size_t offset = (size_t)(address - segments[at].address);
        size_t part = segments[at].size - offset;
        if (part > length)
            part = (size_t)length;
        delta_status status = part ? emit(to, segments[at].data + offset, part) : DELTA_OK;
        if (status)
            return status;
        address += part;
        length -= part;
    }
    return DELTA_OK;
}

static delta_status read_delta(reader in, const delta_segment *segments, size_t count, sink to)
{
    uint64_t end = 0, pieces;
    for (size_t at = 0; at < count; at++) {
        if (segments[at].address < end || segments[at].size > UINT64_MAX - segments[at].address)
            return DELTA_BAD_SEGMENTS;
        end = segments[at].address + segments[at].size;
    }

    if (!take_array(&in, &pieces))
        return DELTA_MALFORMED;
    for (; pieces; pieces--) {
        bool is_literal = in.left && *in.at >= 0xC4 && *in.at <= 0xC6;
        bool is_length = to.expected && in.left && (*in.at & 0xF0) != 0x90;
        delta_status status = is_length    ? skip_literal(&in, &to)
                              : is_literal ? read_literal(&in, &to)
                                           : read_copy(&in, segments, count, &to);
        if (status)
            return status;
    }
    if (in.left)
        return DELTA_MALFORMED;
    return to.done == to.size ? DELTA_OK : DELTA_WRONG_SIZE;
}

delta_status delta_decode(const char *delta, size_t delta_size, const delta_segment *segments,
                          size_t segment_count, char *out, uint64_t size)
{
    reader in = {(const unsigned char *)delta, delta_size};
    return read_delta(in, segments, segment_count, (sink){.out = out, .size = size});
}

delta_status delta_verify(const char *delta, size_t delta_size, const delta_segment *segments,
                          size_t segment_count, const char *expected, uint64_t size)
{
    reader in = {(const unsigned char *)delta, delta_size};
    return read_delta(in, segments, segment_count, (sink){.expected = expected, .size = size});
}
