#include "key.h"

#include "record.h"
#include "view.h"

enum { FORM_SERIAL, FORM_READERS, FORM_HOLDS_VALUES };
enum { READER_SOURCE, READER_SUMMARISE, READER_IS_WATCHED, READER_FALLBACK };

/* Each argument's bytes start with one of these, so that different arguments never spell the same key. */
typedef enum { NONE, YES, NO, SUBCLASS, INTEGER, FLOAT, OBJECT, NUMBER, ARRAY, RECORD, TUPLE, LIST, DICT, END } Tag;

static bool add_argument(KeyBuilder *key, PyObject *argument, bool holds_values);

bool is_interrupted(void) {
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return true;
    PyErr_Clear();
    return false;
}

PyObject *tuple_of_objects(PyObject *const *objects, Py_ssize_t count) {
    PyObject *tuple = PyTuple_New(count);
    for (Py_ssize_t index = 0; tuple != NULL && index < count; index++)
        PyTuple_SetItem(tuple, index, Py_NewRef(objects[index]));
    return tuple;
}

/* In as few bytes as it needs, seven bits each, since hashing the key is much of a call's time. */
static bool add_word(KeyBuilder *key, uint64_t word) {
    if (key->byte_count + 10 > MOST_KEY_BYTES) return false;
    for (; word >= 128; word >>= 7) key->bytes[key->byte_count++] = word | 128;
    key->bytes[key->byte_count++] = word;
    return true;
}

static bool add_object(KeyBuilder *key, PyObject *object) {
    if (key->object_count == MOST_KEY_OBJECTS) return false;
    key->objects[key->object_count++] = Py_NewRef(object);
    return true;
}

/* The readers keep their types alive, so the address will do. */
static bool add_read_type(KeyBuilder *key, Tag tag, PyObject *object) {
    return add_word(key, tag) && add_word(key, (uintptr_t)Py_TYPE(object));
}

static bool add_value(KeyBuilder *key, Tag tag, Value value) {
    if (key->value_count == MOST_VALUES) return false;
    key->values[key->value_count++] = value;
    Py_INCREF(value.object);
    return add_read_type(key, tag, value.object);
}

/* The bits tell -0.0 from 0.0, and make NaN equal itself. */
static bool add_float(KeyBuilder *key, PyObject *number) {
    Argument bits = {.number = PyFloat_AsDouble(number)};
    return !PyErr_Occurred() && add_word(key, FLOAT) && add_word(key, bits.index);
}

static bool add_option(KeyBuilder *key, PyObject *option) {
    PyTypeObject *type = Py_TYPE(option);
    if (type == &PyBool_Type) return add_word(key, option == Py_True ? YES : NO);
    if (type == &PyFloat_Type) return add_float(key, option);
    if (PyLong_Check(option)) {
        int overflow;
        int64_t integer = PyLong_AsLongLongAndOverflow(option, &overflow);
        if (type != &PyLong_Type && !(add_word(key, SUBCLASS) && add_object(key, (PyObject *)type))) return false;
        if (!overflow) return add_word(key, INTEGER) && add_word(key, integer);
    } else if (!PyUnicode_Check(option)) {
        if (PyType_GetSlot(type, Py_tp_iter)) return false; /* a tensor may hold something else the next time */
        if (PyType_GetSlot(type, Py_nb_float) && !add_float(key, option)) return false;
    }
    return add_word(key, OBJECT) && add_object(key, (PyObject *)type) && add_object(key, option);
}

static bool add_number(KeyBuilder *key, PyObject *number, bool is_integer) {
    Argument argument = is_integer ? (Argument){.index = PyLong_AsLongLong(number)}
                                   : (Argument){.number = PyFloat_AsDouble(number)};
    return !PyErr_Occurred() && add_value(key, NUMBER, (Value){number, argument, is_integer});
}

static bool is_unwatched(KeyBuilder *key, PyObject *is_watched) {
    if (is_watched == Py_None || is_watched == key->unwatched) return true;
    PyObject *answer = PyObject_CallNoArgs(is_watched);
    Py_XDECREF(answer);
    if (answer == Py_False) key->unwatched = is_watched;
    return answer == Py_False;
}

static bool add_array(KeyBuilder *key, PyObject *array, PyObject *reader) {
    PyObject *source = field(reader, READER_SOURCE), *summarise = field(reader, READER_SUMMARISE);
    View view;
    if (!is_unwatched(key, field(reader, READER_IS_WATCHED)) || !view_read(source, array, false, &view)) {
        PyObject *fallback = field(reader, READER_FALLBACK);
        return fallback != Py_None && !is_interrupted() && add_array(key, array, fallback);
    }
    if (!add_value(key, ARRAY, (Value){array, {.address = view.address}, false})) return false;
    bool is_added = add_word(key, view.layout.rank) && add_word(key, view.layout.traits);
    for (const Dimension *dim = view.layout.dims; dim < view.layout.dims + view.layout.rank; dim++)
        is_added = is_added && add_word(key, dim->extent) && add_word(key, dim->stride);
    if (!is_added || summarise == Py_None) return is_added;
    PyObject *summary = PyObject_CallFunctionObjArgs(summarise, array, NULL);
    is_added = summary != NULL && add_object(key, summary);
    Py_XDECREF(summary);
    return is_added;
}

/* Takes over a new reference, or NULL. */
static bool add_part(KeyBuilder *key, PyObject *part, bool holds_values) {
    bool is_added = ++key->depth < MOST_KEY_DEPTH && part != NULL && add_argument(key, part, holds_values);
    key->depth--;
    Py_XDECREF(part);
    return is_added;
}

static bool add_record(KeyBuilder *key, PyObject *record, PyObject *fields) {
    bool is_added = add_read_type(key, RECORD, record);
    PyObject *name, *holds_values;
    for (Py_ssize_t position = 0; is_added && PyDict_Next(fields, &position, &name, &holds_values);)
        is_added = add_part(key, PyObject_GetAttr(record, name), holds_values == Py_True);
    return is_added;
}

static bool add_items(KeyBuilder *key, PyObject *items, Tag tag, bool holds_values) {
    bool is_added = add_word(key, tag);
    for (Py_ssize_t index = 0, count = PySequence_Size(items); is_added && index < count; index++)
        is_added = add_part(key, PySequence_GetItem(items, index), holds_values);
    return is_added && add_word(key, END);
}

static bool add_entries(KeyBuilder *key, PyObject *entries, bool holds_values) {
    bool is_added = add_word(key, DICT);
    PyObject *name, *entry;
    for (Py_ssize_t position = 0; is_added && PyDict_Next(entries, &position, &name, &entry);)
        is_added = add_part(key, Py_NewRef(entry), holds_values) && add_part(key, Py_NewRef(name), false);
    return is_added && add_word(key, END);
}

static bool add_argument(KeyBuilder *key, PyObject *argument, bool holds_values) {
    PyTypeObject *type = Py_TYPE(argument);
    if (argument == Py_None) return add_word(key, NONE);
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

PyObject *key_build(KeyBuilder *key, PyObject *form, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *roles = field(form, FORM_HOLDS_VALUES);
    const char *holds_values = PyBytes_AsString(roles);
    key->readers = field(form, FORM_READERS);
    key->unwatched = Py_None;
    key->depth = key->byte_count = key->object_count = key->value_count = 0;
    bool is_built = count == PyBytes_Size(roles) && add_word(key, integer_field(form, FORM_SERIAL));
    for (Py_ssize_t index = 0; is_built && index < count; index++)
        is_built = add_argument(key, arguments[index], holds_values[index]);
    if (!is_built) return NULL;

    PyObject *bytes = PyBytes_FromStringAndSize(key->bytes, key->byte_count);
    is_built = bytes != NULL && add_object(key, bytes);
    Py_XDECREF(bytes);
    return is_built ? tuple_of_objects(key->objects, key->object_count) : NULL;
}

void key_release(KeyBuilder *key) {
    while (key->object_count > 0) Py_DECREF(key->objects[--key->object_count]);
    while (key->value_count > 0) Py_DECREF(key->values[--key->value_count].object);
}
