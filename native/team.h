/* Runs a kernel on a team of OpenMP threads. Nothing here touches Python. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef union {
    void *address;
    double number;
    int64_t index;
} Argument;

/* One thread's part. SHARE_FIELDS in primlet/core/vector_ops.py explains it. */
typedef struct {
    int64_t first_unit, stop_unit, member, members;
    char *scratch, *team_scratch;
} Share;

typedef void (*Kernel)(const Argument *arguments, const Share *share, void (*barrier)(void));

/* `Job.work` in primlet/engines/cpu/executables.py packs it. */
typedef struct {
    Kernel kernel;
    int64_t units, most_threads, most_members;
    size_t scratch_bytes; /* for each thread */
    bool flushes_denormals;
} Work;

bool team_initialise(void);

/* The most threads that a call from this thread may use. */
int team_limit(void);

/* 0 leaves the count to OpenMP and the CPU affinity. */
void team_choose(int threads);

/* False if there is no memory for scratch, and then nothing has run. */
bool team_run(const Work *work, const Argument *arguments);
