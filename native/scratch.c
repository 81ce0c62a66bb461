#include "scratch.h"

#include <pthread.h>
#include <stdlib.h>

enum { PAGE = 4096 };

static pthread_key_t block_key;
static _Thread_local size_t capacity;

bool scratch_initialise(void) { return pthread_key_create(&block_key, free) == 0; }

size_t scratch_spacing(size_t bytes) { return (bytes / PAGE + 2) * PAGE; }

char *scratch_reserve(size_t bytes) {
    char *block = pthread_getspecific(block_key);
    if (block != NULL && bytes <= capacity) return block;
    size_t size = scratch_spacing(bytes);
    char *larger = aligned_alloc(PAGE, size);
    if (larger == NULL || pthread_setspecific(block_key, larger) != 0) {
        free(larger);
        return NULL;
    }
    free(block);
    capacity = size;
    return larger;
}
