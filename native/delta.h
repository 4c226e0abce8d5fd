/* The delta encoder and decoder. Plain C11, with no shared state, so safe without the GIL.
 *
 * A delta is one msgpack array of pieces: a bin (literal bytes) or [address, length] (a copy).
 * The encoder writes a literal's length in place of the bin, since its caller has the bytes. */
#ifndef DELTA_H
#define DELTA_H

#include <stddef.h>
#include <stdint.h>

/* Shorter repeats are left to zstd, since every copy fragments the stored value. */
#define DELTA_MIN_COPY 96

/* cffi: begin */
/* A copy and the literal before it take at most 20 bytes, so a delta takes at most a quarter of its
 * target, and this for the array's header and the last literal. */
#define DELTA_OVERHEAD 10

typedef enum {
    DELTA_OK,
    DELTA_NO_MEMORY,
    DELTA_TOO_LARGE,
    DELTA_NOT_RECONSTRUCTED,
    DELTA_MALFORMED,
    DELTA_OUT_OF_BOUNDS,
    DELTA_WRONG_SIZE,
    DELTA_BAD_SEGMENTS
} delta_status;

typedef struct {
    const char *data;
    size_t size;
} delta_span;

typedef struct {
    uint64_t address;
    const char *data;
    size_t size;
} delta_segment;

/* The vector paths that this processor can run are numbered from 0, the fastest first. */
int delta_path_count(void);
const char *delta_path_name(int path);

/* Addresses are offsets in the sources laid end to end. `delta` has room for `size` / 4 and
 * DELTA_OVERHEAD bytes. On success it holds `delta_size` of them, checked against the target. */
delta_status delta_encode(int path, const char *target, size_t size, const delta_span *sources,
                          size_t source_count, char *delta, size_t *delta_size);

/* Writes at most `size` bytes to `out`. With `out` NULL it only checks that it would succeed. */
delta_status delta_decode(const char *delta, size_t delta_size, const delta_segment *segments,
                          size_t segment_count, char *out, uint64_t size);
/* cffi: end */

/* For what the encoder has written: compares each copy with its place in `expected`. */
delta_status delta_verify(const char *delta, size_t delta_size, const delta_segment *segments,
                          size_t segment_count, const char *expected, uint64_t size);

#endif
