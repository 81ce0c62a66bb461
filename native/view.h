/* Reads an array's address and layout without running Python code. */
#pragma once

#include <Python.h>

#include <stdbool.h>
#include <stdint.h>

enum { MOST_RANK = 12 };

typedef struct {
    int64_t extent, stride;
} Dimension;

typedef struct {
    char *address;
    struct {
        int64_t rank;
        int64_t traits; /* whatever else the protocol tells: the array's type, its device, whether it is read-only */
        Dimension dims[MOST_RANK];
    } layout;
} View;

/* `source` is a `SignatureReader`'s, of primlet/core/arrays/kind.py. An array that `is_new` was just allocated, and
 * needs fewer checks. After false, an exception may be set. */
bool view_read(PyObject *source, PyObject *array, bool is_new, View *view);
