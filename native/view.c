#include "view.h"

#include <string.h>

/* From dlpack.h, version 1. */
typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    uint32_t dtype;
    int64_t *shape, *strides;
    uint64_t byte_offset;
} DLTensor;

typedef struct {
    uint32_t major, minor;
    void *previous_api, *allocator, *managed_from_object, *managed_to_object;
    int (*tensor_from_object)(void *object, DLTensor *tensor);
} DLPackExchangeAPI;

static bool read_buffer(PyObject *array, View *view) {
    Py_buffer buffer;
    /* Asking for no format lets NumPy export the types that have none, such as bfloat16. */
    if (PyObject_GetBuffer(array, &buffer, PyBUF_STRIDES) < 0) return false;
    view->address = buffer.buf;
    view->rank = buffer.ndim;
    view->traits = buffer.readonly;
    for (int dim = 0; dim < buffer.ndim && dim < MOST_RANK; dim++) {
        view->shape[dim] = buffer.shape[dim];
        view->strides[dim] = buffer.strides[dim];
    }
    PyBuffer_Release(&buffer);
    return true;
}

static bool read_dlpack(PyObject *capsule, PyObject *array, View *view) {
    const DLPackExchangeAPI *api = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    DLTensor tensor;
    if (api == NULL || api->major != 1 || api->tensor_from_object == NULL) return false;
    if (api->tensor_from_object(array, &tensor) != 0 || (tensor.ndim > 0 && tensor.strides == NULL)) return false;
    view->address = tensor.data + tensor.byte_offset;
    view->rank = tensor.ndim;
    view->traits = (int64_t)tensor.device_id << 40 | (int64_t)tensor.device_type << 32 | tensor.dtype;
    for (int dim = 0; dim < tensor.ndim && dim < MOST_RANK; dim++) {
        view->shape[dim] = tensor.shape[dim];
        view->strides[dim] = tensor.strides[dim];
    }
    return true;
}

static bool read_address(PyObject *function, PyObject *array, View *view) {
    PyObject *address = PyObject_CallFunctionObjArgs(function, array, NULL);
    if (address == NULL) return false;
    view->address = PyLong_AsVoidPtr(address);
    view->rank = view->traits = 0;
    Py_DECREF(address);
    return !PyErr_Occurred();
}

bool view_read(PyObject *source, PyObject *array, View *view) {
    bool is_read = source == Py_None              ? read_buffer(array, view)
                   : PyCapsule_CheckExact(source) ? read_dlpack(source, array, view)
                                                  : read_address(source, array, view);
    return is_read && view->rank <= MOST_RANK;
}

bool view_same_layout(const View *left, const View *right) {
    size_t bytes = left->rank * sizeof(int64_t);
    return left->rank == right->rank && left->traits == right->traits && !memcmp(left->shape, right->shape, bytes) &&
           !memcmp(left->strides, right->strides, bytes);
}
