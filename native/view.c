#include "view.h"

#include "record.h"

/* From dlpack.h, version 1. */
typedef struct {
    char *data;
    int32_t device_type, device_id, ndim;
    union {
        uint32_t whole;
        struct {
            uint8_t code, bits;
        };
    } dtype;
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
    view->layout.rank = buffer.ndim;
    view->layout.traits = buffer.readonly;
    for (int dim = 0; dim < buffer.ndim && dim < MOST_RANK; dim++)
        view->layout.dims[dim] = (Dimension){buffer.shape[dim], buffer.strides[dim]};
    PyBuffer_Release(&buffer);
    return true;
}

/* From torch's stable C interface. A handle points to an at::Tensor. */
typedef int32_t (*TorchGetter)(void *handle, int64_t *value);

/* The fields of `TorchSource`, in primlet/core/arrays/torch_tensors.py. */
enum { EXCHANGE_API, STORAGE_SIZE, STORAGE_OFFSET, HANDLE_OFFSET, REQUIRES_GRAD, IS_NEG, IS_GRAD_ENABLED };

/* Takes over a flag. It is -1 if there is none. */
static int64_t number(PyObject *answer) {
    int64_t value = answer == NULL ? -1 : PyLong_AsLongLong(answer);
    Py_XDECREF(answer);
    return value;
}

static bool is_plain(PyObject *torch, PyObject *array) {
    int64_t is_tracked = number(PyObject_GetAttr(array, field(torch, REQUIRES_GRAD)));
    if (is_tracked == 1) is_tracked = number(PyObject_CallNoArgs(field(torch, IS_GRAD_ENABLED)));
    return is_tracked == 0 && number(PyObject_CallFunctionObjArgs(field(torch, IS_NEG), array, NULL)) == 0;
}

/* Python's way to the storage makes an object for it, which costs a tenth of a small call. */
static bool fits_storage(PyObject *torch, PyObject *array, const DLTensor *tensor) {
    TorchGetter size = (TorchGetter)PyLong_AsSize_t(field(torch, STORAGE_SIZE));
    TorchGetter offset = (TorchGetter)PyLong_AsSize_t(field(torch, STORAGE_OFFSET));
    void *handle = (char *)array + PyLong_AsSize_t(field(torch, HANDLE_OFFSET));
    int64_t held, skipped;
    if (size(handle, &held) != 0 || offset(handle, &skipped) != 0) return false;
    int64_t reach = 1, element_bytes = tensor->dtype.bits / 8; /* torch has no negative strides */
    for (int dim = 0; dim < tensor->ndim; dim++) reach += (tensor->shape[dim] - 1) * tensor->strides[dim];
    bool has_storage = (intptr_t)tensor->data + (int64_t)tensor->byte_offset != skipped * element_bytes;
    return has_storage && (skipped + reach) * element_bytes <= held;
}

static bool read_torch(PyObject *torch, PyObject *array, bool is_new, View *view) {
    const DLPackExchangeAPI *api = PyCapsule_GetPointer(field(torch, EXCHANGE_API), "dlpack_exchange_api");
    DLTensor tensor;
    if (api == NULL || api->major != 1 || api->tensor_from_object == NULL) return false;
    if (api->tensor_from_object(array, &tensor) != 0 || (tensor.ndim > 0 && tensor.strides == NULL)) return false;
    view->address = tensor.data + tensor.byte_offset;
    view->layout.rank = tensor.ndim;
    view->layout.traits = (int64_t)tensor.device_id << 40 | (int64_t)tensor.device_type << 32 | tensor.dtype.whole;
    for (int dim = 0; dim < tensor.ndim && dim < MOST_RANK; dim++)
        view->layout.dims[dim] = (Dimension){tensor.shape[dim], tensor.strides[dim]};
    return is_new ? view->address != NULL : fits_storage(torch, array, &tensor) && is_plain(torch, array);
}

static bool read_address(PyObject *function, PyObject *array, View *view) {
    PyObject *address = PyObject_CallFunctionObjArgs(function, array, NULL);
    if (address == NULL) return false;
    view->address = PyLong_AsVoidPtr(address);
    view->layout.rank = view->layout.traits = 0;
    Py_DECREF(address);
    return !PyErr_Occurred();
}

bool view_read(PyObject *source, PyObject *array, bool is_new, View *view) {
    bool is_read = source == Py_None       ? read_buffer(array, view)
                   : PyTuple_Check(source) ? read_torch(source, array, is_new, view)
                                           : read_address(source, array, view);
    return is_read && view->layout.rank <= MOST_RANK;
}
