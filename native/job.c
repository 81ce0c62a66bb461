#include "job.h"

#include <string.h>

#include "record.h"

enum { WORK = JOB_GIVEN_TYPES + 1, FIXED_ARGUMENTS };

bool job_run(PyObject *job, const Argument *given) {
    PyObject *fixed = field(job, FIXED_ARGUMENTS);
    size_t given_count = PyBytes_Size(field(job, JOB_GIVEN_TYPES)), fixed_bytes = PyBytes_Size(fixed);
    Argument arguments[given_count + fixed_bytes / sizeof(Argument)];
    memcpy(arguments, given, given_count * sizeof(Argument));
    memcpy(arguments + given_count, PyBytes_AsString(fixed), fixed_bytes);
    const Work *work = bytes_field(job, WORK);

    PyThreadState *state = PyEval_SaveThread();
    bool has_run = team_run(work, arguments);
    PyEval_RestoreThread(state);
    if (!has_run) PyErr_NoMemory();
    return has_run;
}

PyObject *run_job(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count != 4) return PyErr_Format(PyExc_TypeError, "run_job takes a job, a stream, addresses and scalars");
    PyObject *job = arguments[0], *stream = arguments[1], *addresses = arguments[2], *scalars = arguments[3];
    const char *types = bytes_field(job, JOB_GIVEN_TYPES);
    Py_ssize_t address_count = PySequence_Size(addresses);
    Argument given[strlen(types) + 1];
    for (Py_ssize_t index = 0; types[index] != '\0' && !PyErr_Occurred(); index++) {
        PyObject *item = index < address_count ? PySequence_GetItem(addresses, index)
                                               : PySequence_GetItem(scalars, index - address_count);
        if (item == NULL) break;
        if (types[index] == 'f' || types[index] == 'd')
            given[index].number = PyFloat_AsDouble(item);
        else
            given[index].index = PyLong_AsUnsignedLongLongMask(item);
        Py_DECREF(item);
    }
    if (PyErr_Occurred()) return NULL;
    if (stream == Py_None) return job_run(job, given) ? PyLong_FromLong(0) : NULL;
    int status = cuda_job_run(job, stream, given);
    return status < 0 ? NULL : PyLong_FromLong(status);
}
