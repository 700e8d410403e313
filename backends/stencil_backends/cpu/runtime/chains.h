/* Runs chains of calls, step after step. A plain call is a chain of one. launch.py and chains.py
   fill these structures, and native/frames.py explains frames. */

enum { UNTIL = 1 }; /* the cell of a frame that names the one which ends the run */

typedef struct {
  int64_t calls, team;
  const sd_call *const *call;
  const int64_t *scalars_at; /* bytes into the frame */
  int64_t frame_bytes;       /* 0 unless it changes. Then there is room for a copy for each step of a group */
  const sd_group *const *group; /* if there are any: for each call, the one that starts with it */
  int64_t steps_at_once; /* more than 1 only if one group is the whole step */
  const void *rival;     /* another chain that does the same, */
  sd_trials *trials;     /* and whether to take that, or null */
} sd_chain;

typedef struct {
  int64_t steps_at_pause; /* how many were left */
  int64_t fault, culprit;
  int64_t stop_after; /* a count of calls done, or 0 while nothing has gone wrong */
  int64_t steps_ahead;
  bool repeats[2]; /* by the parity of the count of calls done */
  sd_listener listener;
} sd_progress;

/* The next share of `steps`, in as few shares of at most `most` as there can be. */
static int64_t evenly(int64_t steps, int64_t most) {
  return (steps - 1) / ((steps - 1) / most + 1) + 1;
}

static bool has_ended(const sd_chain *chain, const char *frame) {
  return chain->frame_bytes && ((const int64_t *)frame)[((const int64_t *)frame)[UNTIL]];
}

/* A group's scalars need none of its results. So they are computed before its tiles, into a copy of
   the frame for each step. Returns how many of `steps` come before a failure or the end. */
static int64_t look_ahead(const sd_chain *chain, int64_t first, char *frame, int64_t steps) {
  const int64_t bytes = chain->frame_bytes, stop = first + chain->group[first]->calls;
  int64_t step = 0;
  for (bool goes_on = true; goes_on && step < steps; step += goes_on) {
    char *const own = __builtin_memcpy(frame + (step + 1) * bytes, frame + step * bytes, bytes);
    for (int64_t c = first; goes_on && c < stop; c++) {
      const sd_reckoning *const reckoning = chain->call[c]->reckoning;
      goes_on = !reckoning || !reckoning->evaluate(reckoning->code, own);
    }
    if (has_ended(chain, own)) steps = step + 1;
  }
  if (step) __builtin_memcpy(frame, frame + step * bytes, bytes);
  return step;
}

static int64_t do_reckoning(const sd_reckoning *own, char *frame, sd_listener *listener, bool *repeats) {
  if (own->finish && own->finish(own->reductions, frame)) return 1;
  const int64_t fault = own->evaluate(own->code, frame);
  *repeats = own->back && !((const int64_t *)frame)[own->until];
  sd_thread_watch watch = watch_for(listener);
  return !fault && *repeats && ask(&watch.watch) ? GAVE_UP : fault;
}

/* Thread 0 decides when to pause and to repeat. Everything that threads tell each other names the
   call or step that it applies to, so that one which runs ahead cannot mislead one that is behind. */
static void do_chain(const sd_chain *chain, char *frame, sd_progress *progress, int64_t steps,
                     int64_t thread, int64_t team) {
  const int64_t deadline = steps > 1 ? nanoseconds() + 50000000 : 0;
  int64_t done = 0;
  while (steps > 0) {
    int64_t now = chain->steps_at_once > 1 ? evenly(steps, chain->steps_at_once) : 1;
    for (int64_t c = 0; c < chain->calls; c++) {
      const sd_group *group = chain->group ? chain->group[c] : NULL;
      if (group && group->reckons) {
        if (thread == 0) progress->steps_ahead = look_ahead(chain, c, frame, now);
        meet(team);
        /* A scalar is about to fail, and must do so in its place among the calls. */
        if (!(now = progress->steps_ahead)) now = 1, group = NULL;
      }
      const sd_reckoning *const reckoning = group ? NULL : chain->call[c]->reckoning;
      bool *const repeats = &progress->repeats[++done % 2];
      int64_t fault = 0;
      if (group)
        fault = do_group(group, frame + group->reckons * chain->frame_bytes, now, &progress->listener, thread, team);
      else if (!reckoning)
        fault = do_call(chain->call[c], frame + chain->scalars_at[c], &progress->listener, thread, team);
      else if (thread == 0)
        fault = do_reckoning(reckoning, frame, &progress->listener, repeats);
      if (fault) {
#pragma omp critical
        {
          progress->fault = worse(progress->fault, fault);
          progress->culprit = group ? group->greediest : c;
          __atomic_store_n(&progress->stop_after, done, __ATOMIC_RELAXED);
        }
      }
      if (group) c += group->calls - 1;
      const bool may_repeat = reckoning && reckoning->back;
      if (c == chain->calls - 1) {
        if (steps == now && !may_repeat) return; /* the team meets as it ends */
        if (thread == 0 && !(may_repeat && *repeats) && (has_ended(chain, frame) || nanoseconds() >= deadline))
          __atomic_store_n(&progress->steps_at_pause, steps - now, __ATOMIC_RELAXED);
      }
      meet(team);
      if (__atomic_load_n(&progress->stop_after, __ATOMIC_RELAXED) == done) return;
      if (may_repeat && *repeats) c -= reckoning->back;
    }
    steps -= now;
    if (__atomic_load_n(&progress->steps_at_pause, __ATOMIC_RELAXED) == steps) return;
  }
}

/* Returns how many steps are left: it pauses after about 50 ms, so that Python can see Ctrl-C, and
   when the run has ended.
   After a fault it returns ~(the call's number << 32 | its fault - GAVE_UP). */
int64_t sd_run_chain(const sd_chain *chain, char *frame, int64_t steps) {
  sd_progress progress = {0};
  sd_trials *const trials = chain->trials;
  const int64_t began = trials ? nanoseconds() : 0;
  if (trials && sd_next_choice(trials)) chain = chain->rival;
  if (team_for(chain->team) == 1) {
    do_chain(chain, frame, &progress, steps, 0, 1);
  } else {
    /* A team of another size would make OpenMP end some of its threads, and start them again. */
#pragma omp parallel num_threads(team_for(chain->team))
    do_chain(chain, frame, &progress, steps, omp_get_thread_num(), omp_get_num_threads());
  }
  stop_listening(&progress.listener);
  if (progress.fault) return ~(progress.culprit << 32 | (progress.fault - GAVE_UP));
  if (trials) sd_note_time(trials, (nanoseconds() - began) / (steps - progress.steps_at_pause));
  return progress.steps_at_pause;
}

/* Each argument costs ctypes a tenth of a microsecond. */
int64_t sd_run(const sd_chain *chain, char *frame) { return sd_run_chain(chain, frame, 1); }
