#include "search.h"

#include <stdlib.h>

#include "index.h"
#include "portable.h"

enum {
    /* The blocks tried in one bucket: room for a dozen nearly equal sources, twice over. */
    MAX_CANDIDATES = 32,
    /* Looking for a better copy of covered bytes is paid from a credit, counted in bytes compared.
     * It grows only with the bytes covered, which keeps the search linear. */
    CREDIT_PER_BYTE = 4,
    CANDIDATE_COST = 32,
    /* An append also changes the header of its list or string: within this many bytes of the front,
     * and in length by at most HEADER_GROWTH. */
    HEADER_REACH = 256,
    HEADER_GROWTH = 4,
    /* What the target shares with the first source at its two ends gets at most one block for this
     * many other bytes of the target, so that the index of an append grows only with the append. */
    BYTES_PER_THIN_BLOCK = 4,
    /* After PATIENCE bytes without a copy, the data is probably new. The scan then leaps a share of
     * the distance after each BLOCK positions, and may miss runs not much longer than the leap. */
    PATIENCE = 8192,
    LEAP_SHARE = 32,
    MAX_LEAP = 4096,
};

typedef struct {
    const comparer *compare;
    delta_span target;
    const delta_span *sources;
    size_t source_count;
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
        /* Near misses are paid for, or every run just short of a copy would try a full bucket. */
        if (position >= s->covered) {
            spend(s, CANDIDATE_COST);
            if (!s->credit)
                return;
        }
        block = s->index.next[block];
    }
}

/* Tries each position from `start` until a copy is taken or `stop` is reached, and returns the next
 * position to try. Another source's window for the same run lies within one block, so that much
 * more is tried after a copy. */
static size_t scan(search *s, size_t start, size_t stop)
{
    const source_index index = s->index;
    const char *target = s->target.data;
    size_t covered = s->covered, position;
    uint64_t lanes[8]; /* the hashes of the next eight positions */
    for (position = start; position < smaller(start + 8, stop); position++)
        lanes[position % 8] = hash_window(target + position);
    for (position = start; position < stop; position++) {
        uint64_t hash = lanes[position % 8];
        if (position + 8 < stop)
            lanes[position % 8] = hash_roll(hash, target + position + 8);
        if (LIKELY(!index_may_hold(&index, hash)))
            continue;
        try_position(s, position, hash);
        if (s->status)
            break;
        if (s->covered != covered)
            stop = position + smaller(stop - position, s->source_count > 1 ? BLOCK : 1);
    }
    return position;
}

/* Looks up the windows that start before `stop`. */
static void scan_all(search *s, size_t stop)
{
    for (size_t position = 0; !s->status;) {
        /* Go on with the first window that reaches past the last copy. */
        if (position + WINDOW <= s->covered)
            position = s->covered - WINDOW + 1;
        size_t missed = position - smaller(position, s->covered), stretch = PATIENCE;
        if (missed >= PATIENCE) {
            position += smaller(missed / LEAP_SHARE, MAX_LEAP);
            stretch = BLOCK;
        }
        if (position >= stop)
            return;
        position = scan(s, position, position + smaller(stop - position, stretch));
    }
}

/* Takes what the target shares with the first source at the front, past a changed header. */
static void match_head(search *s)
{
    size_t shorter = smaller(s->target.size, s->sources[0].size);
    if (shorter < DELTA_MIN_COPY)
        return;
    try_candidate(s, 0, 0, 0);
    if (shorter < HEADER_REACH + HEADER_GROWTH + DELTA_MIN_COPY)
        return;
    for (size_t position = 32; position <= HEADER_REACH; position += 32)
        for (size_t growth = 0; growth <= HEADER_GROWTH && position >= s->covered; growth++) {
            try_candidate(s, position, 0, position - growth);
            if (growth)
                try_candidate(s, position, 0, position + growth);
        }
}

/* What the target shares with the first source at the back: empty if too short for a copy. */
static copy match_tail(const search *s)
{
    delta_span target = s->target, source = s->sources[0];
    size_t room = smaller(target.size - s->covered, source.size), same = 0;
    if (room >= DELTA_MIN_COPY)
        same = s->compare->behind(target.data + target.size, source.data + source.size, room);
    if (same < DELTA_MIN_COPY)
        same = 0;
    return (copy){target.size - same, target.size, 0, source.size - same};
}

/* Indexes every source in full, but for the two ends of the first that are matched already. Those
 * get a few blocks where the bytes in between are enough to be a long repeat of them, else none. */
static size_t choose_regions(const search *s, copy tail, region *regions)
{
    size_t size = s->sources[0].size, head = 0, count = 0;
    if (s->copies->count) {
        copy last = s->copies->items[s->copies->count - 1];
        head = smaller(last.offset + last.end - last.start, tail.offset);
    }
    size_t matched = head + size - tail.offset, unmatched = tail.start - s->covered;
    size_t stride = (matched / (unmatched / BYTES_PER_THIN_BLOCK + 1) / BLOCK + 1) * BLOCK;
    if (stride == BLOCK) {
        regions[count++] = (region){0, 0, size, BLOCK, 0};
    } else {
        if (stride <= unmatched)
            regions[count++] = (region){0, 0, head, stride, 0};
        regions[count++] = (region){0, head, tail.offset - head, BLOCK, 0};
        if (stride <= unmatched)
            regions[count++] = (region){0, tail.offset, size - tail.offset, stride, 0};
    }
    for (size_t source = 1; source < s->source_count; source++)
        regions[count++] = (region){source, 0, s->sources[source].size, BLOCK, 0};
    return count;
}

static void match_middle(search *s, copy tail)
{
    region *regions = calloc(s->source_count + 2, sizeof *regions);
    if (!regions) {
        s->status = DELTA_NO_MEMORY;
        return;
    }
    s->status = index_build(&s->index, s->sources, regions, choose_regions(s, tail, regions));
    /* One block into the tail, to meet a source that holds the middle and the tail in one run. */
    scan_all(s, smaller(tail.start + BLOCK, s->target.size - WINDOW + 1));
    index_free(&s->index);
    free(regions);
}

delta_status find_copies(const comparer *compare, delta_span target, const delta_span *sources,
                         size_t source_count, copy_list *copies)
{
    *copies = (copy_list){0};
    if (target.size < DELTA_MIN_COPY || !source_count)
        return DELTA_OK;

    search s = {compare, target, sources, source_count, .copies = copies};
    s.credit = (uint64_t)CREDIT_PER_BYTE * target.size;
    match_head(&s);
    if (s.covered == target.size || s.status)
        return s.status;
    copy tail = match_tail(&s);
    match_middle(&s, tail);
    if (!s.status && tail.start < tail.end)
        offer(&s, tail);
    return s.status;
}
