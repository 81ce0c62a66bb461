/* Reads the named tuples in which Python hands over what it has worked out. They are trusted to be well formed. */
#pragma once

#include <Python.h>

#include <stdint.h>

/* A borrowed reference. */
static inline PyObject *field(PyObject *record, Py_ssize_t index) { return PyTuple_GetItem(record, index); }

static inline int64_t integer_field(PyObject *record, Py_ssize_t index) {
    return PyLong_AsLongLong(field(record, index));
}

static inline double float_field(PyObject *record, Py_ssize_t index) { return PyFloat_AsDouble(field(record, index)); }

static inline const void *bytes_field(PyObject *record, Py_ssize_t index) {
    return PyBytes_AsString(field(record, index));
}
