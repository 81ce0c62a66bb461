/* The call cache's hot path. primlet/primitives/call_cache.py fills the cache, and takes whatever this declines. */
#pragma once

#include <Python.h>

PyObject *cached_function(PyObject *module, PyObject *fields);
PyObject *key_of(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *layout_of(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
