/* OpenMP as every toolchain has it: old, new, or not at all. team.py calls the sd_ functions. */

#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>

#ifdef _OPENMP
#include <dlfcn.h>
#include <omp.h>

static int (*pause_threads)(int kind);
static bool threads_are_lost;

/* libgomp has this function from gcc 9 on, and another library may have loaded an older one before
   us. So it is looked up by name, in the library that our threads come from. */
__attribute__((constructor)) static void find_pause_threads(void) {
  void *found = dlsym(RTLD_DEFAULT, "omp_pause_resource_all");
  Dl_info theirs, ours;
  if (found && dladdr(found, &theirs) && dladdr((void *)omp_get_max_threads, &ours) &&
      theirs.dli_fbase == ours.dli_fbase)
    pause_threads = found;
}

/* A child of fork() inherits OpenMP's idea of its threads, but not the threads, and would wait for
   them for ever. If they cannot be ended first, it works alone. */
void sd_before_fork(void) { if (pause_threads) pause_threads(1 /* omp_pause_soft */); }
void sd_after_fork(void) { threads_are_lost = !pause_threads; }
int sd_has_openmp(void) { return true; }
int sd_max_threads(void) { return threads_are_lost ? 1 : omp_get_max_threads(); }
#else
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
int sd_has_openmp(void) { return false; }
int sd_max_threads(void) { return 1; }
#endif

static inline int team_for(int64_t wanted) {
  const int allowed = wanted > 1 ? sd_max_threads() : 1;
  return wanted < allowed ? wanted : allowed;
}
