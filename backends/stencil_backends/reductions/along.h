/* Reductions along some axes, with a result for each point of the others.

   Where a result's terms lie in rows, it is reduced like a whole array. Otherwise a strip of results
   advances side by side. Each sum is then a pair of doubles, with a bound on what the pair has lost.
   The few sums whose rounding that leaves in doubt are done again in the first way. */

enum { STRIP = 256, SHORTEST_ROW = 24 };

static void store(const Fold *fold, char *out, sd_cell value) {
  const int64_t size = fold->out_size, divisor = fold->divisor;
  const double x = fold->in_floats ? value.f : (double)value.i;
  if (size == 8) *(double *)out = divisor ? x / divisor : x;
  else if (size == 4) *(float *)out = divisor ? (float)x / (float)divisor : (float)x + 0.0f;
  else if (size == -8) *(int64_t *)out = value.i;
  else if (size == -4) *(int32_t *)out = value.i;
  else if (size == -2) *(int16_t *)out = value.i;
  else *(int8_t *)out = value.i;
}

/* Takes a sum's limbs out of it, and returns how many there are from number `first` on. */
static int take_limbs(Sum *sum, bool all, int64_t *limb, int *first) {
  const int doubted = sum->dropped ? (sum->dropped - 1) / 32 : -1;
  int start = 0, stop = LIMBS;
  while (!all && stop > 1 && stop - 1 != doubted && !sum->limb[stop - 1]) stop--;
  while (!all && start < stop - 1 && start != doubted && !sum->limb[start]) start++;
  const int count = fewer(stop + 4, LIMBS) - start;
  for (int n = 0; n < count; n++) limb[n] = 0;
  for (int n = start; n < stop; n++) spread(limb, n - start, count, sum->limb[n]), sum->limb[n] = 0;
  return *first = start, count;
}

/* Returns false if what the sum has dropped could change its rounding. */
static bool round_sum(State *state, bool is_narrow, double *result) {
  int64_t low[LIMBS], high[LIMBS];
  int first;
  const int count = take_limbs(&state->sum, false, low, &first), place = state->sum.dropped - 1;
  if (place < 0) return *result = rounded(low, count, first, is_narrow), true;
  const __int128 doubt = (__int128)state->terms << place % 32;
  memcpy(high, low, count * sizeof *low);
  spread(low, place / 32 - first, count, -doubt), spread(high, place / 32 - first, count, doubt);
  const double least = rounded(low, count, first, is_narrow);
  *result = rounded(high, count, first, is_narrow);
  return is_narrow ? (float)least == (float)*result : least == *result;
}

/* `state` is clear, before and after. */
static void reduce_one(const Fold *fold, const Layout *terms, const char *a, const char *b, char *out,
                       State *state) {
  take_in(fold, terms, a, b, state);
  Sum *const sum = &state->sum;
  sd_cell value = {.i = state->word};
  bool is_sure = true;
  if (fold->name != OF_SUM) value = extreme_of(fold->name, fold->in_floats, state->word);
  if (fold->name == OF_SUM && fold->in_floats) {
    int first;
    if (fold->out_size) is_sure = round_sum(state, fold->out_size == 4, &value.f);
    else take_limbs(sum, true, (int64_t *)out, &first), value.f = 0;
    if (sum->special != 0) value.f = isnan(sum->special) ? NAN : sum->special, is_sure = true;
    if (!fold->out_size) ((int64_t *)out)[LIMBS] = value.i;
  }
  if (fold->out_size) store(fold, out, value);
  state->terms = state->word = sum->dropped = 0, sum->special = 0;
  if (is_sure) return;
  Layout exact = *terms;
  exact.may_drop = 0;
  reduce_one(fold, &exact, a, b, out, state);
}

/* Moves on to the next point along the dimensions from `first` on. Returns whether there is one. */
INLINE bool advance(const Layout *l, int first, int64_t *at, const char **a, const char **b) {
  for (int d = first; d < l->ndim; d++) {
    const int64_t moved = at[d] + 1 == l->shape[d] ? -at[d] : 1;
    at[d] += moved, *a += moved * l->strides_a[d], *b += moved * l->strides_b[d];
    if (moved > 0) return true;
  }
  return false;
}

INLINE void load(double *restrict x, int64_t n, Row a, Row b) {
  if (a.size == 8 && a.step == 8) for (int64_t i = 0; i < n; i++) x[i] = ((const double *)a.start)[i];
  else if (a.size == 4 && a.step == 4) for (int64_t i = 0; i < n; i++) x[i] = ((const float *)a.start)[i];
  else for (int64_t i = 0; i < n; i++) x[i] = element(a, i);
  if (b.size == 8 && b.step == 8) for (int64_t i = 0; i < n; i++) x[i] *= ((const double *)b.start)[i];
  else if (b.size) for (int64_t i = 0; i < n; i++) x[i] *= element(b, i);
}

/* Whether all numbers that a pair may stand for round alike. If so, it gives one of them. */
INLINE bool is_settled(double high, double low, double lost, int64_t size, double *sum) {
  *sum = high + low + 0.0;
  if (lost == 0 && (size == 8 || lost_in(*sum, high, low) == 0)) return sd_is_finite(*sum);
  const double margin = 2 * lost + 0x1p-51 * (fabs(low) + (size == 8 ? 0 : fabs(*sum))) + 0x1p-1073;
  const double least = high + (low - margin), most = high + (low + margin);
  return sd_is_finite(*sum) && (size == 8 ? least == most : (float)least == (float)most);
}

static void reduce_strip(const Fold *fold, int64_t n, const Row a0, const Row b0, char *out,
                         int64_t out_step, State *state) {
  double x[STRIP], high[STRIP], low[STRIP], lost[STRIP];
  int64_t at[64] = {0};
  const double sign = fold->name == OF_MIN ? -1 : 1;
  for (int64_t i = 0; i < n; i++) high[i] = fold->name == OF_SUM ? 0 : -INFINITY, low[i] = lost[i] = 0;
  Row a = a0, b = b0;
  do {
    load(x, n, a, b);
    if (fold->name != OF_SUM)
      for (int64_t i = 0; i < n; i++) high[i] = sign * x[i] > high[i] || x[i] != x[i] ? sign * x[i] : high[i];
    else
      for (int64_t i = 0; i < n; i++) {
        const double first = high[i] + x[i], rest = lost_in(first, high[i], x[i]), second = low[i] + rest;
        lost[i] += fabs(lost_in(second, low[i], rest));
        high[i] = first, low[i] = second;
      }
  } while (advance(fold->terms, 0, at, &a.start, &b.start));
  for (int64_t i = 0; i < n; i++, out += out_step) {
    sd_cell value = {.f = isnan(high[i]) ? NAN : sign * high[i] + 0.0};
    if (fold->name != OF_SUM || is_settled(high[i], low[i], lost[i], fold->out_size, &value.f))
      store(fold, out, value);
    else
      reduce_one(fold, fold->terms, a0.start + i * a0.step, b0.start + i * b0.step, out, state);
  }
}

/* An `sd_kernel`. */
int64_t along_tile(const void *arguments, const void *scalars, const sd_box *tile, char *scratch,
                   sd_watch *watch, int64_t hints) {
  const Fold *const fold = arguments;
  const Layout *const terms = fold->terms;
  Layout kept = *fold->kept;
  int64_t start[3], at[64] = {0};
  cut(fold, tile, &kept, start);
  if (!count_of(&kept)) return 0;
  const char *a = fold->a + offset_of(fold, start, kept.strides_a);
  const char *b = fold->b + offset_of(fold, start, kept.strides_b);
  const bool has_rows = terms->shape[0] >= SHORTEST_ROW && terms->strides_a[0] == terms->size_a;
  const bool in_strips = fold->in_floats && fold->out_size && !has_rows && kept.shape[0] >= LANES;
  const int64_t step = fold->out_strides[0];
  State state = {0};
  do {
    char *out = fold->out + offset_of(fold, start, fold->out_strides);
    for (int d = 1; d < kept.ndim; d++) out += at[d] * fold->out_strides[d];
    for (int64_t i = 0; i < kept.shape[0]; i += in_strips ? STRIP : 1) {
      const Row own_a = {a + i * kept.strides_a[0], kept.size_a, kept.strides_a[0]};
      const Row own_b = {b + i * kept.strides_b[0], kept.size_b, kept.strides_b[0]};
      if (in_strips) reduce_strip(fold, fewer(STRIP, kept.shape[0] - i), own_a, own_b, out + i * step, step, &state);
      else reduce_one(fold, terms, own_a.start, own_b.start, out + i * step, &state);
    }
  } while (advance(&kept, 1, at, &a, &b));
  return 0;
}

/* A whole box outside a program. The threads share one axis. */
void along(const Fold *fold, int64_t axis, int64_t parts, int64_t team) {
#pragma omp parallel for schedule(static, 1) num_threads(parts > 1 ? team_for(team) : 1)
  for (int64_t part = 0; part < parts; part++) {
    sd_box tile = {{{0, fold->size[I]}, {0, fold->size[J]}, {0, fold->size[K]}}};
    tile.along[axis] = (sd_span){fold->size[axis] * part / parts, fold->size[axis] * (part + 1) / parts};
    along_tile(fold, NULL, &tile, NULL, NULL, 0);
  }
}
