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

/* Python's. It returns whether it has failed or, for POLL, whether all messages have arrived. */
enum { SEND, POLL, WAIT };
typedef int64_t sd_exchange(int64_t stage);

typedef struct {
  sd_kernel *kernel;
  sd_exchange *exchange; /* if not null, it is all of the call */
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

/* ---- Layers ---- */

/* Rows at a wall. A sign of 0 sets the target without reading the source. */
#define REFLECT(name, T)                                                                        \
  static void name(const sd_move *m, int outer, int middle, int inner) {                        \
    typedef T vector __attribute__((vector_size(32), aligned(sizeof(T)), may_alias));           \
    const int64_t lanes = 32 / sizeof(T), sign = m->sign, count = m->size[inner];               \
    const int64_t step = m->stride[inner], addend_step = m->addend_stride[inner];               \
    for (int64_t plane = 0; plane < m->size[outer]; plane++)                                    \
      for (int64_t row = 0; row < m->size[middle]; row++) {                                     \
        const int64_t at = plane * m->stride[outer] + row * m->stride[middle];                  \
        T *target = (T *)m->target + at;                                                        \
        const T *source = (const T *)m->source + at, *addend = (const T *)m->addend +           \
                          plane * m->addend_stride[outer] + row * m->addend_stride[middle];     \
        int64_t left = count;                                                                   \
        if (step == 1 && !addend_step && sign)                                                  \
          for (const T own = *addend; left >= lanes; left -= lanes, target += lanes, source += lanes) \
            *(vector *)target = sign > 0 ? own + *(const vector *)source : own - *(const vector *)source; \
        for (; left > 0; left--, target += step, source += step, addend += addend_step)         \
          *target = sign > 0 ? *addend + *source : sign ? *addend - *source : *addend;          \
      }                                                                                         \
  }
REFLECT(reflect_f64, double) REFLECT(reflect_f32, float) REFLECT(reflect_64, uint64_t)
REFLECT(reflect_32, uint32_t) REFLECT(reflect_16, uint16_t) REFLECT(reflect_8, uint8_t)

__attribute__((noinline)) static void do_move(const sd_move *m) {
  const int64_t size = m->itemsize;
  if (!m->addend) {
    sd_copy(m->target, m->source, m->size[0], m->size[1], m->size[2], m->stride[0], m->stride[1],
            m->stride[2], size);
    return;
  }
  __typeof__(reflect_8) *const reflect =
      m->is_float ? (size == 8 ? reflect_f64 : reflect_f32)
                  : size == 8 ? reflect_64 : size == 4 ? reflect_32 : size == 2 ? reflect_16 : reflect_8;
  /* A wall is one point thick. If that is the last axis, the one before it serves as the row. */
  if (m->size[2] == 1) reflect(m, 2, 0, 1);
  else reflect(m, 0, 1, 2);
}

static void narrow(sd_move *m, int axis, sd_span part) {
  m->target += part.start * m->stride[axis] * m->itemsize;
  m->source += part.start * m->stride[axis] * m->itemsize;
  if (m->addend) m->addend += part.start * m->addend_stride[axis] * m->itemsize;
  m->size[axis] = part.stop - part.start;
}

static void move_from_tile(sd_move m, const sd_box *tile) {
  for (int axis = 0; axis < 3; axis++) {
    const sd_span own = sd_grow(tile->along[m.axis[axis]], -m.start[axis], -m.start[axis]);
    const sd_span part = sd_meet(own, (sd_span){0, m.size[axis]});
    if (sd_is_empty(part)) return;
    narrow(&m, axis, part);
  }
  do_move(&m);
}

static sd_span share(int64_t count, int64_t part, int64_t parts) {
  if (parts == 1) return (sd_span){0, count};
  return (sd_span){count * part / parts, count * (part + 1) / parts};
}

static void move_share(sd_move m, int64_t thread, int64_t threads) {
  const int axis = m.size[0] >= 4 * threads || m.size[0] >= m.size[1] ? 0 : 1;
  narrow(&m, axis, share(m.size[axis], thread, threads));
  do_move(&m);
}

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
  if (call->exchange) return thread == 0 && (call->exchange(SEND) || call->exchange(WAIT));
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
      if (threads == 1) do_move(&call->move[m]);
      else move_share(call->move[m], thread, threads);
    }
  }
  if (call->trials && thread == 0) sd_note_time(call->trials, nanoseconds() - began);
  return fault;
}

#include "groups.h"

/* ---- Chains of calls. A plain call is a chain of one. ---- */

typedef struct {
  int64_t calls, team;
  const sd_call *const *call;
  const int64_t *scalars_at; /* bytes into the scalars of all calls */
  const sd_group *const *group; /* if there are any: for each call, the one that starts with it */
  int64_t steps_at_once; /* more than 1 only if one group is the whole step */
  const void *rival;     /* another chain that does the same, */
  sd_trials *trials;     /* and whether to take that, or null */
} sd_chain;

typedef struct {
  int64_t steps_at_pause; /* how many were left */
  int64_t fault, culprit;
  int64_t stop_after; /* a count of calls done, or 0 while nothing has gone wrong */
  sd_listener listener;
} sd_progress;

/* The next share of `steps`, in as few shares of at most `most` as there can be. */
static int64_t evenly(int64_t steps, int64_t most) {
  return (steps - 1) / ((steps - 1) / most + 1) + 1;
}

/* Thread 0 decides when to pause. Everything that threads tell each other names the call or step
   that it applies to, so that one which runs ahead cannot mislead one that is behind. */
static void do_chain(const sd_chain *chain, const char *scalars, sd_progress *progress,
                     int64_t steps, int64_t thread, int64_t team) {
  const int64_t deadline = steps > 1 ? nanoseconds() + 50000000 : 0;
  int64_t done = 0;
  while (steps > 0) {
    const int64_t now = chain->steps_at_once > 1 ? evenly(steps, chain->steps_at_once) : 1;
    steps -= now;
    for (int64_t c = 0; c < chain->calls; c++) {
      const sd_group *const group = chain->group ? chain->group[c] : NULL;
      const void *own = scalars + chain->scalars_at[c];
      const int64_t fault = group ? do_group(group, own, now, &progress->listener, thread, team)
                                  : do_call(chain->call[c], own, &progress->listener, thread, team);
      const int64_t culprit = group ? group->greediest : c;
      if (group) c += group->calls - 1;
      done++;
      if (fault) {
#pragma omp critical
        {
          progress->fault = worse(progress->fault, fault);
          progress->culprit = culprit;
          __atomic_store_n(&progress->stop_after, done, __ATOMIC_RELAXED);
        }
      }
      if (thread == 0 && c == chain->calls - 1 && steps && nanoseconds() >= deadline)
        __atomic_store_n(&progress->steps_at_pause, steps, __ATOMIC_RELAXED);
      if (!steps && c == chain->calls - 1) return; /* the team meets as it ends */
      meet(team);
      if (__atomic_load_n(&progress->stop_after, __ATOMIC_RELAXED) == done) return;
    }
    if (__atomic_load_n(&progress->steps_at_pause, __ATOMIC_RELAXED) == steps) return;
  }
}

/* Returns how many steps are left: it pauses after about 50 ms, so that Python can see Ctrl-C.
   After a fault it returns ~(the call's number << 32 | its fault - GAVE_UP). */
int64_t sd_run_chain(const sd_chain *chain, const char *scalars, int64_t steps) {
  sd_progress progress = {0};
  sd_trials *const trials = chain->trials;
  const int64_t began = trials ? nanoseconds() : 0;
  if (trials && sd_next_choice(trials)) chain = chain->rival;
  if (team_for(chain->team) == 1) {
    do_chain(chain, scalars, &progress, steps, 0, 1);
  } else {
    /* A team of another size would make OpenMP end some of its threads, and start them again. */
#pragma omp parallel num_threads(team_for(chain->team))
    do_chain(chain, scalars, &progress, steps, omp_get_thread_num(), omp_get_num_threads());
  }
  stop_listening(&progress.listener);
  if (progress.fault) return ~(progress.culprit << 32 | (progress.fault - GAVE_UP));
  if (trials) sd_note_time(trials, (nanoseconds() - began) / (steps - progress.steps_at_pause));
  return progress.steps_at_pause;
}

/* Each argument costs ctypes a tenth of a microsecond. */
int64_t sd_run(const sd_chain *chain, const char *scalars) { return sd_run_chain(chain, scalars, 1); }

/* A page lies on the memory node of the thread that first writes to it. */
void sd_touch(char *start, char *stop, int64_t team) {
#pragma omp parallel for schedule(static) num_threads(team_for(team))
  for (int64_t at = 0; at < stop - start; at += 4096) *(volatile char *)(start + at) = 0;
}
