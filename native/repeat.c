#include "repeat.h"

#include <string.h>

#include "job.h"
#include "view.h"

typedef struct {
    PyObject *source, *summarise; /* borrowed from the description */
    PyObject *type, *summary;
    View view;
    long long alignment, overlap_above, overlap_below;
    int may_be_output;
} Operand;

typedef struct {
    PyObject_VAR_HEAD
    PyObject *launcher, *descriptions, *allocate, *note_write, *is_watched;
    Operand operands[];
} Repeat;

static bool is_aligned(const Operand *operand, const View *view) {
    return ((uintptr_t)view->address & (operand->alignment - 1)) == 0;
}

static bool matches(const Operand *operand, PyObject *array, View *view) {
    if ((PyObject *)Py_TYPE(array) != operand->type) return false;
    if (!view_read(operand->source, array, view) || !view_same_layout(view, &operand->view)) return false;
    if (!is_aligned(operand, view)) return false;
    if (operand->summarise == Py_None) return true;
    PyObject *summary = PyObject_CallFunctionObjArgs(operand->summarise, array, NULL);
    bool is_same = summary != NULL && PyObject_RichCompareBool(summary, operand->summary, Py_EQ) == 1;
    Py_XDECREF(summary);
    return is_same;
}

static bool may_overlap(const Repeat *repeat, const Argument *given) {
    Py_ssize_t last = Py_SIZE((PyObject *)repeat) - 1;
    for (Py_ssize_t place = 0; place < last; place++) {
        const Operand *operand = &repeat->operands[place];
        long long distance = given[place].index - given[last].index;
        bool is_in_place = distance == 0 && operand->may_be_output;
        if (operand->overlap_above < distance && distance < operand->overlap_below && !is_in_place) return true;
    }
    return false;
}

/* Python then makes the call itself, and says what is wrong with it, if anything. An interrupt goes on. */
static PyObject *decline(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
    Py_RETURN_NONE;
}

/* A GPU engine's launcher is Python code. If the device refuses, Python asks it again, and reports the error. */
static PyObject *launch_in_python(const Repeat *repeat, PyObject **arrays, const Argument *given, PyObject *scalars) {
    Py_ssize_t count = Py_SIZE((PyObject *)repeat), place = 0;
    PyObject *array_tuple = PyTuple_New(count), *addresses = PyTuple_New(count), *answer = NULL;
    for (; array_tuple != NULL && addresses != NULL && place < count; place++) {
        PyObject *address = PyLong_FromVoidPtr(given[place].address);
        if (address == NULL) break;
        PyTuple_SetItem(addresses, place, address);
        PyTuple_SetItem(array_tuple, place, Py_NewRef(arrays[place]));
    }
    if (place == count) answer = PyObject_CallFunctionObjArgs(repeat->launcher, array_tuple, addresses, scalars, NULL);
    Py_XDECREF(array_tuple);
    Py_XDECREF(addresses);
    if (answer == NULL) return decline();
    Py_DECREF(answer);
    return Py_NewRef(arrays[count - 1]);
}

/* The output, None if it declines, or NULL with an exception. */
static PyObject *launch(const Repeat *repeat, PyObject **arrays, Argument *given, PyObject *scalars) {
    if (!job_check(repeat->launcher)) return launch_in_python(repeat, arrays, given, scalars);
    const Job *job = (Job *)repeat->launcher;
    bool has_run = job_read_scalars(job, scalars, given) && job_run(job, given);
    return has_run ? Py_NewRef(arrays[job->operand_count - 1]) : NULL;
}

static PyObject *run_into_new_output(const Repeat *repeat, PyObject **arrays, Argument *given, PyObject *scalars) {
    Py_ssize_t last = Py_SIZE((PyObject *)repeat) - 1;
    const Operand *operand = &repeat->operands[last];
    View view;
    PyObject *output = arrays[last] = PyObject_CallNoArgs(repeat->allocate);
    if (output == NULL) return decline();
    bool is_usable = (PyObject *)Py_TYPE(output) == operand->type && view_read_new(operand->source, output, &view) &&
                     is_aligned(operand, &view);
    given[last].address = is_usable ? view.address : NULL;
    PyObject *result = is_usable ? launch(repeat, arrays, given, scalars) : decline();
    Py_DECREF(output);
    return result;
}

static PyObject *run_into_given_output(const Repeat *repeat, PyObject **arrays, Argument *given, PyObject *scalars) {
    if (may_overlap(repeat, given)) return decline();
    PyObject *result = launch(repeat, arrays, given, scalars);
    if (result != NULL && result != Py_None && repeat->note_write != Py_None) {
        PyObject *nothing = PyObject_CallFunctionObjArgs(repeat->note_write, result, NULL);
        if (nothing == NULL) Py_CLEAR(result);
        Py_XDECREF(nothing);
    }
    return result;
}

static bool is_unwatched(const Repeat *repeat) {
    if (repeat->is_watched == Py_None) return true;
    PyObject *answer = PyObject_CallNoArgs(repeat->is_watched);
    bool is_false = answer == Py_False;
    Py_XDECREF(answer);
    return is_false;
}

static PyObject *repeat_run(PyObject *self, PyObject *const *arguments, Py_ssize_t argument_count) {
    const Repeat *repeat = (Repeat *)self;
    bool allocates = repeat->allocate != Py_None;
    Py_ssize_t count = Py_SIZE(self) - allocates;
    if (argument_count != 1 + count) return decline();

    PyObject *scalars = arguments[0], *arrays[MOST_OPERANDS];
    Argument given[MOST_OPERANDS + MOST_SCALARS];
    for (Py_ssize_t place = 0; place < count; place++) {
        View view;
        arrays[place] = arguments[1 + place];
        if (!matches(&repeat->operands[place], arrays[place], &view)) return decline();
        given[place].address = view.address;
    }
    if (!is_unwatched(repeat)) return decline();
    return (allocates ? run_into_new_output : run_into_given_output)(repeat, arrays, given, scalars);
}

static bool describe(Operand *operand, PyObject *description, PyObject *example) {
    if (!PyArg_ParseTuple(description, "OOLLLp", &operand->source, &operand->summarise, &operand->alignment,
                          &operand->overlap_above, &operand->overlap_below, &operand->may_be_output))
        return false;
    if (!view_read(operand->source, example, &operand->view)) {
        PyErr_SetString(PyExc_BufferError, "the array does not show its layout");
        return false;
    }
    operand->type = Py_NewRef((PyObject *)Py_TYPE(example));
    if (operand->summarise == Py_None) return true;
    operand->summary = PyObject_CallFunctionObjArgs(operand->summarise, example, NULL);
    return operand->summary != NULL;
}

static PyObject *repeat_new(PyTypeObject *type, PyObject *positional, PyObject *Py_UNUSED(keywords)) {
    PyObject *launcher, *descriptions, *examples, *allocate, *note_write, *is_watched;
    if (!PyArg_ParseTuple(positional, "OO!O!OOO", &launcher, &PyTuple_Type, &descriptions, &PyTuple_Type, &examples,
                          &allocate, &note_write, &is_watched))
        return NULL;
    Py_ssize_t count = PyTuple_Size(examples);
    if (count > MOST_OPERANDS) return PyErr_Format(PyExc_ValueError, "a call has at most %d operands", MOST_OPERANDS);
    Repeat *repeat = (Repeat *)PyType_GenericAlloc(type, count);
    if (repeat == NULL) return NULL;
    repeat->launcher = Py_NewRef(launcher);
    repeat->descriptions = Py_NewRef(descriptions);
    repeat->allocate = Py_NewRef(allocate);
    repeat->note_write = Py_NewRef(note_write);
    repeat->is_watched = Py_NewRef(is_watched);
    for (Py_ssize_t place = 0; place < count; place++) {
        PyObject *description = PyTuple_GetItem(descriptions, place), *example = PyTuple_GetItem(examples, place);
        if (description == NULL || example == NULL || !describe(&repeat->operands[place], description, example)) {
            Py_DECREF((PyObject *)repeat);
            return NULL;
        }
    }
    return (PyObject *)repeat;
}

static void repeat_dealloc(PyObject *self) {
    Repeat *repeat = (Repeat *)self;
    PyTypeObject *type = Py_TYPE(self);
    for (Py_ssize_t place = 0; place < Py_SIZE(self); place++) {
        Py_XDECREF(repeat->operands[place].type);
        Py_XDECREF(repeat->operands[place].summary);
    }
    Py_DECREF(repeat->launcher);
    Py_DECREF(repeat->descriptions);
    Py_DECREF(repeat->allocate);
    Py_DECREF(repeat->note_write);
    Py_DECREF(repeat->is_watched);
    PyObject_Free(self);
    Py_DECREF(type);
}

static PyObject *layout_of(PyObject *Py_UNUSED(nothing), PyObject *const *arguments, Py_ssize_t count) {
    View view;
    if (count != 2 || !view_read(arguments[0], arguments[1], &view)) return decline();
    int64_t layout[1 + 2 * MOST_RANK] = {view.traits};
    memcpy(layout + 1, view.shape, view.rank * sizeof *layout);
    memcpy(layout + 1 + view.rank, view.strides, view.rank * sizeof *layout);
    return PyBytes_FromStringAndSize((char *)layout, (1 + 2 * view.rank) * sizeof *layout);
}

static PyMethodDef methods[] = {
    {"layout_of", (PyCFunction)(void (*)(void))layout_of, METH_FASTCALL | METH_STATIC, NULL},
    {"run", (PyCFunction)(void (*)(void))repeat_run, METH_FASTCALL, NULL},
    {NULL, NULL, 0, NULL},
};

static PyType_Slot slots[] = {
    {Py_tp_new, repeat_new}, {Py_tp_methods, methods}, {Py_tp_dealloc, repeat_dealloc}, {0, NULL}};

PyType_Spec repeat_spec = {"primlet.engines._launcher.Repeat", sizeof(Repeat), sizeof(Operand), Py_TPFLAGS_DEFAULT, slots};
