/* Turns a call's arguments into its key in the call cache, and collects the arrays and numbers among them. */
#pragma once

#include "job.h"

/* A chain of 32 post-ops reads up to 64 tensors, beside a primitive's own and those of its pre-ops and dropout. */
enum { MOST_VALUES = 128, MOST_KEY_BYTES = 4096, MOST_KEY_OBJECTS = 512, MOST_KEY_DEPTH = 8 };

/* An array or a run-time number. */
typedef struct {
    PyObject *object;
    Argument argument;
    bool is_integer;
} Value;

/* It owns its objects, since another thread may empty the list that they came from. */
typedef struct {
    PyObject *readers, *unwatched; /* the last `is_watched` that has said no */
    size_t depth, byte_count, object_count, value_count;
    char bytes[MOST_KEY_BYTES];
    PyObject *objects[MOST_KEY_OBJECTS];
    Value values[MOST_VALUES];
} KeyBuilder;

/* `form` is a `KeyForm` of primlet/primitives/call_cache.py. NULL means that the arguments have no key, and an
 * exception may then be set. Either way, `key_release` must follow. */
PyObject *key_build(KeyBuilder *key, PyObject *form, PyObject *const *arguments, Py_ssize_t count);

void key_release(KeyBuilder *key);

PyObject *tuple_of_objects(PyObject *const *objects, Py_ssize_t count);

/* Whoever takes a declined call finds any error again, so this clears it. But an interrupt must go on. */
bool is_interrupted(void);
