#include "compare.h"

#include <string.h>

#include "delta.h"
#include "portable.h"

static size_t scalar_ahead(const char *a, const char *b, size_t limit)
{
    size_t same = 0;
    while (limit - same >= 8 && memcmp(a + same, b + same, 8) == 0)
        same += 8;
    while (same < limit && a[same] == b[same])
        same++;
    return same;
}

static size_t scalar_behind(const char *a, const char *b, size_t limit)
{
    size_t same = 0;
    while (limit - same >= 8 && memcmp(a - same - 8, b - same - 8, 8) == 0)
        same += 8;
    while (same < limit && *(a - same - 1) == *(b - same - 1))
        same++;
    return same;
}

/* Builds both directions from UNIT_differences(a, b), which compares WIDTH bytes and returns a mask
 * with BITS bits set for each byte that differs, the first byte lowest. */
#define VECTOR_PATH(UNIT, WIDTH, BITS, ATTRIBUTES)                                       \
    ATTRIBUTES static size_t UNIT##_ahead(const char *a, const char *b, size_t limit)    \
    {                                                                                    \
        size_t same = 0;                                                                 \
        for (; limit - same >= WIDTH; same += WIDTH) {                                   \
            uint64_t mask = UNIT##_differences(a + same, b + same);                      \
            if (mask)                                                                    \
                return same + lowest_bit(mask) / BITS;                                   \
        }                                                                                \
        return same + scalar_ahead(a + same, b + same, limit - same);                    \
    }                                                                                    \
    ATTRIBUTES static size_t UNIT##_behind(const char *a, const char *b, size_t limit)   \
    {                                                                                    \
        size_t same = 0;                                                                 \
        for (; limit - same >= WIDTH; same += WIDTH) {                                   \
            uint64_t mask = UNIT##_differences(a - same - WIDTH, b - same - WIDTH);      \
            if (mask)                                                                    \
                return same + WIDTH - 1 - highest_bit(mask) / BITS;                      \
        }                                                                                \
        return same + scalar_behind(a - same, b - same, limit - same);                   \
    }

#if defined(IS_X86_64)
#include <immintrin.h>
#if defined(_MSC_VER) && defined(__clang__) /* which then leaves these out */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#endif

static inline uint64_t sse2_differences(const char *a, const char *b)
{
    __m128i equal = _mm_cmpeq_epi8(_mm_loadu_si128((const __m128i *)a),
                                   _mm_loadu_si128((const __m128i *)b));
    return (uint16_t)~_mm_movemask_epi8(equal);
}

USES_AVX2 static inline uint64_t avx2_differences(const char *a, const char *b)
{
    __m256i equal = _mm256_cmpeq_epi8(_mm256_loadu_si256((const __m256i *)a),
                                      _mm256_loadu_si256((const __m256i *)b));
    return (uint32_t)~_mm256_movemask_epi8(equal);
}

VECTOR_PATH(sse2, 16, 1, )
VECTOR_PATH(avx2, 32, 1, USES_AVX2)

#elif defined(__ARM_NEON) && !defined(__ARM_BIG_ENDIAN)
#define HAS_NEON_PATH
#include <arm_neon.h>

/* NEON has no movemask. A narrowing shift leaves four bits of each byte's result instead. */
static inline uint64_t neon_differences(const char *a, const char *b)
{
    uint8x16_t equal = vceqq_u8(vld1q_u8((const uint8_t *)a), vld1q_u8((const uint8_t *)b));
    uint8x8_t nibbles = vshrn_n_u16(vreinterpretq_u16_u8(equal), 4);
    return ~vget_lane_u64(vreinterpret_u64_u8(nibbles), 0);
}

VECTOR_PATH(neon, 16, 4, )
#endif

static const comparer COMPARERS[] = {
#ifdef IS_X86_64
    {"AVX2", avx2_ahead, avx2_behind},
    {"SSE2", sse2_ahead, sse2_behind},
#endif
#ifdef HAS_NEON_PATH
    {"NEON", neon_ahead, neon_behind},
#endif
    {"scalar", scalar_ahead, scalar_behind},
};

static int first_usable(void)
{
#ifdef IS_X86_64
    return has_avx2() ? 0 : 1;
#else
    return 0;
#endif
}

int delta_path_count(void)
{
    return (int)(sizeof COMPARERS / sizeof *COMPARERS) - first_usable();
}

const comparer *comparer_for(int path)
{
    int count = delta_path_count();
    return &COMPARERS[first_usable() + (path >= 0 && path < count ? path : count - 1)];
}

const char *delta_path_name(int path)
{
    return comparer_for(path)->name;
}
