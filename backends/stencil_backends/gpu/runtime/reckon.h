/* A program's reductions and scalars, in a frame that stays on the device. reckonings.py fills these
   structures. Once the frame's first cell is set, no kernel of the program does anything. */

enum { STATE, UNTIL, STEPS, ENDED = -1 };
enum { COPIES = 32 }; /* of each record, so that fewer threads contend for one word */

/* One box of a reduction. Its first dimension is the fastest, and strides are in bytes. */
typedef struct {
  int64_t name, in_floats;
  int64_t a, b, records; /* addresses */
  int64_t size_a, size_b;
  int64_t ndim, shape[8], strides_a[8], strides_b[8];
} fold;

/* What one thread does between launches. A fault is told as `faults` plus its number. */
typedef struct {
  int64_t totals, total_count;
  int64_t instructions, instruction_count;
  int64_t faults;
} reckoning;

typedef struct {
  int64_t name, in_floats, target, records;
} total;

OP void add_word(GLOBAL int64_t *word, int64_t n) {
  if (n) ATOMIC_ADD(word, n);
}

OP void deposit(GLOBAL int64_t *record, double x) {
  sd_cell cell;
  cell.f = x;
  const int exponent = cell.i >> 52 & 0x7ff, place = exponent - (exponent > 0), shift = place % 32;
  const uint64_t digits = (cell.i & 0xfffffffffffffL) | (uint64_t)(exponent > 0) << 52;
  const uint64_t parts[3] = {digits << shift, digits >> (32 - shift), digits >> 32 >> (32 - shift)};
  if (!sd_is_finite(x)) add_word(record + special_of(x), 1);
  else for (int n = 0; n < 3; n++) add_word(record + place / 32 + n, (int64_t)(uint32_t)parts[n] * (x < 0 ? -1 : 1));
}

/* A thread keeps its sum in three doubles, and deposits what they cannot hold. */
KERNEL reduce(TABLE) {
  if (frame && frame[STATE].i) return;
  OPEN_TABLE
  GLOBAL const fold *const f = (GLOBAL const fold *)AT(table);
  const int64_t name = f->name, size_a = f->size_a, size_b = f->size_b, length = f->shape[0];
  const int64_t step_a = f->strides_a[0], step_b = f->strides_b[0];
  const bool in_floats = f->in_floats;
  GLOBAL int64_t *const record = (GLOBAL int64_t *)AT(f->records) + blockIdx.x % COPIES * RECORD;
  GLOBAL const char *const first_a = AT(f->a), *const first_b = AT(f->b);
  int64_t rows = 1, word = name == OF_SUM ? 0 : SD_LOWEST;
  double held[3] = {0, 0, 0};
  for (int d = 1; d < f->ndim; d++) rows *= f->shape[d];
  for (int64_t row = (int64_t)blockIdx.x * blockDim.y + threadIdx.y; row < rows; row += (int64_t)gridDim.x * blockDim.y) {
    GLOBAL const char *a = first_a, *b = first_b;
    for (int64_t d = 1, rest = row; d < f->ndim; rest /= f->shape[d++])
      a += rest % f->shape[d] * f->strides_a[d], b += rest % f->shape[d] * f->strides_b[d];
    for (int64_t i = threadIdx.x; i < length; i += blockDim.x) {
      GLOBAL const char *const own_a = a + i * step_a, *const own_b = b + i * step_b;
      if (name != OF_SUM) {
        const int64_t key = in_floats ? key_of_float(name, float_at(own_a, size_a))
                                      : key_of_integer(name, integer_at(own_a, size_a));
        word = key > word ? key : word;
      } else if (!in_floats) {
        word = op_add_i64(word, op_mul_i64(integer_at(own_a, size_a), size_b ? integer_at(own_b, size_b) : 1));
      } else {
        double x = float_at(own_a, size_a) * (size_b ? float_at(own_b, size_b) : 1);
        if (fabs(x) < 1e280) /* no sum of these overflows */
          for (int n = 0; n < 3; n++) {
            const double sum = held[n] + x;
            x = lost_in(sum, held[n], x), held[n] = sum;
          }
        if (x != 0) deposit(record, x);
      }
    }
  }
  if (name != OF_SUM) ATOMIC_MAX(record, word);
  else add_word(record, word);
  for (int n = 0; n < 3; n++) deposit(record, held[n]);
}

/* One thread finishes some reductions, and computes. */
KERNEL reckon(TABLE) {
  if (frame[STATE].i) return;
  OPEN_TABLE
  const reckoning own = *(GLOBAL const reckoning *)AT(table);
  for (int64_t number = 0; number < own.total_count; number++) {
    const total t = ((GLOBAL const total *)AT(own.totals))[number];
    GLOBAL int64_t *const copies = (GLOBAL int64_t *)AT(t.records);
    const bool is_sum = t.name == OF_SUM;
    const int64_t nothing = is_sum ? 0 : SD_LOWEST;
    int64_t record[RECORD];
    for (int n = 0; n < (is_sum && t.in_floats ? RECORD : 1); n++) {
      record[n] = nothing;
      for (int copy = 0; copy < (n < LIMBS || n >= SPECIALS ? COPIES : 0); copy++) {
        GLOBAL int64_t *const word = copies + copy * RECORD + n;
        record[n] = is_sum ? op_add_i64(record[n], *word) : op_max_i64(record[n], *word);
        *word = nothing;
      }
    }
    sd_cell result;
    if (!is_sum) result = extreme_of(t.name, t.in_floats, *record);
    else if (t.in_floats) sum_of(record, &result);
    else result.i = *record;
    frame[t.target] = result;
  }
  const sd_code code = {own.instruction_count, (GLOBAL const sd_instruction *)AT(own.instructions)};
  const int64_t fault = sd_follow(&code, frame);
  if (fault) frame[STATE].i = own.faults + fault;
}

KERNEL end_step(TABLE) {
  if (frame[STATE].i) return;
  frame[STEPS].i++;
  if (frame[frame[UNTIL].i].i) frame[STATE].i = ENDED;
}
