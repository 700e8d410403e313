/* What a reduction comes to on one rank, in 64-bit words. Valid as C, CUDA and OpenCL C.

   The records of ranks are joined word by word: those of sums by adding, and others by taking the
   greatest. partials.py writes and reads the same. The includer has included scalars.h.

   A sum of floats:    its limbs, those of how far it may be off, and counts of NaN, inf and -inf.
   A sum of integers:  one word, which wraps.
   An extreme:         one key, which is greatest for the best value, and then for NaN. */

enum {
  LIMBS = 68, /* of 32 bits, from 2^-1074 to past 2^63 times the greatest double */
  SPECIALS = 2 * LIMBS,
  RECORD = SPECIALS + 3,
};
enum { OF_SUM, OF_MIN, OF_MAX };

#define SD_HIGHEST 0x7fffffffffffffffL

/* An element of this many bytes. Those of integers and bools are negative. */
OP int64_t integer_at(GLOBAL const char *at, int64_t size) {
  return size == -8 ? *(GLOBAL const int64_t *)at : size == -4 ? *(GLOBAL const int32_t *)at
       : size == -2 ? *(GLOBAL const int16_t *)at : *(GLOBAL const int8_t *)at;
}

OP double float_at(GLOBAL const char *at, int64_t size) {
  return size == 8 ? *(GLOBAL const double *)at : size == 4 ? *(GLOBAL const float *)at
       : (double)integer_at(at, size);
}

OP int64_t key_of_integer(int64_t name, int64_t n) { return name == OF_MIN ? ~n : n; }

OP int64_t key_of_float(int64_t name, double x) {
  sd_cell cell;
  cell.f = x + 0.0; /* one zero */
  return x != x ? SD_HIGHEST : key_of_integer(name, cell.i ^ (cell.i >> 63 & SD_HIGHEST));
}

OP sd_cell extreme_of(int64_t name, bool is_float, int64_t key) {
  sd_cell cell;
  cell.i = key_of_integer(name, key);
  if (is_float) cell.i = key == SD_HIGHEST ? 0x7ff8000000000000L : cell.i ^ (cell.i >> 63 & SD_HIGHEST);
  return cell;
}

/* Which count of a record a number that is not finite belongs to. */
OP int special_of(double x) { return SPECIALS + (x > 0 ? 1 : x < 0 ? 2 : 0); }

/* What `sum` = `x` + `y` has lost. */
OP double lost_in(double sum, double x, double y) {
  const double of_y = sum - x;
  return (x - (sum - of_y)) + (y - of_y);
}

/* Leaves all limbs but the last in [0, 2^32). */
OP void carry(int64_t *limb, int count) {
  for (int n = 0; n + 1 < count; n++) limb[n + 1] += limb[n] >> 32, limb[n] &= 0xffffffff;
}

/* The double nearest to some limbs, of which the lowest is number `first`. It overwrites them.
   `to_odd` gives one that a conversion to float then rounds as it would the exact value. */
OP double rounded(int64_t *limb, int count, int first, bool to_odd) {
  carry(limb, count);
  const bool is_negative = limb[count - 1] < 0;
  for (int n = 0; is_negative && n < count; n++) limb[n] = -limb[n];
  if (is_negative) carry(limb, count);
  int n = count - 1;
  uint64_t digits = limb[n], rest = 0;
  while (n > 0 && digits >> 32 == 0) digits = digits << 32 | limb[--n];
  int exponent = 32 * (first + n) - 1074;
  if (n > 0) {
    rest = (uint64_t)limb[--n] << 32;
    for (; digits >> 63 == 0; exponent--) digits = digits << 1 | rest >> 63, rest <<= 1;
  }
  while (n > 0) rest |= limb[--n];
  for (; to_odd && digits >> 53; exponent++) rest |= digits & 1, digits >>= 1;
  const double size = ldexp((double)(digits | (rest != 0)), exponent);
  return is_negative ? -size : size;
}

/* Returns false if the record leaves the rounding in doubt. */
OP bool sum_of(const int64_t *record, sd_cell *sum) {
  const int64_t *const count = record + SPECIALS;
  if (count[0] || count[1] || count[2]) {
    const bool is_nan = count[0] || (count[1] && count[2]);
    sum->i = is_nan ? 0x7ff8000000000000L : count[1] ? 0x7ff0000000000000L : -0x10000000000000L;
    return true;
  }
  int64_t low[LIMBS], high[LIMBS], doubt = 0;
  for (int n = 0; n < LIMBS; n++) {
    low[n] = record[n] - record[LIMBS + n], high[n] = record[n] + record[LIMBS + n];
    doubt |= record[LIMBS + n];
  }
  sum->f = rounded(low, LIMBS, 0, false);
  return !doubt || sum->f == rounded(high, LIMBS, 0, false);
}
