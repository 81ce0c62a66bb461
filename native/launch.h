/* Runs a binding's passes, after the checks that depend on a call's addresses and labels. */
#pragma once

#include "key.h"

/* A new output and the workspace come after the caller's arrays, and are the only references that it owns. */
typedef struct {
    Py_ssize_t array_count, scalar_count;
    PyObject *arrays[MOST_VALUES + 2];
    char *addresses[MOST_VALUES + 2];
    Argument scalars[MOST_VALUES];
    bool is_integer[MOST_VALUES];
} Call;

/* `direct` is a `DirectLaunch` of primlet/primitives/direct_launch.py. False leaves the call to Python, which says
 * what is wrong with it, if anything. An exception may then be set. */
bool launch_run(PyObject *direct, Call *call);

/* After a run: tells the outputs' frameworks of the writes, and returns the main output. */
PyObject *launch_finish(PyObject *direct, const Call *call);

/* A tuple of the scalars. */
PyObject *call_scalars(const Call *call);
