/* A plan's CUDA kernels with their fixed arguments, as a Python object. It links to no CUDA library. */
#pragma once

#include <Python.h>

extern PyType_Spec cuda_job_spec;
