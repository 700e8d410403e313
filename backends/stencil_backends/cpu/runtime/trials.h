/* Finds by trial the fastest of a few ways to do the same: a call's hints, or a chain's tiles. What
   gains on one processor loses on another, and no choice changes a result.

   Now and then one call is made in another way, and is compared with the call before it, so that a
   slow spell of the machine slows both. Two wins in a row change the choice. Each loss lengthens
   the pause before the next trial. Python's threads may race on this, which can only spoil a trial. */

typedef struct {
  int64_t allowed, best; /* a choice is a set of bits */
  int64_t change;        /* those in which the next trial differs from `best` */
  int64_t wait, pause;   /* calls until then, and between trials */
  int64_t has_won, nanoseconds; /* in its last trial; of the last call with `best` */
} sd_trials;

enum { LONGEST_PAUSE = 200, WINNING_PERCENT = 97 };

static int64_t nanoseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * (int64_t)1000000000 + now.tv_nsec;
}

int64_t sd_next_choice(const sd_trials *trials) {
  return trials->wait > 0 ? trials->best : trials->best ^ trials->change;
}

/* After a call with `sd_next_choice`. */
void sd_note_time(sd_trials *trials, int64_t taken) {
  if (trials->wait > 0) {
    trials->wait--, trials->nanoseconds = taken;
    return;
  }
  const bool wins = 100 * taken < WINNING_PERCENT * trials->nanoseconds;
  trials->has_won = wins && !trials->has_won;
  trials->wait = 1;
  if (trials->has_won) return;
  if (wins) trials->best ^= trials->change, trials->pause = 1;
  else if ((trials->pause *= 2) > LONGEST_PAUSE) trials->pause = LONGEST_PAUSE;
  trials->wait = trials->pause;
  /* The next subset of `allowed` that is not empty. */
  const int64_t fewer = (trials->change - 1) & trials->allowed;
  trials->change = fewer ? fewer : trials->allowed;
}
