#include "call_cache.h"

#include <math.h>

#include "key.h"
#include "launch.h"
#include "record.h"
#include "view.h"

enum { FORM, ENTRIES, IS_BYPASSED, MISS };
enum { ENTRY_ARRAYS, ENTRY_NUMBERS, ENTRY_DIRECT, ENTRY_RUN };
enum { NUMBER_PLACE, NUMBER_LOW, NUMBER_HIGH, NUMBER_LEAST, NUMBER_IS_INTEGER };

static bool read_numbers(PyObject *numbers, const KeyBuilder *key, Call *call) {
    call->scalar_count = PyTuple_Size(numbers);
    for (Py_ssize_t index = 0; index < call->scalar_count; index++) {
        PyObject *limits = field(numbers, index);
        const Value *value = &key->values[integer_field(limits, NUMBER_PLACE)];
        double number = value->is_integer ? (double)value->argument.index : value->argument.number;
        bool is_integer = call->is_integer[index] = field(limits, NUMBER_IS_INTEGER) == Py_True;
        bool is_within = float_field(limits, NUMBER_LOW) <= number && number <= float_field(limits, NUMBER_HIGH);
        if (!is_within || fabs(number) < float_field(limits, NUMBER_LEAST) || (is_integer && !value->is_integer))
            return false;
        call->scalars[index] = is_integer ? value->argument : (Argument){.number = number};
    }
    return true;
}

static PyObject *run_entry(PyObject *entry, const KeyBuilder *key, Call *call) {
    PyObject *places = field(entry, ENTRY_ARRAYS), *direct = field(entry, ENTRY_DIRECT);
    Py_ssize_t given_count = call->array_count = PyTuple_Size(places);
    for (Py_ssize_t place = 0; place < given_count; place++) {
        const Value *value = &key->values[integer_field(places, place)];
        call->arrays[place] = value->object;
        call->addresses[place] = value->argument.address;
    }
    bool has_run = direct != Py_None && launch_run(direct, call);
    bool is_declined = !has_run && !is_interrupted();
    PyObject *result = has_run ? launch_finish(direct, call) : NULL;
    while (call->array_count > given_count) Py_DECREF(call->arrays[--call->array_count]);
    if (!is_declined) return result;
    PyObject *arrays = tuple_of_objects(call->arrays, given_count);
    return PyObject_CallFunction(field(entry, ENTRY_RUN), "NN", arrays, call_scalars(call));
}

/* False if the cache has nothing for these arguments. Otherwise `result` is the output, or NULL with an exception. */
static bool run_if_cached(PyObject *self, PyObject *const *arguments, Py_ssize_t count, PyObject **result) {
    KeyBuilder key;
    Call call;
    PyObject *parts = key_build(&key, field(self, FORM), arguments, count);
    PyObject *entry = parts == NULL ? NULL : Py_XNewRef(PyDict_GetItemWithError(field(self, ENTRIES), parts));
    bool is_hit = entry != NULL && read_numbers(field(entry, ENTRY_NUMBERS), &key, &call);
    if (is_hit) *result = run_entry(entry, &key, &call);
    Py_XDECREF(entry);
    Py_XDECREF(parts);
    key_release(&key);
    return is_hit;
}

static PyObject *call(PyObject *self, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *is_bypassed = PyObject_CallNoArgs(field(self, IS_BYPASSED)), *result = NULL;
    if (is_bypassed == NULL) return NULL;
    Py_DECREF(is_bypassed);
    if (is_bypassed == Py_False && (run_if_cached(self, arguments, count, &result) || is_interrupted())) return result;
    PyObject *given = tuple_of_objects(arguments, count);
    if (given == NULL) return NULL;
    result = PyObject_CallObject(field(self, MISS), given);
    Py_DECREF(given);
    return result;
}

PyObject *cached_function(PyObject *Py_UNUSED(module), PyObject *fields) {
    static PyMethodDef definition = {"cached_function", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL};
    return PyCFunction_New(&definition, fields);
}

PyObject *key_of(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    if (count == 0) return PyErr_Format(PyExc_TypeError, "key_of takes a form first");
    KeyBuilder key;
    PyObject *parts = key_build(&key, arguments[0], arguments + 1, count - 1), *items[1 + MOST_VALUES] = {parts};
    for (size_t index = 0; index < key.value_count; index++) items[1 + index] = key.values[index].object;
    bool has_key = parts != NULL && PyObject_Hash(parts) != -1;
    PyObject *answer = has_key ? tuple_of_objects(items, 1 + key.value_count) : NULL;
    Py_XDECREF(parts);
    key_release(&key);
    return answer != NULL || is_interrupted() ? answer : Py_NewRef(Py_None);
}

PyObject *layout_of(PyObject *Py_UNUSED(module), PyObject *const *arguments, Py_ssize_t count) {
    View view;
    bool is_read = count == 2 && view_read(arguments[0], arguments[1], false, &view);
    if (!is_read) return is_interrupted() ? NULL : Py_NewRef(Py_None);
    const char *start = (char *)&view.layout, *end = (char *)&view.layout.dims[view.layout.rank];
    return PyBytes_FromStringAndSize(start, end - start);
}
