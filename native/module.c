/* The extension module primlet.engines._launcher. _launcher.pyi describes what it exports. */
#include "call_cache.h"
#include "cpu_features.h"
#include "job.h"

#include <unistd.h>

#ifdef _OPENMP
#define HAS_OPENMP Py_True
#else
#define HAS_OPENMP Py_False
#endif

static PyObject *features(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) { return cpu_features(); }

static PyObject *cache_bytes(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    long bytes = 0;
#ifdef _SC_LEVEL2_CACHE_SIZE
    bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
#endif
    return PyLong_FromLong(bytes > 0 ? bytes : 0);
}

static PyObject *thread_limit(PyObject *Py_UNUSED(module), PyObject *Py_UNUSED(nothing)) {
    return PyLong_FromLong(team_limit());
}

static PyObject *choose_threads(PyObject *Py_UNUSED(module), PyObject *count) {
    int threads;
    if (!PyArg_Parse(count, "i", &threads)) return NULL;
    team_choose(threads);
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"cpu_features", features, METH_NOARGS, NULL},
    {"cache_bytes", cache_bytes, METH_NOARGS, NULL},
    {"thread_limit", thread_limit, METH_NOARGS, NULL},
    {"choose_threads", choose_threads, METH_O, NULL},
    {"run_job", (PyCFunction)(void (*)(void))run_job, METH_FASTCALL, NULL},
    {"cached_function", cached_function, METH_VARARGS, NULL},
    {"key_of", (PyCFunction)(void (*)(void))key_of, METH_FASTCALL, NULL},
    {"layout_of", (PyCFunction)(void (*)(void))layout_of, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "_launcher", .m_size = -1, .m_methods = functions};

PyMODINIT_FUNC PyInit__launcher(void) {
    if (!team_initialise()) return PyErr_NoMemory();
    PyObject *module = PyModule_Create(&definition);
    if (module != NULL && PyModule_AddObjectRef(module, "HAS_OPENMP", HAS_OPENMP) < 0) Py_CLEAR(module);
    return module;
}
