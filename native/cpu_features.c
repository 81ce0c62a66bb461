#include "cpu_features.h"

#if defined(__x86_64__)

#include <cpuid.h>
#include <stdbool.h>

enum { EAX, EBX, ECX, EDX };

/* The registers that the operating system must save for a feature to be usable, as bits of XCR0. */
enum { NONE = 0, YMM = 0x06, ZMM = 0xE6 };

typedef struct {
    const char *name;
    unsigned leaf, subleaf, word, bit, registers;
} Feature;

static const Feature features[] = {
    {"ssse3", 1, 0, ECX, 9, NONE},    {"sse4.1", 1, 0, ECX, 19, NONE},         {"sse4.2", 1, 0, ECX, 20, NONE},
    {"popcnt", 1, 0, ECX, 23, NONE},  {"movbe", 1, 0, ECX, 22, NONE},          {"bmi", 7, 0, EBX, 3, NONE},
    {"bmi2", 7, 0, EBX, 8, NONE},     {"lzcnt", 0x80000001, 0, ECX, 5, NONE},  {"fma", 1, 0, ECX, 12, YMM},
    {"f16c", 1, 0, ECX, 29, YMM},     {"avx2", 7, 0, EBX, 5, YMM},             {"avx512f", 7, 0, EBX, 16, ZMM},
    {"avx512dq", 7, 0, EBX, 17, ZMM}, {"avx512cd", 7, 0, EBX, 28, ZMM},        {"avx512bw", 7, 0, EBX, 30, ZMM},
    {"avx512vl", 7, 0, EBX, 31, ZMM}, {"avx512bf16", 7, 1, EAX, 5, ZMM},
};

static bool is_reported(Feature feature) {
    unsigned words[4];
    return __get_cpuid_count(feature.leaf, feature.subleaf, &words[EAX], &words[EBX], &words[ECX], &words[EDX]) &&
           (words[feature.word] >> feature.bit & 1);
}

static unsigned saved_registers(void) {
    unsigned low = 0, high;
    if (is_reported((Feature){"osxsave", 1, 0, ECX, 27, NONE}))
        __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return low;
}

PyObject *cpu_features(void) {
    PyObject *names = PyList_New(0);
    unsigned saved = saved_registers();
    for (size_t index = 0; names != NULL && index < sizeof features / sizeof *features; index++) {
        if (!is_reported(features[index]) || (features[index].registers & ~saved)) continue;
        PyObject *name = PyUnicode_FromString(features[index].name);
        if (name == NULL || PyList_Append(names, name) < 0) Py_CLEAR(names);
        Py_XDECREF(name);
    }
    return names;
}

#elif defined(__aarch64__)

PyObject *cpu_features(void) { return Py_BuildValue("[s]", "neon"); }

#else

PyObject *cpu_features(void) { return PyList_New(0); }

#endif
