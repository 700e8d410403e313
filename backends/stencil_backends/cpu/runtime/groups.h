/* Runs a group of calls tile by tile. cpu/groups/jobs.py explains stretches, jobs and phases, and
   plans.py fills these structures. */

typedef struct {
  const sd_call *call;
  const void *arguments; /* of a box of its kernel, or else */
  const sd_move *move;
  int64_t scalars_at; /* bytes into those of the group */
  int64_t size[3], lag[3], lead[3];
  int64_t largest[3]; /* of the tiles that the kernel's scratch memory is made for */
} sd_part;

typedef struct {
  int64_t from_lag, from_lead, to_lag, to_lead, wraps;
} sd_stretch;

typedef struct {
  int64_t calls, threads;
  int64_t scratch_bytes, greediest; /* the call of the chain that needs as much */
  int64_t parts;                    /* in each step */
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

static void do_piece(const sd_part *part, sd_box piece, const char *scalars, sd_watch *watch) {
  if (part->move) return move_from_tile(*part->move, &piece);
  for (int axis = 0; axis < 3; axis++)
    while (piece.along[axis].stop - piece.along[axis].start > part->largest[axis]) {
      sd_box first = piece;
      first.along[axis].stop = piece.along[axis].start += part->largest[axis];
      do_piece(part, first, scalars, watch);
    }
  poison(part->call->scratch_bytes);
  part->call->kernel(part->arguments, scalars + part->scalars_at, &piece, scratch, watch);
}

static void do_tile(const sd_group *group, const int64_t at[3], int64_t steps, const char *scalars,
                    sd_thread_watch *own) {
  const sd_part *const stop = group->part + steps * group->parts;
  for (const sd_part *part = group->part; part < stop && !own->gave_up; part++) {
    sd_span spans[3][2];
    int counts[3], pieces = 1;
    for (int axis = 2; axis >= 0 && pieces; axis--)
      pieces *= counts[axis] = spans_of(part, axis, &group->stretch[at[axis]], spans[axis]);
    for (int n = 0; n < pieces; n++) {
      const sd_box piece = {{spans[I][n % counts[I]], spans[J][n / counts[I] % counts[J]],
                             spans[K][n / counts[I] / counts[J]]}};
      do_piece(part, piece, scalars, &own->watch);
    }
  }
}

/* One thread's part of `steps` steps. A smaller team than was planned for takes turns. */
static int64_t do_group(const sd_group *group, const char *scalars, int64_t steps,
                        sd_listener *listener, int64_t thread, int64_t team) {
  const int64_t threads = group->threads < team ? group->threads : team;
  const int64_t a = group->axis[0], b = group->axis[1], c = group->axis[2];
  const bool works = thread < threads, has_memory = !works || reserve(group->scratch_bytes);
  sd_thread_watch own = watch_for(listener);
  for (int64_t phase = 0, first = 0; phase < group->phases; first = group->phase_stop[phase++]) {
    if (phase) meet(team);
    for (int64_t n = first + thread; works && has_memory && n < group->phase_stop[phase]; n += threads) {
      const sd_span *const job = group->job[n].along;
      int64_t at[3];
      for (at[a] = job[a].start; at[a] < job[a].stop; at[a]++)
        for (at[b] = job[b].start; at[b] < job[b].stop; at[b]++)
          for (at[c] = job[c].start; at[c] < job[c].stop; at[c]++)
            do_tile(group, at, steps, scalars, &own);
    }
  }
  return own.gave_up ? GAVE_UP : has_memory ? 0 : NO_MEMORY;
}
