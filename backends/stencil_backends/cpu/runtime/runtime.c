/* Runs kernels: cuts boxes into tiles, shares them among a team of threads, refreshes layers.
   structs.py reads the structures below, and calls.py and launch.py fill them. */

#include "team.h"

#include <pthread.h>
#include <stdlib.h>
#include <time.h>

#include "kernel.h"
#include "arrays.h"
#include "interrupts.h"
#include "trials.h"

enum { NO_MEMORY = -1, GAVE_UP = -2 }; /* positive faults are the kernel's, or the exchange's */

typedef struct {
  const void *arguments;
  int64_t size[3];
  int64_t count[3]; /* of tiles along I, J, K */
  int64_t axis[3];  /* the order in which tiles are walked, slowest first */
  int64_t grain[3]; /* tiles start at multiples of this */
  int64_t planes;   /* so many of a tile are computed at a time, and followed by the early moves */
} sd_task;

/* What thread 0 does between calls. The functions are in reductions/folds.h. */
typedef int64_t sd_on_frame(const void *work, void *frame);
typedef struct {
  sd_on_frame *finish, *evaluate; /* the first may be null */
  const void *reductions, *code;
  int64_t back, until; /* so many calls are made again, unless that cell holds */
} sd_reckoning;

typedef struct {
  sd_kernel *kernel;
  sd_exchange *exchange; /* if not null, it is all of the call */
  const sd_reckoning *reckoning; /* likewise */
  sd_refresh *refresh; /* if not null, it does all moves */
  int64_t threads, scratch_bytes; /* `threads` of the team have work */
  sd_trials *trials; /* if it is null, the kernel gets no hints */
  int64_t tasks;
  const sd_task *task;
  int64_t early_moves; /* the first moves follow each tile, while it is in the cache */
  int64_t phases;
  const int64_t *phase_stop;
  const sd_move *move;
} sd_call;

/* ---- Scratch memory: one block per thread, which only grows ---- */

static pthread_key_t scratch_owner;
static __thread char *scratch;
static __thread int64_t scratch_bytes;

__attribute__((constructor)) static void free_scratch_with_threads(void) {
  pthread_key_create(&scratch_owner, free);
}

static bool reserve(int64_t bytes) {
  if (bytes <= scratch_bytes) return true;
  free(scratch);
  void *block;
  scratch = posix_memalign(&block, 4096, bytes) ? NULL : block;
  scratch_bytes = scratch ? bytes : 0;
  pthread_setspecific(scratch_owner, scratch);
  return scratch != NULL;
}

/* What an earlier tile left behind is often the right answer, and would hide a lost write. */
static void poison(int64_t bytes) {
#ifdef SD_POISON
  static __thread uint8_t turn;
  if (bytes) __builtin_memset(scratch, turn++ % 2 ? 0xff : 0x5a, bytes);
#endif
}

#include "moves.h"

/* ---- Calls ---- */

static sd_box find_tile(const sd_task *task, int64_t number) {
  sd_box tile;
  for (int n = 2; n >= 0; n--) {
    const int64_t axis = task->axis[n], count = task->count[axis], grain = task->grain[axis];
    tile.along[axis] = (sd_span){0, task->size[axis]};
    if (count == 1) continue;
    const sd_span grains = share((task->size[axis] + grain - 1) / grain, number % count, count);
    tile.along[axis] = sd_meet(tile.along[axis], (sd_span){grains.start * grain, grains.stop * grain});
    number /= count;
  }
  return tile;
}

static void meet(int64_t team) {
  if (team > 1) {
#pragma omp barrier
  }
}

static int64_t worse(int64_t a, int64_t b) {
  const int64_t least = a < b ? a : b, greatest = a < b ? b : a;
  return least < 0 ? least : greatest;
}

/* One thread's part of a call. Each thread always gets the same tiles, and so finds them in its
   cache and on its memory node. */
static int64_t do_call(const sd_call *call, const void *scalars, sd_listener *listener,
                       int64_t thread, int64_t team) {
  if (call->exchange) return thread == 0 && (call->exchange(SD_SEND) || call->exchange(SD_WAIT));
  const int64_t threads = call->threads < team ? call->threads : team;
  const bool works = thread < threads;
  int64_t fault = works && !reserve(call->scratch_bytes) ? NO_MEMORY : 0;
  sd_thread_watch own = watch_for(listener);
  const int64_t hints = call->trials ? sd_next_choice(call->trials) : 0;
  const int64_t began = call->trials ? nanoseconds() : 0;
  for (int64_t t = 0; works && t < call->tasks; t++) {
    const sd_task *task = &call->task[t];
    const sd_span tiles = share(task->count[I] * task->count[J] * task->count[K], thread, threads);
    for (int64_t number = tiles.start; fault >= 0 && number < tiles.stop; number++) {
      sd_box tile = find_tile(task, number);
      sd_span *const planes = &tile.along[task->axis[0]];
      for (const sd_span all = *planes; fault >= 0 && planes->start < all.stop; planes->start = planes->stop) {
        *planes = sd_meet(all, (sd_span){planes->start, planes->start + task->planes});
        poison(call->scratch_bytes);
        const int64_t dropped = call->kernel(task->arguments, scalars, &tile, scratch, &own.watch, hints);
        fault = own.gave_up ? GAVE_UP : worse(fault, dropped);
        for (int64_t m = 0; m < call->early_moves; m++) move_from_tile(call->move[m], &tile);
      }
    }
  }
  if (call->refresh) {
    if (works) call->refresh(call->move, do_move);
    return fault;
  }
  for (int64_t phase = 0, m = call->early_moves; phase < call->phases; phase++) {
    if (threads > 1) meet(team);
    for (; works && m < call->phase_stop[phase]; m++) {
      const sd_move *const move = &call->move[m];
      if (threads == 1 && (move->addend || !move->addend_size)) do_move(move);
      else move_share(with_scalars(*move, scalars), thread, threads);
    }
  }
  if (call->trials && thread == 0) sd_note_time(call->trials, nanoseconds() - began);
  return fault;
}

#include "groups.h"

#include "chains.h"

/* A page lies on the memory node of the thread that first writes to it. */
void sd_touch(char *start, char *stop, int64_t team) {
#pragma omp parallel for schedule(static) num_threads(team_for(team))
  for (int64_t at = 0; at < stop - start; at += 4096) *(volatile char *)(start + at) = 0;
}
