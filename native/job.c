#include "job.h"

#include <string.h>

bool job_run(const Job *job, const Argument *given) {
    size_t given_count = job->operand_count + job->scalar_count, fixed_bytes = PyBytes_Size(job->fixed_arguments);
    Argument arguments[given_count + fixed_bytes / sizeof(Argument)];
    memcpy(arguments, given, given_count * sizeof(Argument));
    memcpy(arguments + given_count, PyBytes_AsString(job->fixed_arguments), fixed_bytes);

    PyThreadState *state = PyEval_SaveThread();
    bool has_run = team_run(&job->work, arguments);
    PyEval_RestoreThread(state);
    if (!has_run) PyErr_NoMemory();
    return has_run;
}

static bool read_arguments(PyObject *sequence, Py_ssize_t count, bool are_addresses, Argument *arguments) {
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *item = PySequence_GetItem(sequence, index);
        if (item == NULL) return false;
        if (are_addresses)
            arguments[index].address = PyLong_AsVoidPtr(item);
        else if (PyLong_CheckExact(item))
            arguments[index].index = PyLong_AsLongLong(item);
        else
            arguments[index].number = PyFloat_AsDouble(item);
        Py_DECREF(item);
        if (PyErr_Occurred()) return false;
    }
    return true;
}

static PyObject *job_call(PyObject *self, PyObject *positional, PyObject *Py_UNUSED(keywords)) {
    const Job *job = (Job *)self;
    PyObject *arrays, *addresses, *scalars;
    Argument given[MOST_OPERANDS + MOST_SCALARS];
    bool has_run = PyArg_UnpackTuple(positional, "Job", 3, 3, &arrays, &addresses, &scalars) &&
                   read_arguments(addresses, job->operand_count, true, given) &&
                   read_arguments(scalars, job->scalar_count, false, given + job->operand_count) && job_run(job, given);
    return has_run ? Py_NewRef(Py_None) : NULL;
}

bool job_check(PyObject *object) { return PyType_GetSlot(Py_TYPE(object), Py_tp_call) == (void *)job_call; }

static PyObject *job_new(PyTypeObject *type, PyObject *positional, PyObject *Py_UNUSED(keywords)) {
    PyObject *code_owner, *fixed_arguments;
    unsigned long long address;
    Py_ssize_t operand_count, scalar_count, units, most_threads, most_members, scratch_bytes;
    int flushes_denormals;
    if (!PyArg_ParseTuple(positional, "OKSnnnnnnp", &code_owner, &address, &fixed_arguments, &operand_count,
                          &scalar_count, &units, &most_threads, &most_members, &scratch_bytes, &flushes_denormals))
        return NULL;
    if (operand_count > MOST_OPERANDS || scalar_count > MOST_SCALARS)
        return PyErr_Format(PyExc_ValueError, "a job has at most %d operands and %d scalars", MOST_OPERANDS,
                            MOST_SCALARS);
    Job *job = (Job *)PyType_GenericAlloc(type, 0);
    if (job == NULL) return NULL;
    job->code_owner = Py_NewRef(code_owner);
    job->fixed_arguments = Py_NewRef(fixed_arguments);
    job->operand_count = operand_count;
    job->scalar_count = scalar_count;
    job->work = (Work){(Kernel)(uintptr_t)address, units, most_threads, most_members, scratch_bytes, flushes_denormals};
    return (PyObject *)job;
}

static void job_dealloc(PyObject *self) {
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(((Job *)self)->code_owner);
    Py_DECREF(((Job *)self)->fixed_arguments);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyType_Slot slots[] = {{Py_tp_new, job_new}, {Py_tp_call, job_call}, {Py_tp_dealloc, job_dealloc}, {0, NULL}};

PyType_Spec job_spec = {"primlet.engines._launcher.Job", sizeof(Job), 0, Py_TPFLAGS_DEFAULT, slots};
