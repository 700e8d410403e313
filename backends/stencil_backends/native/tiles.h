/* How the runtime on a CPU calls what works on its tiles: kernels, reductions and exchanges. */

#include <stdbool.h>
#include <stdint.h>

#define OP static inline __attribute__((always_inline))

enum { I, J, K };

typedef struct { int64_t start, stop; } sd_span;
typedef struct { sd_span along[3]; } sd_box;

/* How one thread's `while` loops learn of Ctrl-C. `ask` sets `passes_left` anew, unless it says
   to give up. */
typedef struct sd_watch {
  int64_t passes_left;
  bool (*ask)(struct sd_watch *);
} sd_watch;

/* Computes one tile, and returns 0 or the number of a variable to which a write was dropped. */
typedef int64_t sd_kernel(const void *arguments, const void *scalars, const sd_box *tile,
                          char *scratch, sd_watch *watch, int64_t hints);

/* Python's. It returns whether it has failed or, for SD_POLL, whether all messages have arrived. */
enum { SD_SEND, SD_POLL, SD_WAIT };
typedef int64_t sd_exchange(int64_t stage);
