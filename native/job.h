/* Runs compiled kernels with their fixed arguments. `given` holds a call's addresses, and then its scalars. */
#pragma once

#include <Python.h>

#include "team.h"

/* A job's first field has the `struct` module's letter for each argument that comes with a call. */
enum { JOB_GIVEN_TYPES };

/* For a `Job` of primlet/engines/cpu/executables.py. It releases the GIL. False means that an exception is set. */
bool job_run(PyObject *job, const Argument *given);

/* For a `CudaJob` of primlet/engines/cuda/launcher.py. Returns the CUresult, or -1 with an exception. */
int cuda_job_run(PyObject *job, PyObject *stream, const Argument *given);

/* `_launcher.run_job`, which takes the arguments from Python's sequences. */
PyObject *run_job(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
