#define _GNU_SOURCE /* for RTLD_DEFAULT */
#include "team.h"

#include <stdatomic.h>

#include "float_mode.h"
#include "scratch.h"

static atomic_int chosen_threads;

void team_choose(int threads) { chosen_threads = threads; }

static void run_share(const Work *work, const Argument *arguments, Share share, void (*barrier)(void)) {
    FloatMode callers = float_mode_enter(work->flushes_denormals);
    work->kernel(arguments, &share, barrier);
    float_mode_restore(callers);
}

static void wait_for_nobody(void) {}

static bool run_alone(const Work *work, const Argument *arguments) {
    char *scratch = scratch_reserve(work->scratch_bytes);
    if (scratch != NULL) run_share(work, arguments, (Share){0, work->units, 0, 1, scratch, scratch}, wait_for_nobody);
    return scratch != NULL;
}

#ifdef _OPENMP

#include <dlfcn.h>
#include <omp.h>
#include <pthread.h>

static int initial_limit;
static bool has_lost_workers;
static int (*pause_workers)(int kind);

static int64_t least(int64_t left, int64_t right) { return left < right ? left : right; }

/* A forked child inherits libgomp's record of its workers but not the workers, and would wait for them for ever.
 * Once they are dismissed, parent and child each start new ones. A runtime before OpenMP 5 cannot dismiss them. */
static void before_fork(void) {
    enum { SOFT_PAUSE = 1 };
    if (pause_workers != NULL) pause_workers(SOFT_PAUSE);
}

static void in_child(void) { has_lost_workers = pause_workers == NULL; }

bool team_initialise(void) {
    initial_limit = omp_get_max_threads();
    pause_workers = (int (*)(int))dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
    return scratch_initialise() && pthread_atfork(before_fork, NULL, in_child) == 0;
}

int team_limit(void) {
    int chosen = chosen_threads, limit = omp_get_max_threads();
    if (has_lost_workers) return 1;
    if (chosen == 0) return limit == 1 ? 1 : least(limit, omp_get_num_procs()); /* which follows the affinity */
    return limit < initial_limit ? least(chosen, limit) : chosen;
}

static void wait_for_team(void) {
#pragma omp barrier
}

/* Threads take whole units, unless sharing each unit keeps at least twice as many of them busy. */
static void run_in_team(const Work *work, const Argument *arguments, char *scratch, size_t spacing) {
    int64_t thread = omp_get_thread_num(), threads = least(omp_get_num_threads(), work->most_threads);
    int64_t units = work->units, members = least(threads, work->most_members), owners = least(threads, units);
    char *own = scratch + thread * spacing;
    if (members < 2 * owners) {
        Share share = {units * thread / owners, units * (thread + 1) / owners, 0, 1, own, own};
        if (thread < owners) run_share(work, arguments, share, wait_for_nobody);
    } else if (thread < members) {
        run_share(work, arguments, (Share){0, units, thread, members, own, scratch}, wait_for_team);
    } else {
        for (int64_t unit = 0; unit < units; unit++) wait_for_team();
    }
}

bool team_run(const Work *work, const Argument *arguments) {
    bool is_divisible = work->most_threads > 1 && (work->units > 1 || work->most_members > 1);
    int threads = is_divisible ? team_limit() : 1;
    if (threads == 1) return run_alone(work, arguments);
    size_t spacing = scratch_spacing(work->scratch_bytes);
    char *scratch = scratch_reserve(spacing * threads);
    if (scratch == NULL) return false;
    /* The team has its full size even for little work: libgomp ends the workers that a smaller team leaves out. */
#pragma omp parallel num_threads(threads)
    run_in_team(work, arguments, scratch, spacing);
    return true;
}

#else

bool team_initialise(void) { return scratch_initialise(); }

int team_limit(void) { return 1; }

bool team_run(const Work *work, const Argument *arguments) { return run_alone(work, arguments); }

#endif
