#include "key.h"

#include <string.h>

#include "record.h"
#include "view.h"

enum { FORM_SERIAL, FORM_READERS, FORM_HOLDS_VALUES };
enum { READER_SOURCE, READER_SUMMARISE, READER_IS_WATCHED };

/* Each argument's bytes start with one of these, so that different arguments never spell the same key. */
typedef enum { NONE, YES, NO, INTEGER, FLOAT, OBJECT, NUMBER, ARRAY, RECORD, TUPLE, LIST, DICT, END } Tag;

static bool add_argument(KeyBuilder *key, PyObject *argument, bool holds_values);

static bool add_bytes(KeyBuilder *key, const void *bytes, size_t count) {
    if (key->byte_count + count > MOST_KEY_BYTES) return false;
    memcpy(key->bytes + key->byte_count, bytes, count);
    key->byte_count += count;
    return true;
}

static bool add_tag(KeyBuilder *key, Tag tag) { return add_bytes(key, &(char){tag}, 1); }

static bool add_object(KeyBuilder *key, PyObject *object) {
    if (key->object_count == MOST_KEY_OBJECTS) return false;
    key->objects[key->object_count++] = Py_NewRef(object);
    return true;
}

static bool add_value(KeyBuilder *key, Tag tag, Value value) {
    if (key->value_count == MOST_VALUES) return false;
    key->values[key->value_count++] = value;
    Py_INCREF(value.object);
    return add_tag(key, tag) && add_object(key, (PyObject *)Py_TYPE(value.object));
}

/* The bits tell -0.0 from 0.0, and make NaN equal itself. */
static bool add_float(KeyBuilder *key, PyObject *number) {
    double bits = PyFloat_AsDouble(number);
    return !PyErr_Occurred() && add_tag(key, FLOAT) && add_bytes(key, &bits, sizeof bits);
}

static bool add_option(KeyBuilder *key, PyObject *option) {
    PyTypeObject *type = Py_TYPE(option);
    if (type == &PyBool_Type) return add_tag(key, option == Py_True ? YES : NO);
    if (type == &PyFloat_Type) return add_float(key, option);
    if (type == &PyLong_Type) {
        int overflow;
        int64_t integer = PyLong_AsLongLongAndOverflow(option, &overflow);
        if (!overflow) return add_tag(key, INTEGER) && add_bytes(key, &integer, sizeof integer);
    } else if (!PyUnicode_Check(option)) {
        if (PyType_GetSlot(type, Py_tp_iter)) return false; /* a tensor may hold something else the next time */
        if (PyType_GetSlot(type, Py_nb_float) && !add_float(key, option)) return false;
    }
    return add_tag(key, OBJECT) && add_object(key, (PyObject *)type) && add_object(key, option);
}

static bool add_number(KeyBuilder *key, PyObject *number, bool is_integer) {
    Argument argument = is_integer ? (Argument){.index = PyLong_AsLongLong(number)}
                                   : (Argument){.number = PyFloat_AsDouble(number)};
    return !PyErr_Occurred() && add_value(key, NUMBER, (Value){number, argument, is_integer});
}

static bool add_array(KeyBuilder *key, PyObject *array, PyObject *reader) {
    PyObject *summarise = field(reader, READER_SUMMARISE), *is_watched = field(reader, READER_IS_WATCHED);
    View view;
    if (!view_read(field(reader, READER_SOURCE), array, &view)) return false;
    if (is_watched != Py_None) key->is_watched = is_watched;
    if (!add_value(key, ARRAY, (Value){array, {.address = view.address}, false})) return false;
    if (!add_bytes(key, &view.layout, view_layout_bytes(&view))) return false;
    if (summarise == Py_None) return true;
    PyObject *summary = PyObject_CallFunctionObjArgs(summarise, array, NULL);
    bool is_added = summary != NULL && add_object(key, summary);
    Py_XDECREF(summary);
    return is_added;
}

/* Takes over a new reference, or NULL. */
static bool add_part(KeyBuilder *key, PyObject *part, bool holds_values) {
    bool is_added = part != NULL && Py_EnterRecursiveCall("") == 0;
    if (is_added) {
        is_added = add_argument(key, part, holds_values);
        Py_LeaveRecursiveCall();
    }
    Py_XDECREF(part);
    return is_added;
}

static bool add_record(KeyBuilder *key, PyObject *record, PyObject *fields) {
    bool is_added = add_tag(key, RECORD) && add_object(key, (PyObject *)Py_TYPE(record));
    PyObject *name, *holds_values;
    for (Py_ssize_t position = 0; is_added && PyDict_Next(fields, &position, &name, &holds_values);)
        is_added = add_part(key, PyObject_GetAttr(record, name), holds_values == Py_True);
    return is_added;
}

static bool add_items(KeyBuilder *key, PyObject *items, Tag tag, bool holds_values) {
    bool is_added = add_tag(key, tag);
    for (Py_ssize_t index = 0; is_added && index < PySequence_Size(items); index++)
        is_added = add_part(key, PySequence_GetItem(items, index), holds_values);
    return is_added && add_tag(key, END);
}

static bool add_entries(KeyBuilder *key, PyObject *entries, bool holds_values) {
    bool is_added = add_tag(key, DICT);
    PyObject *name, *entry;
    for (Py_ssize_t position = 0; is_added && PyDict_Next(entries, &position, &name, &entry);)
        is_added = add_part(key, Py_NewRef(entry), holds_values) && add_part(key, Py_NewRef(name), false);
    return is_added && add_tag(key, END);
}

static bool add_argument(KeyBuilder *key, PyObject *argument, bool holds_values) {
    PyTypeObject *type = Py_TYPE(argument);
    if (argument == Py_None) return add_tag(key, NONE);
    if (type == &PyList_Type) return add_items(key, argument, LIST, holds_values);
    if (type == &PyDict_Type) return add_entries(key, argument, holds_values);
    if (PyTuple_Check(argument)) return add_items(key, argument, TUPLE, holds_values);
    if (!holds_values) return add_option(key, argument);

    PyObject *reader = PyDict_GetItemWithError(key->readers, (PyObject *)type);
    if (reader == NULL) return false;
    if (PyDict_CheckExact(reader)) return add_record(key, argument, reader);
    return PyType_Check(reader) ? add_number(key, argument, reader == (PyObject *)&PyLong_Type)
                                : add_array(key, argument, reader);
}

static bool is_unwatched(const KeyBuilder *key) {
    if (key->is_watched == NULL) return true;
    PyObject *answer = PyObject_CallNoArgs(key->is_watched);
    Py_XDECREF(answer);
    return answer == Py_False;
}

PyObject *key_build(KeyBuilder *key, PyObject *form, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *roles = field(form, FORM_HOLDS_VALUES);
    const char *holds_values = PyBytes_AsString(roles);
    int64_t serial = integer_field(form, FORM_SERIAL);
    key->readers = field(form, FORM_READERS);
    key->is_watched = NULL;
    key->byte_count = key->object_count = key->value_count = 0;
    bool is_built = count == PyBytes_Size(roles) && add_bytes(key, &serial, sizeof serial);
    for (Py_ssize_t index = 0; is_built && index < count; index++)
        is_built = add_argument(key, arguments[index], holds_values[index]);
    if (!is_built || !is_unwatched(key)) return NULL;

    PyObject *bytes = PyBytes_FromStringAndSize(key->bytes, key->byte_count);
    PyObject *parts = bytes == NULL ? NULL : PyTuple_New(1 + key->object_count);
    if (parts != NULL) {
        PyTuple_SetItem(parts, 0, Py_NewRef(bytes));
        for (size_t index = 0; index < key->object_count; index++) PyTuple_SetItem(parts, 1 + index, key->objects[index]);
        key->object_count = 0;
    }
    Py_XDECREF(bytes);
    return parts;
}

void key_release(KeyBuilder *key) {
    while (key->object_count > 0) Py_DECREF(key->objects[--key->object_count]);
    while (key->value_count > 0) Py_DECREF(key->values[--key->value_count].object);
}
