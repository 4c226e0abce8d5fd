/* Serves encode and decode requests on standard input, for a build with sanitizers.
 *
 * Each string has an allocation of its exact size, so that one byte too far is reported, which a
 * Python bytes object would hide. Numbers are 64 bits wide, and a string follows its length. */
#include <stdio.h>
#include <stdlib.h>

#include "../delta.h"

/* The linker's --wrap sends the encoder's allocations here. The one numbered `failing` fails. */
static uint64_t allocations, failing;

void *__real_malloc(size_t size);
void *__real_calloc(size_t count, size_t size);
void *__real_realloc(void *old, size_t size);

void *__wrap_malloc(size_t size)
{
    return ++allocations == failing ? NULL : __real_malloc(size);
}

void *__wrap_calloc(size_t count, size_t size)
{
    return ++allocations == failing ? NULL : __real_calloc(count, size);
}

void *__wrap_realloc(void *old, size_t size)
{
    return ++allocations == failing ? NULL : __real_realloc(old, size);
}

static uint64_t take_number(void)
{
    uint64_t number;
    if (fread(&number, sizeof number, 1, stdin) != 1)
        abort();
    return number;
}

static delta_span take_string(void)
{
    size_t size = take_number();
    char *data = __real_malloc(size);
    if (fread(data, 1, size, stdin) != size)
        abort();
    return (delta_span){data, size};
}

static void answer(delta_status status, const char *data, size_t size)
{
    uint64_t header[] = {status, status ? 0 : size};
    fwrite(header, sizeof header, 1, stdout);
    if (!status)
        fwrite(data, 1, size, stdout);
    fflush(stdout);
}

static void serve_encode(void)
{
    int path = (int)take_number();
    allocations = 0;
    failing = take_number();
    delta_span target = take_string();
    size_t count = take_number(), size = 0;
    delta_span *sources = __real_malloc(count * sizeof *sources);
    for (size_t at = 0; at < count; at++)
        sources[at] = take_string();

    char *delta = __real_malloc(target.size / 4 + DELTA_OVERHEAD);
    delta_status status =
        delta_encode(path, target.data, target.size, sources, count, delta, &size);
    answer(status, delta, size);

    while (count--)
        free((void *)sources[count].data);
    free(sources);
    free((void *)target.data);
    free(delta);
}

static void serve_decode(void)
{
    uint64_t size = take_number();
    delta_span delta = take_string();
    size_t count = take_number();
    delta_segment *segments = __real_malloc(count * sizeof *segments);
    for (size_t at = 0; at < count; at++) {
        uint64_t address = take_number();
        delta_span held = take_string();
        segments[at] = (delta_segment){address, held.data, held.size};
    }

    /* A bad delta gets a buffer too: writing must be safe without the dry run before it. */
    char *out = size >> 28 ? NULL : __real_malloc(size);
    delta_status status = delta_decode(delta.data, delta.size, segments, count, out, size);
    if (status != delta_decode(delta.data, delta.size, segments, count, NULL, size))
        abort();
    answer(status, out, size);

    while (count--)
        free((void *)segments[count].data);
    free(segments);
    free((void *)delta.data);
    free(out);
}

int main(void)
{
    for (int path = 0; path < delta_path_count(); path++)
        printf("%s ", delta_path_name(path));
    printf("\n");
    fflush(stdout);
    for (int request; (request = getchar()) != EOF;)
        request == 'e' ? serve_encode() : serve_decode();
    return 0;
}
