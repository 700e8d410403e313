/* Reductions as the kernels of a program: each thread takes in the tiles that it is given, and one
   thread finishes. folds.py fills these structures. */

/* One thread's part of a reduction. It starts as zeros. */
typedef struct {
  Sum sum;
  int64_t terms; /* so far */
  int64_t word;  /* the sum of integers, or a key */
  char apart[64];
} State;

/* One box of a reduction. */
typedef struct {
  int64_t name, in_floats;
  const Layout *terms;
  const char *a, *b;
  int64_t size[3], dimension[3]; /* for I, J and K, where tiles cut it; or -1 */
  State *states;
  /* Only along axes, where the tiles cut `kept`: */
  const Layout *kept;
  char *out;
  int64_t out_size, out_strides[64]; /* with a size of 0, each result is LIMBS + 1 words */
  int64_t divisor;
} Fold;

static void visit_integers(State *state, int64_t name, int64_t rows, int64_t n, Row a, Row b) {
  for (; rows > 0; rows--, a = next(a), b = next(b))
    for (int64_t i = 0; i < n; i++) {
      const int64_t x = integer_at(a.start + i * a.step, a.size), key = key_of_integer(name, x);
      if (name != OF_SUM) state->word = key > state->word ? key : state->word;
      else state->word += (uint64_t)x * (b.size ? integer_at(b.start + i * b.step, b.size) : 1);
    }
}

static void visit_integer_sum(void *state, int64_t rows, int64_t n, Row a, Row b) {
  visit_integers(state, OF_SUM, rows, n, a, b);
}
static void visit_integer_min(void *state, int64_t rows, int64_t n, Row a, Row b) {
  visit_integers(state, OF_MIN, rows, n, a, b);
}
static void visit_integer_max(void *state, int64_t rows, int64_t n, Row a, Row b) {
  visit_integers(state, OF_MAX, rows, n, a, b);
}

static void take_in(const Fold *fold, const Layout *l, const char *a, const char *b, State *state) {
  if (!state->terms && fold->name != OF_SUM) state->word = SD_LOWEST;
  state->terms += count_of(l);
  if (!fold->in_floats) {
    Visit *const visits[] = {visit_integer_sum, visit_integer_min, visit_integer_max};
    walk(l, 0, a, b, visits[fold->name], state);
  } else if (fold->name == OF_SUM) {
    state->sum.may_drop = l->may_drop;
    walk(l, 0, a, b, visit_sum, &state->sum);
  } else {
    Range range = {INFINITY, -INFINITY, 0};
    walk(l, 0, a, b, visit_range, &range);
    const double best = range.has_nan ? NAN : fold->name == OF_MIN ? range.least : range.greatest;
    const int64_t key = key_of_float(fold->name, best);
    state->word = key > state->word ? key : state->word;
  }
}

/* Cuts a layout down to a tile. `start` gets the tile's first point. */
static void cut(const Fold *fold, const sd_box *tile, Layout *l, int64_t start[3]) {
  for (int axis = 0; axis < 3; axis++) {
    start[axis] = fold->dimension[axis] < 0 ? 0 : tile->along[axis].start;
    if (fold->dimension[axis] >= 0) l->shape[fold->dimension[axis]] = tile->along[axis].stop - start[axis];
  }
}

static int64_t offset_of(const Fold *fold, const int64_t start[3], const int64_t *strides) {
  int64_t offset = 0;
  for (int axis = 0; axis < 3; axis++)
    if (start[axis]) offset += start[axis] * strides[fold->dimension[axis]];
  return offset;
}

/* An `sd_kernel`. */
int64_t fold_tile(const void *arguments, const void *scalars, const sd_box *tile, char *scratch,
                  sd_watch *watch, int64_t hints) {
  const Fold *const fold = arguments;
  Layout l = *fold->terms;
  int64_t start[3];
  cut(fold, tile, &l, start);
  if (count_of(&l))
    take_in(fold, &l, fold->a + offset_of(fold, start, l.strides_a),
            fold->b + offset_of(fold, start, l.strides_b), &fold->states[omp_get_thread_num()]);
  return 0;
}

/* A whole reduction, in a `Finish`. */
typedef struct {
  int64_t name, in_floats, target;
  int64_t *record;
  int64_t threads, boxes;
  State *states;
  const Fold *const *box;
} Total;

typedef struct {
  int64_t count;
  const Total *total;
  sd_exchange *join; /* of all records, or null */
} Finish;

/* Adds a long number that need not fit a limb, from limb number `first` on. */
static void spread(int64_t *limb, int first, int count, __int128 value) {
  for (; value >> 32 != value >> 127 && first + 1 < count; value >>= 32) limb[first++] += (uint32_t)value;
  limb[first] += (int64_t)value;
}

static void write_record(const Total *total) {
  int64_t *const record = total->record;
  const bool is_long = total->in_floats && total->name == OF_SUM;
  memset(record, 0, is_long ? RECORD * sizeof *record : sizeof *record);
  if (total->name != OF_SUM) *record = SD_LOWEST;
  for (const State *state = total->states; state < total->states + total->threads; state++) {
    const Sum *const sum = &state->sum;
    if (!state->terms) continue;
    if (!is_long) {
      if (total->name == OF_SUM) *record += (uint64_t)state->word;
      else if (state->word > *record) *record = state->word;
      continue;
    }
    for (int n = 0; n < LIMBS; n++)
      if (sum->limb[n]) spread(record, n, LIMBS, sum->limb[n]);
    if (sum->dropped)
      spread(record + LIMBS, (sum->dropped - 1) / 32, LIMBS, (__int128)state->terms << (sum->dropped - 1) % 32);
    if (sum->special != 0) record[special_of(sum->special)]++;
  }
}

/* The scale that fitted will probably fit the next time. */
static void clear(State *state) {
  if (state->terms) *state = (State){.sum.scale = state->sum.scale};
}

/* One thread does it alone, since this is seldom needed. */
static void count_everything(const Total *total) {
  for (int64_t thread = 0; thread < total->threads; thread++) clear(&total->states[thread]);
  for (int64_t n = 0; n < total->boxes; n++) {
    const Fold *const fold = total->box[n];
    Layout l = *fold->terms;
    l.may_drop = 0;
    take_in(fold, &l, fold->a, fold->b, total->states);
  }
}

/* Returns whether the ranks' message has failed. */
int64_t finish(const Finish *f, sd_cell *frame) {
  for (bool in_doubt = true; in_doubt;) {
    in_doubt = false;
    for (int64_t n = 0; n < f->count; n++) write_record(&f->total[n]);
    if (f->join && (f->join(SD_SEND) || f->join(SD_WAIT))) return 1;
    for (const Total *total = f->total; total < f->total + f->count; total++) {
      sd_cell *const cell = &frame[total->target];
      if (total->name != OF_SUM) *cell = extreme_of(total->name, total->in_floats, *total->record);
      else if (!total->in_floats) cell->i = *total->record;
      else if (!sum_of(total->record, cell)) {
        in_doubt = true;
        if (total->boxes && total->box[0]->terms->may_drop) count_everything(total);
      }
    }
  }
  for (const Total *total = f->total; total < f->total + f->count; total++)
    for (int64_t thread = 0; thread < total->threads; thread++) clear(&total->states[thread]);
  return 0;
}

int64_t evaluate(const sd_code *code, sd_cell *frame) { return sd_follow(code, frame); }

int64_t state_bytes(void) { return sizeof(State); }
