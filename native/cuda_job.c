#include "cuda_job.h"

#include <string.h>

/* CUlaunchConfig, from cuda.h. */
typedef struct {
    unsigned grid[3], block[3], shared_bytes;
    void *stream, *attributes;
    unsigned attribute_count;
} Configuration;

typedef struct {
    int (*current_context)(void **context);
    int (*push_context)(void *context);
    int (*pop_context)(void **context);
    int (*launch)(const Configuration *configuration, void *function, void **arguments, void **extra);
} Driver;

typedef struct {
    Configuration configuration;
    void *function;
} Launch;

/* The driver reads as many bytes as the parameter has, and every CUDA host puts the low ones first. */
typedef union {
    Argument wide;
    float f32;
} Slot;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *owner, *has_green_context_current;
    PyObject *slots, *given_places, *given_types; /* bytes */
    Driver driver;
    void *context;
    Launch launches[];
} CudaJob;

/* 1 if a launch can go out from the thread's current context, 0 if not, or -1 with an exception. */
static int is_in_context(const CudaJob *job) {
    void *context;
    if (job->driver.current_context(&context) != 0 || context == NULL) return 0;
    if (context == job->context) return 1;
    PyObject *answer = PyObject_CallNoArgs(job->has_green_context_current);
    int is_green = answer == NULL ? -1 : answer == Py_True;
    Py_XDECREF(answer);
    return is_green;
}

/* The thread keeps its own context, so that a framework's current device does not change. */
static int launch_all(const CudaJob *job, bool is_switched, void *stream, void **arguments) {
    void *context;
    int status = is_switched ? job->driver.push_context(job->context) : 0;
    if (status != 0) return status;
    for (Py_ssize_t index = 0; index < Py_SIZE((PyObject *)job) && status == 0; index++) {
        Launch launch = job->launches[index];
        launch.configuration.stream = stream;
        status = job->driver.launch(&launch.configuration, launch.function, arguments, NULL);
    }
    if (is_switched) job->driver.pop_context(&context);
    return status;
}

int cuda_job_run(PyObject *self, PyObject *stream_handle, const Argument *given) {
    const CudaJob *job = (CudaJob *)self;
    const uint16_t *places = (const uint16_t *)PyBytes_AsString(job->given_places);
    const char *types = PyBytes_AsString(job->given_types);
    size_t count = PyBytes_Size(job->slots) / sizeof(Slot);
    Slot slots[count];
    void *arguments[count], *stream = PyLong_AsVoidPtr(stream_handle);
    memcpy(slots, PyBytes_AsString(job->slots), sizeof slots);
    for (size_t index = 0; types[index] != '\0'; index++)
        slots[places[index]] = types[index] == 'f' ? (Slot){.f32 = given[index].number} : (Slot){given[index]};
    for (size_t place = 0; place < count; place++) arguments[place] = &slots[place];
    int is_inside = PyErr_Occurred() ? -1 : is_in_context(job);
    if (is_inside < 0) return -1;

    PyThreadState *state = PyEval_SaveThread(); /* a launch waits when the stream's queue is full */
    int status = launch_all(job, !is_inside, stream, arguments);
    PyEval_RestoreThread(state);
    return status;
}

static PyObject *cuda_job_submit(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    if (argument_count != 3) return PyErr_Format(PyExc_TypeError, "submit takes a stream, addresses and scalars");
    const char *types = PyBytes_AsString(((CudaJob *)self)->given_types);
    Py_ssize_t address_count = PySequence_Size(arguments[1]);
    Argument given[strlen(types) + 1];
    for (Py_ssize_t index = 0; types[index] != '\0' && !PyErr_Occurred(); index++) {
        PyObject *item = index < address_count ? PySequence_GetItem(arguments[1], index)
                                               : PySequence_GetItem(arguments[2], index - address_count);
        if (item == NULL) break;
        if (types[index] == 'f' || types[index] == 'd')
            given[index].number = PyFloat_AsDouble(item);
        else
            given[index].index = PyLong_AsUnsignedLongLongMask(item);
        Py_DECREF(item);
    }
    int status = PyErr_Occurred() ? -1 : cuda_job_run(self, arguments[0], given);
    return status < 0 ? NULL : PyLong_FromLong(status);
}

static int read_address(PyObject *integer, void *address) {
    void *value = PyLong_AsVoidPtr(integer);
    memcpy(address, &value, sizeof value);
    return !PyErr_Occurred();
}

static PyObject *cuda_job_new(PyTypeObject *type, PyObject *positional, PyObject *Py_UNUSED(keywords)) {
    PyObject *owner, *has_green_context_current, *launches, *slots, *given_places, *given_types;
    Driver driver;
    void *context;
    if (!PyArg_ParseTuple(positional, "O(O&O&O&O&)O&OO!SSS", &owner, read_address, &driver.current_context, read_address,
                          &driver.push_context, read_address, &driver.pop_context, read_address, &driver.launch,
                          read_address, &context, &has_green_context_current, &PyTuple_Type, &launches, &slots,
                          &given_places, &given_types))
        return NULL;
    CudaJob *job = (CudaJob *)PyType_GenericAlloc(type, PyTuple_Size(launches));
    if (job == NULL) return NULL;
    job->owner = Py_NewRef(owner);
    job->has_green_context_current = Py_NewRef(has_green_context_current);
    job->slots = Py_NewRef(slots);
    job->given_places = Py_NewRef(given_places);
    job->given_types = Py_NewRef(given_types);
    job->driver = driver;
    job->context = context;
    for (Py_ssize_t index = 0; index < PyTuple_Size(launches); index++) {
        const Configuration *configuration;
        if (!PyArg_ParseTuple(PyTuple_GetItem(launches, index), "O&O&", read_address, &configuration, read_address,
                              &job->launches[index].function)) {
            Py_DECREF((PyObject *)job);
            return NULL;
        }
        job->launches[index].configuration = *configuration;
    }
    return (PyObject *)job;
}

static void cuda_job_dealloc(PyObject *self) {
    CudaJob *job = (CudaJob *)self;
    PyTypeObject *type = Py_TYPE(self);
    Py_DECREF(job->owner);
    Py_DECREF(job->has_green_context_current);
    Py_DECREF(job->slots);
    Py_DECREF(job->given_places);
    Py_DECREF(job->given_types);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyMethodDef methods[] = {
    {"submit", (PyCFunction)(void (*)(void))cuda_job_submit, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot type_slots[] = {
    {Py_tp_new, cuda_job_new}, {Py_tp_methods, methods}, {Py_tp_dealloc, cuda_job_dealloc}, {0, NULL}};

PyType_Spec cuda_job_spec = {"primlet.engines._launcher.CudaJob", sizeof(CudaJob), sizeof(Launch), Py_TPFLAGS_DEFAULT,
                             type_slots};
