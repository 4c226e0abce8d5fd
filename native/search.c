#include "search.h"

#include <stdlib.h>

#include "index.h"

enum {
    /* The blocks tried in one bucket: room for a dozen nearly equal sources, twice over. */
    MAX_CANDIDATES = 32,
    /* Looking for a better copy of covered bytes is paid from a credit, counted in bytes compared.
     * It grows only with the bytes covered, which keeps the search linear. */
    CREDIT_PER_BYTE = 4,
    CANDIDATE_COST = 32,
};

typedef struct {
    const comparer *compare;
    delta_span target;
    const delta_span *sources;
    source_index index;
    copy_list *copies;
    size_t covered; /* the end of the last copy */
    uint64_t credit;
    delta_status status;
} search;

static size_t smaller(size_t a, size_t b)
{
    return a < b ? a : b;
}

static void spend(search *s, size_t cost)
{
    s->credit -= cost < s->credit ? cost : s->credit;
}

static void append(search *s, copy found)
{
    copy_list *list = s->copies;
    if (list->count == list->capacity) {
        size_t capacity = list->capacity ? 2 * list->capacity : 16;
        copy *items = realloc(list->items, capacity * sizeof *items);
        if (!items) {
            s->status = DELTA_NO_MEMORY;
            return;
        }
        list->items = items;
        list->capacity = capacity;
    }
    list->items[list->count++] = found;
    s->credit += (uint64_t)CREDIT_PER_BYTE * (found.end - s->covered);
    s->covered = found.end;
}

/* Takes a match that reaches at least as far as the last copy, in place of the copies that it
 * holds whole, unless it gains nothing. */
static void offer(search *s, copy found)
{
    copy_list *list = s->copies;
    size_t kept = list->count;
    while (kept && found.start <= list->items[kept - 1].start)
        kept--;
    if (kept && found.start < list->items[kept - 1].end) {
        found.offset += list->items[kept - 1].end - found.start;
        found.start = list->items[kept - 1].end;
    }
    if (found.end - found.start < DELTA_MIN_COPY)
        return;
    if (found.end == s->covered) {
        const copy *last = &list->items[list->count - 1];
        if (found.start == last->start && found.source >= last->source)
            return;
    }
    list->count = kept;
    append(s, found);
}

/* Whether target[at] agrees with the source, when target[position] is laid on source[offset]. */
static bool agrees(const search *s, delta_span source, size_t position, size_t offset, size_t at)
{
    if (at >= s->target.size)
        return false;
    if (at < position ? position - at > offset : at - position >= source.size - offset)
        return false;
    return s->target.data[at] == source.data[offset + at - position];
}

/* Three single bytes rule out most rivals of the last copy without a long comparison. */
static bool may_beat_last(const search *s, size_t position, size_t number, size_t offset)
{
    const copy *last = &s->copies->items[s->copies->count - 1];
    delta_span source = s->sources[number];
    if (!agrees(s, source, position, offset, last->end - 1))
        return false;
    return number < last->source || agrees(s, source, position, offset, last->end) ||
           (last->start && agrees(s, source, position, offset, last->start - 1));
}

/* Extends target[position] and source[offset] both ways, and offers the match. */
static void try_candidate(search *s, size_t position, size_t number, size_t offset)
{
    delta_span source = s->sources[number];
    const char *ours = s->target.data + position, *theirs = source.data + offset;
    size_t overlap = s->covered - smaller(position, s->covered);
    if (overlap > WINDOW)
        spend(s, CANDIDATE_COST);
    if (overlap && !may_beat_last(s, position, number, offset))
        return;

    size_t room = smaller(s->target.size - position, source.size - offset);
    size_t ahead = s->compare->ahead(ours, theirs, room);
    if (overlap > WINDOW)
        spend(s, smaller(ahead, overlap));
    if (ahead < WINDOW || ahead < overlap)
        return;

    size_t uncovered = position - smaller(position, s->covered);
    room = smaller(position, offset);
    if (room > uncovered + s->credit)
        room = uncovered + (size_t)s->credit;
    size_t behind = s->compare->behind(ours, theirs, room);
    spend(s, behind - smaller(behind, uncovered));
    offer(s, (copy){position - behind, position + ahead, number, offset - behind});
}

/* With no credit left, a position deep inside the last copy is not worth a look. */
static bool is_affordable(const search *s, size_t position)
{
    return s->credit || position + WINDOW > s->covered;
}

static void try_position(search *s, size_t position, uint64_t hash)
{
    /* Carrying on in step with the last copy finds the right place in repetitive data. */
    if (s->copies->count && position >= s->covered) {
        copy last = s->copies->items[s->copies->count - 1];
        size_t distance = position - last.start;
        if (distance < s->sources[last.source].size - last.offset)
            try_candidate(s, position, last.source, last.offset + distance);
    }
    uint32_t block = s->index.heads[hash >> s->index.bucket_shift];
    for (int tried = 0; block != NO_BLOCK && tried < MAX_CANDIDATES; tried++) {
        if (!is_affordable(s, position))
            return;
        size_t offset, number = index_locate(&s->index, block, &offset);
        try_candidate(s, position, number, offset);
        block = s->index.next[block];
    }
}

/* Tries each position from `start` until a copy is taken, and returns the next position to try.
 * Another source's window for the same run lies within one block, so that much more is tried. */
static size_t scan(search *s, size_t start)
{
    const source_index index = s->index;
    const char *target = s->target.data;
    size_t covered = s->covered, stop = s->target.size - WINDOW + 1, position;
    uint64_t lanes[8];
    for (position = start; position < stop; position++) {
        uint64_t *hash = &lanes[position % 8];
        *hash = position - start < 8 ? hash_window(target + position)
                                     : hash_roll(*hash, target + position);
        if (__builtin_expect(!index_may_hold(&index, *hash), 1))
            continue;
        try_position(s, position, *hash);
        if (s->status)
            break;
        if (s->covered != covered)
            stop = position + smaller(stop - position, index.source_count > 1 ? BLOCK : 1);
    }
    return position;
}

delta_status find_copies(const comparer *compare, delta_span target, const delta_span *sources,
                         size_t source_count, copy_list *copies)
{
    *copies = (copy_list){0};
    if (target.size < DELTA_MIN_COPY || !source_count)
        return DELTA_OK;

    search s = {.compare = compare, .target = target, .sources = sources, .copies = copies};
    s.credit = (uint64_t)CREDIT_PER_BYTE * target.size;
    if (sources[0].size >= DELTA_MIN_COPY)
        try_candidate(&s, 0, 0, 0);
    if (s.covered == target.size || s.status)
        return s.status;

    s.status = index_build(&s.index, sources, source_count);
    for (size_t position = 0; !s.status && position <= target.size - WINDOW;) {
        position = scan(&s, position);
        /* Go on with the first window that reaches past the last copy. */
        if (position + WINDOW <= s.covered)
            position = s.covered - WINDOW + 1;
    }
    index_free(&s.index);
    return s.status;
}
