/* Kernels run in a floating-point mode of their own, so results do not depend on a thread's settings:
 * round to nearest, no traps, and denormals as the kernel asks. The thread then gets its mode and flags back. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

typedef uint64_t FloatMode;

#if defined(__x86_64__)

#include <xmmintrin.h>

static inline FloatMode float_mode_enter(bool flushes_denormals) {
    enum { FLAGS = 0x003F, NO_TRAPS = 0x1F80, FLUSH_RESULTS_AND_INPUTS = 0x8040 };
    unsigned before = _mm_getcsr();
    _mm_setcsr((before & FLAGS) | NO_TRAPS | (flushes_denormals ? FLUSH_RESULTS_AND_INPUTS : 0));
    return before;
}

static inline void float_mode_restore(FloatMode mode) { _mm_setcsr(mode); }

#elif defined(__aarch64__)

static inline FloatMode float_mode_enter(bool flushes_denormals) {
    uint64_t control, status, flush_to_zero = 1 << 24;
    __asm__ volatile("mrs %0, fpcr\n\tmrs %1, fpsr" : "=r"(control), "=r"(status));
    __asm__ volatile("msr fpcr, %0" : : "r"(flushes_denormals ? flush_to_zero : 0));
    return control << 32 | (uint32_t)status;
}

static inline void float_mode_restore(FloatMode mode) {
    __asm__ volatile("msr fpcr, %0\n\tmsr fpsr, %1" : : "r"(mode >> 32), "r"(mode & UINT32_MAX));
}

#else /* No kernel is compiled for other processors. */

static inline FloatMode float_mode_enter(bool flushes_denormals) { return flushes_denormals; }

static inline void float_mode_restore(FloatMode mode) { (void)mode; }

#endif
