/* What GCC and Clang spell one way, and Microsoft's compiler another. */
#ifndef PORTABLE_H
#define PORTABLE_H

#include <stdbool.h>
#include <stdint.h>

#if defined(__x86_64__) || (defined(_M_X64) && !defined(_M_ARM64EC))
#define IS_X86_64
#endif

/* Clang has these also where it poses as Microsoft's compiler. */
#if defined(__GNUC__) || defined(__clang__)
#define ALWAYS_INLINE inline __attribute__((always_inline))
#define LIKELY(condition) __builtin_expect(condition, 1)
#define USES_AVX2 __attribute__((target("avx2")))
#else
#define ALWAYS_INLINE __forceinline
#define LIKELY(condition) (condition)
#define USES_AVX2
#endif

/* The positions of the lowest and the highest bit that is set. `mask` is not 0. */
#ifndef _MSC_VER
static inline unsigned lowest_bit(uint64_t mask)
{
    return (unsigned)__builtin_ctzll(mask);
}

static inline unsigned highest_bit(uint64_t mask)
{
    return (unsigned)(63 - __builtin_clzll(mask));
}
#elif defined(_WIN64) /* 32-bit Windows has no vector path, and so no use for them. */
#include <intrin.h>

static inline unsigned lowest_bit(uint64_t mask)
{
    unsigned long position;
    _BitScanForward64(&position, mask);
    return position;
}

static inline unsigned highest_bit(uint64_t mask)
{
    unsigned long position;
    _BitScanReverse64(&position, mask);
    return position;
}
#endif

#if defined(IS_X86_64) && !defined(_MSC_VER)
static inline bool has_avx2(void)
{
    return __builtin_cpu_supports("avx2");
}
#elif defined(IS_X86_64)
static inline bool detect_avx2(void)
{
    enum { OSXSAVE_AND_AVX = 3 << 27, XMM_AND_YMM_SAVED = 6, AVX2 = 1 << 5 };
    int highest[4], basic[4], extended[4];
    __cpuid(highest, 0);
    __cpuid(basic, 1);
    __cpuidex(extended, 7, 0);
    return highest[0] >= 7 && (basic[2] & OSXSAVE_AND_AVX) == OSXSAVE_AND_AVX &&
           (_xgetbv(0) & XMM_AND_YMM_SAVED) == XMM_AND_YMM_SAVED && (extended[1] & AVX2);
}

static inline bool has_avx2(void)
{
    /* CPUID is slow. Threads that race here store the same answer. */
    static volatile int answer = -1;
    if (answer < 0)
        answer = detect_avx2();
    return answer;
}
#endif

#endif
