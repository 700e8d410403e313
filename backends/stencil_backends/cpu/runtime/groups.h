/* Runs a group of calls tile by tile. cpu/groups/jobs.py explains stretches, jobs and phases, and
   plans.py fills these structures. */

typedef struct {
  const sd_call *call;
  const void *arguments; /* of a box of its kernel, or else */
  const sd_move *move;
  int64_t scalars_at; /* bytes into the frames of the group's steps */
  int64_t size[3], lag[3], lead[3];
  int64_t largest[3]; /* of the tiles that the kernel's scratch memory is made for */
  int64_t free[3];    /* whether it can be cut along the axis */
} sd_part;

typedef struct {
  int64_t from_lag, from_lead, to_lag, to_lead, wraps;
} sd_stretch;

typedef struct {
  int64_t calls, threads;
  int64_t reckons; /* whether some of its calls compute scalars */
  int64_t scratch_bytes, greediest; /* the call of the chain that needs as much */
  int64_t parts, exchanges;         /* in each step */
  sd_span hole[3];                  /* the cuts at which the frame ends */
  const sd_part *part;
  const sd_stretch *stretch;
  int64_t axis[3]; /* the order in which tiles are walked, slowest first */
  int64_t phases;
  const int64_t *phase_stop;
  const sd_box *job; /* spans of the stretches */
} sd_group;

/* Returns how many spans it has found: at the ends there can be two. */
static int spans_of(const sd_part *part, int axis, const sd_stretch *stretch, sd_span spans[2]) {
  const int64_t lag = part->lag[axis], lead = part->lead[axis];
  const sd_span all = {0, part->size[axis]};
  const sd_span own = sd_meet((sd_span){stretch->from_lag + lag, stretch->to_lag + lag},
                              (sd_span){stretch->from_lead + lead, stretch->to_lead + lead});
  spans[0] = sd_meet(all, stretch->wraps ? (sd_span){0, own.stop} : own);
  const int count = !sd_is_empty(spans[0]);
  if (!stretch->wraps) return count;
  spans[count] = sd_meet(all, (sd_span){own.start, SD_FAR});
  return count + !sd_is_empty(spans[count]);
}

/* One thread's view of some steps of a group. */
typedef struct {
  const sd_group *group;
  const sd_part *stop;
  const char *scalars;
  int64_t thread, threads;
  bool works;
  sd_thread_watch own;
} sd_worker;

static void do_piece(sd_worker *w, const sd_part *part, sd_box piece) {
  if (!w->works || w->own.gave_up) return;
  if (part->move) return move_from_tile(with_scalars(*part->move, w->scalars + part->scalars_at), &piece);
  for (int axis = 0; axis < 3; axis++)
    while (piece.along[axis].stop - piece.along[axis].start > part->largest[axis]) {
      sd_box first = piece;
      first.along[axis].stop = piece.along[axis].start += part->largest[axis];
      do_piece(w, part, first);
    }
  poison(part->call->scratch_bytes);
  part->call->kernel(part->arguments, w->scalars + part->scalars_at, &piece, scratch, &w->own.watch, 0);
}

static void do_tile(sd_worker *w, const sd_stretch *const along[3]) {
  for (const sd_part *part = w->group->part; part < w->stop; part++) {
    sd_span spans[3][2];
    int counts[3], pieces = !part->call->exchange;
    for (int axis = 2; axis >= 0 && pieces; axis--)
      pieces *= counts[axis] = spans_of(part, axis, along[axis], spans[axis]);
    for (int n = 0; n < pieces; n++)
      do_piece(w, part, (sd_box){{spans[I][n % counts[I]], spans[J][n / counts[I] % counts[J]],
                                  spans[K][n / counts[I] / counts[J]]}});
  }
}

/* One of `slices` of this thread's tiles in a phase. A smaller team than planned takes turns. Many
   MPI libraries move a message only while they are called, so `messages` are polled. */
static void do_phase(sd_worker *w, int64_t phase, int64_t slice, int64_t slices, sd_exchange *messages) {
  const sd_group *const group = w->group;
  const int64_t first = phase ? group->phase_stop[phase - 1] : 0;
  for (int64_t job = first + w->thread; w->works && job < group->phase_stop[phase]; job += w->threads) {
    const sd_span *const spans = group->job[job].along;
    int64_t count = 1;
    for (int axis = 0; axis < 3; axis++) count *= spans[axis].stop - spans[axis].start;
    const sd_span tiles = share(count, slice, slices);
    for (int64_t tile = tiles.start; tile < tiles.stop; tile++) {
      const sd_stretch *along[3];
      for (int64_t n = 2, rest = tile; n >= 0; n--) {
        const sd_span span = spans[group->axis[n]];
        along[group->axis[n]] = &group->stretch[span.start + rest % (span.stop - span.start)];
        rest /= span.stop - span.start;
      }
      do_tile(w, along);
      if (messages && messages(SD_POLL)) messages = NULL;
    }
  }
}

/* The threads share a box along the axis that has most to share. Rows count for less. */
static void do_share(sd_worker *w, const sd_part *part, sd_box box) {
  int64_t best = 0, most = -1;
  for (int n = 0; n < 3; n++) {
    const int64_t axis = w->group->axis[n], length = box.along[axis].stop - box.along[axis].start;
    if (length <= 0) return;
    const int64_t worth = n == 2 ? length / 64 : length;
    if (part->free[axis] && worth > most) best = axis, most = worth;
  }
  sd_span *const span = &box.along[best];
  *span = sd_grow(share(span->stop - span->start, w->thread, w->threads), span->start, span->start);
  if (!sd_is_empty(*span)) do_piece(w, part, box);
}

/* The frame and phase 0, which need nothing of each other. Returns whether an exchange failed. */
static bool do_frame(sd_worker *w, int64_t slices, int64_t team) {
  bool failed = false;
  int64_t slice = 0;
  for (const sd_part *part = w->group->part; part < w->stop; part++) {
    if (part > w->group->part) meet(team);
    if (part->call->exchange) {
      sd_exchange *const messages = w->thread == 0 && !failed ? part->call->exchange : NULL;
      failed |= messages && messages(SD_SEND);
      do_phase(w, 0, slice++, slices, messages);
      failed |= messages && messages(SD_WAIT);
      continue;
    }
    sd_box rest = {{{0, part->size[I]}, {0, part->size[J]}, {0, part->size[K]}}};
    for (int n = 0; n < 3; n++) {
      const int64_t axis = w->group->axis[n];
      const sd_span all = rest.along[axis];
      const sd_span hole = sd_grow(w->group->hole[axis], part->lag[axis], part->lead[axis]);
      const sd_span sides[2] = {{0, hole.start}, {hole.stop, SD_FAR}};
      for (int side = 0; side < 2; side++) {
        rest.along[axis] = sd_meet(all, sides[side]);
        do_share(w, part, rest);
      }
      rest.along[axis] = sd_meet(all, hole);
    }
  }
  return failed;
}

static int64_t do_group(const sd_group *group, const char *scalars, int64_t steps,
                        sd_listener *listener, int64_t thread, int64_t team) {
  const int64_t threads = group->threads < team ? group->threads : team;
  const bool lacks_memory = thread < threads && !reserve(group->scratch_bytes);
  sd_worker w = {group, group->part + steps * group->parts, scalars, thread, threads,
                 thread < threads && !lacks_memory, watch_for(listener)};
  const bool failed = group->exchanges && do_frame(&w, steps * group->exchanges, team);
  for (int64_t phase = group->exchanges > 0; phase < group->phases; phase++) {
    if (phase) meet(team);
    do_phase(&w, phase, 0, 1, NULL);
  }
  return w.own.gave_up ? GAVE_UP : lacks_memory ? NO_MEMORY : failed;
}
