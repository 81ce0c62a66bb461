/* A Level Zero driver that is Intel's in all but one answer.

   Debian builds Intel's driver without the library that writes captures, so in capture mode zeContextMakeMemoryResident
   always fails as uninitialised. SYCL's adapter for Arc B and Lunar Lake then gives up on the device. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stddef.h>

#define SUCCESS 0
#define ERROR_UNINITIALIZED 0x78000001

typedef int MakeResident(void *context, void *device, void *start, size_t size);

/* The head of ze_context_dditable_t. */
typedef struct {
    void *create, *destroy, *get_status, *system_barrier;
    MakeResident *make_resident;
} ContextTable;

static MakeResident *intels;

static int forgiving(void *context, void *device, void *start, size_t size) {
    int status = intels(context, device, start, size);
    return status == ERROR_UNINITIALIZED ? SUCCESS : status;
}

int zeGetContextProcAddrTable(int version, ContextTable *table) {
    int (*get_table)(int, ContextTable *) = dlsym(RTLD_NEXT, "zeGetContextProcAddrTable");
    int status = get_table(version, table);
    if (status == SUCCESS) {
        intels = table->make_resident;
        table->make_resident = forgiving;
    }
    return status;
}
