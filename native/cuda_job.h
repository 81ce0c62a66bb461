/* A plan's CUDA kernels with their fixed arguments, as a Python object. It links to no CUDA library. */
#pragma once

#include <Python.h>

#include "team.h"

extern PyType_Spec cuda_job_spec;

/* `given` holds the addresses, then the scalars. Returns the CUresult, or -1 with an exception. */
int cuda_job_run(PyObject *job, PyObject *stream, const Argument *given);
