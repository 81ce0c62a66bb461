/* A compiled kernel with its fixed arguments, as a Python object. */
#pragma once

#include <Python.h>

#include "team.h"

/* A chain of 32 post-ops reads up to 64 tensors, beside a primitive's own and those of its pre-ops and dropout. */
enum { MOST_OPERANDS = 80, MOST_SCALARS = 96 };

typedef struct {
    PyObject_HEAD
    PyObject *code_owner;
    PyObject *fixed_arguments; /* bytes */
    Py_ssize_t operand_count, scalar_count;
    Work work;
} Job;

extern PyType_Spec job_spec;

bool job_check(PyObject *object);

/* Runs without the GIL. `given` holds the operands' addresses, then the scalars. False means an exception is set. */
bool job_run(const Job *job, const Argument *given);
