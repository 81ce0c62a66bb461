/* Temporary memory for kernels. Each calling thread has one block, which its team divides. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

bool scratch_initialise(void);

/* How far apart to put parts of this size, so that no prefetcher pulls one thread's lines to another. */
size_t scratch_spacing(size_t bytes);

/* The calling thread's block, or NULL if memory has run out. It lasts until the next call or the thread's end. */
char *scratch_reserve(size_t bytes);
