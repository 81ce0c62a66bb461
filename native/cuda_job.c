/* It links to no CUDA library: a job brings the driver's functions. */
#include "job.h"

#include <string.h>

#include "record.h"

enum { GIVEN_PLACES = JOB_GIVEN_TYPES + 1, SLOTS, SCHEDULE, HAS_GREEN_CONTEXT_CURRENT };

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
    void *context;
    size_t launch_count;
    struct {
        const Configuration *configuration;
        void *function;
    } launches[];
} Schedule;

/* The driver reads as many bytes as the parameter has, and every CUDA host puts the low ones first. */
typedef union {
    Argument wide;
    float f32;
} Slot;

/* 1 if a launch can go out from the thread's current context, 0 if not, or -1 with an exception. */
static int is_in_context(PyObject *job, const Schedule *schedule) {
    void *context;
    if (schedule->current_context(&context) != 0 || context == NULL) return 0;
    if (context == schedule->context) return 1;
    PyObject *answer = PyObject_CallNoArgs(field(job, HAS_GREEN_CONTEXT_CURRENT));
    int is_green = answer == NULL ? -1 : answer == Py_True;
    Py_XDECREF(answer);
    return is_green;
}

/* The thread keeps its own context, so that a framework's current device does not change. */
static int launch_all(const Schedule *schedule, bool is_switched, void *stream, void **arguments) {
    void *context;
    int status = is_switched ? schedule->push_context(schedule->context) : 0;
    if (status != 0) return status;
    for (size_t index = 0; index < schedule->launch_count && status == 0; index++) {
        Configuration configuration = *schedule->launches[index].configuration;
        configuration.stream = stream;
        status = schedule->launch(&configuration, schedule->launches[index].function, arguments, NULL);
    }
    if (is_switched) schedule->pop_context(&context);
    return status;
}

int cuda_job_run(PyObject *job, PyObject *stream_handle, const Argument *given) {
    const Schedule *schedule = bytes_field(job, SCHEDULE);
    const uint16_t *places = bytes_field(job, GIVEN_PLACES);
    const char *types = bytes_field(job, JOB_GIVEN_TYPES);
    size_t count = PyBytes_Size(field(job, SLOTS)) / sizeof(Slot);
    Slot slots[count];
    void *arguments[count], *stream = PyLong_AsVoidPtr(stream_handle);
    memcpy(slots, bytes_field(job, SLOTS), sizeof slots);
    for (size_t index = 0; types[index] != '\0'; index++)
        slots[places[index]] = types[index] == 'f' ? (Slot){.f32 = given[index].number} : (Slot){given[index]};
    for (size_t place = 0; place < count; place++) arguments[place] = &slots[place];
    int is_inside = PyErr_Occurred() ? -1 : is_in_context(job, schedule);
    if (is_inside < 0) return -1;

    PyThreadState *state = PyEval_SaveThread(); /* a launch waits when the stream's queue is full */
    int status = launch_all(schedule, !is_inside, stream, arguments);
    PyEval_RestoreThread(state);
    return status;
}
