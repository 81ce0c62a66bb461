#include "launch.h"

#include <string.h>

#include "record.h"
#include "view.h"

enum { ALIGNMENTS, WINDOWS, INDEX_CHECK, ALLOCATIONS, PASSES, WRITERS, OUTPUT, GIVES_SCALAR };
enum { WINDOW_PLACE, WINDOW_OUTPUT_PLACE, WINDOW_LOWEST, WINDOW_HIGHEST, WINDOW_IS_IN_PLACE };
enum { INDEX_PLACE, INDEX_DIGITS, INDEX_SIZE, INDEX_IS_SIGNED, INDEX_STOP, INDEX_EXEMPT };
enum { ALLOCATION_FUNCTION, ALLOCATION_TYPE, ALLOCATION_SOURCE };
enum { PASS_LAUNCHER, PASS_OPERANDS, PASS_ARRAYS };
enum { STREAM_CURRENT, STREAM_SUBMIT }; /* a `StreamLauncher`, of primlet/engines/runtime.py */

static bool may_overlap(PyObject *windows, const Call *call) {
    for (Py_ssize_t index = PyTuple_Size(windows) - 1; index >= 0; index--) {
        PyObject *window = field(windows, index);
        int64_t distance = (intptr_t)call->addresses[integer_field(window, WINDOW_PLACE)] -
                           (intptr_t)call->addresses[integer_field(window, WINDOW_OUTPUT_PLACE)];
        if (distance == 0 && field(window, WINDOW_IS_IN_PLACE) == Py_True) continue;
        if (integer_field(window, WINDOW_LOWEST) < distance && distance < integer_field(window, WINDOW_HIGHEST))
            return true;
    }
    return false;
}

typedef struct {
    PyObject *digits;
    int64_t size, stop, exempt;
    bool is_signed;
} Indices;

static bool is_valid_index(const Indices *indices, const char *address) {
    uint64_t bits = 0; /* the low bytes come first, on every host that we build for */
    int spare_bits = 64 - 8 * indices->size;
    for (int byte = 0; byte < indices->size; byte++) bits |= (uint64_t)(uint8_t)address[byte] << 8 * byte;
    int64_t value = indices->is_signed ? (int64_t)(bits << spare_bits) >> spare_bits : (int64_t)bits;
    return value >= 0 ? value < indices->stop || value == indices->exempt
                      : indices->is_signed && value == indices->exempt;
}

static bool are_valid_indices(const Indices *indices, const char *address, Py_ssize_t depth) {
    PyObject *digit = field(indices->digits, depth);
    int64_t extent = integer_field(digit, 0), stride = integer_field(digit, 1);
    bool is_innermost = depth + 1 == PyTuple_Size(indices->digits);
    for (; extent > 0; extent--, address += stride * indices->size)
        if (!(is_innermost ? is_valid_index(indices, address) : are_valid_indices(indices, address, depth + 1)))
            return false;
    return true;
}

static bool passes_index_check(PyObject *check, const Call *call) {
    if (check == Py_None) return true;
    Indices indices = {field(check, INDEX_DIGITS), integer_field(check, INDEX_SIZE), integer_field(check, INDEX_STOP),
                       integer_field(check, INDEX_EXEMPT), field(check, INDEX_IS_SIGNED) == Py_True};
    return are_valid_indices(&indices, call->addresses[integer_field(check, INDEX_PLACE)], 0);
}

static bool allocate(PyObject *allocations, Call *call) {
    for (Py_ssize_t index = 0, count = PyTuple_Size(allocations); index < count; index++) {
        PyObject *allocation = field(allocations, index);
        PyObject *array = PyObject_CallNoArgs(field(allocation, ALLOCATION_FUNCTION));
        View view;
        if (array == NULL) return false;
        call->arrays[call->array_count++] = array;
        if ((PyObject *)Py_TYPE(array) != field(allocation, ALLOCATION_TYPE)) return false;
        if (!view_read(field(allocation, ALLOCATION_SOURCE), array, true, &view)) return false;
        call->addresses[call->array_count - 1] = view.address;
    }
    return true;
}

static bool is_aligned(PyObject *alignments, const Call *call) {
    for (Py_ssize_t place = PyTuple_Size(alignments) - 1; place >= 0; place--)
        if ((uintptr_t)call->addresses[place] & (integer_field(alignments, place) - 1)) return false;
    return true;
}

static PyObject *tuple_of(const Argument *arguments, const bool *is_integer, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t index = 0; tuple != NULL && index < count; index++) {
        PyObject *item = is_integer == NULL  ? PyLong_FromVoidPtr(arguments[index].address)
                         : is_integer[index] ? PyLong_FromLongLong(arguments[index].index)
                                             : PyFloat_FromDouble(arguments[index].number);
        if (item == NULL || PyTuple_SetItem(tuple, index, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *call_scalars(const Call *call) { return tuple_of(call->scalars, call->is_integer, call->scalar_count); }

/* `first` is the arrays or the stream. */
static bool launch_in_python(PyObject *launcher, PyObject *first, const Argument *given, Py_ssize_t count,
                             const Call *call) {
    PyObject *answer = PyObject_CallFunction(launcher, "ONN", first, tuple_of(given, NULL, count), call_scalars(call));
    Py_XDECREF(answer);
    return answer != NULL;
}

static PyObject *arrays_at(PyObject *places, const Call *call) {
    PyObject *arrays = PyTuple_New(PyTuple_Size(places));
    for (Py_ssize_t index = 0; arrays != NULL && index < PyTuple_Size(places); index++)
        PyTuple_SetItem(arrays, index, Py_NewRef(call->arrays[integer_field(places, index)]));
    return arrays;
}

static bool run_pass(PyObject *pass, const Call *call) {
    PyObject *launcher = field(pass, PASS_LAUNCHER), *operands = field(pass, PASS_OPERANDS);
    Py_ssize_t count = PyTuple_Size(operands);
    Argument given[count + call->scalar_count + 1];
    for (Py_ssize_t index = 0; index < count; index++) {
        PyObject *operand = field(operands, index);
        given[index].address = call->addresses[integer_field(operand, 0)] + integer_field(operand, 1);
    }
    memcpy(given + count, call->scalars, call->scalar_count * sizeof(Argument));
    bool is_record = PyTuple_Check(launcher);
    if (is_record && PyBytes_Check(field(launcher, JOB_GIVEN_TYPES))) return job_run(launcher, given);

    PyObject *first = is_record ? PyObject_CallNoArgs(field(launcher, STREAM_CURRENT))
                                : arrays_at(field(pass, PASS_ARRAYS), call);
    if (first == NULL) return false;
    PyObject *submit = is_record ? field(launcher, STREAM_SUBMIT) : launcher;
    bool has_run = PyTuple_Check(submit) ? cuda_job_run(submit, first, given) == 0
                                         : launch_in_python(submit, first, given, count, call);
    Py_DECREF(first);
    return has_run;
}

/* If a device refuses a pass, Python starts again and reports it. Only the last pass may overwrite an input. */
bool launch_run(PyObject *direct, Call *call) {
    PyObject *passes = field(direct, PASSES);
    bool is_going = !may_overlap(field(direct, WINDOWS), call) && passes_index_check(field(direct, INDEX_CHECK), call) &&
                    allocate(field(direct, ALLOCATIONS), call) && is_aligned(field(direct, ALIGNMENTS), call);
    for (Py_ssize_t index = 0, count = PyTuple_Size(passes); is_going && index < count; index++)
        is_going = run_pass(field(passes, index), call);
    return is_going;
}

PyObject *launch_finish(PyObject *direct, const Call *call) {
    PyObject *writers = field(direct, WRITERS), *output = call->arrays[integer_field(direct, OUTPUT)];
    for (Py_ssize_t index = PyTuple_Size(writers) - 1; index >= 0; index--) {
        PyObject *writer = field(writers, index), *written = call->arrays[integer_field(writer, 0)];
        PyObject *nothing = PyObject_CallFunctionObjArgs(field(writer, 1), written, NULL);
        if (nothing == NULL) return NULL;
        Py_DECREF(nothing);
    }
    if (field(direct, GIVES_SCALAR) != Py_True) return Py_NewRef(output);
    PyObject *no_index = PyTuple_New(0), *scalar = no_index ? PyObject_GetItem(output, no_index) : NULL;
    Py_XDECREF(no_index);
    return scalar;
}
