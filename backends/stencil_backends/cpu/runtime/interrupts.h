/* Ends `while` loops at the second Ctrl-C.

   Python cannot act on a signal until the call returns. So once loops have made many passes, a
   handler that counts is put in front of Python's, for the rest of the run. The first Ctrl-C still
   waits for the call or the step to end. Short loops pay only for a counter. */

#include <signal.h>

enum { PASSES_BETWEEN_QUESTIONS = 1 << 14 };

/* One for each run from Python, shared by its team. */
typedef struct {
  bool listens, gave_up;
  int64_t presses_before;
} sd_listener;

typedef struct {
  sd_watch watch;
  sd_listener *listener;
  bool gave_up;
} sd_thread_watch;

static pthread_mutex_t listeners_lock = PTHREAD_MUTEX_INITIALIZER;
static int64_t listeners, presses;
static struct sigaction pythons;
static __thread bool last_run_gave_up;

static void count_press(int number, siginfo_t *info, void *context) {
  __atomic_add_fetch(&presses, 1, __ATOMIC_RELAXED);
  if (pythons.sa_flags & SA_SIGINFO) pythons.sa_sigaction(number, info, context);
  else pythons.sa_handler(number);
}

static void start_listening(sd_listener *listener) {
  pthread_mutex_lock(&listeners_lock);
  if (!listener->listens) {
    listener->presses_before = __atomic_load_n(&presses, __ATOMIC_RELAXED);
    struct sigaction action;
    if (listeners++ == 0 && sigaction(SIGINT, NULL, &action) == 0 && action.sa_handler != SIG_IGN &&
        action.sa_handler != SIG_DFL && action.sa_sigaction != count_press) {
      pythons = action;
      action.sa_sigaction = count_press;
      action.sa_flags |= SA_SIGINFO;
      sigaction(SIGINT, &action, NULL);
    }
    __atomic_store_n(&listener->listens, true, __ATOMIC_RELEASE);
  }
  pthread_mutex_unlock(&listeners_lock);
}

static void stop_listening(const sd_listener *listener) {
  if (!listener->listens) return;
  last_run_gave_up = listener->gave_up;
  pthread_mutex_lock(&listeners_lock);
  struct sigaction action;
  if (--listeners == 0 && sigaction(SIGINT, NULL, &action) == 0 && action.sa_sigaction == count_press)
    sigaction(SIGINT, &pythons, NULL);
  pthread_mutex_unlock(&listeners_lock);
}

static bool ask(sd_watch *watch) {
  sd_thread_watch *own = (sd_thread_watch *)watch;
  sd_listener *listener = own->listener;
  if (!__atomic_load_n(&listener->listens, __ATOMIC_ACQUIRE)) start_listening(listener);
  own->gave_up = __atomic_load_n(&presses, __ATOMIC_RELAXED) - listener->presses_before >= 2;
  if (own->gave_up) __atomic_store_n(&listener->gave_up, true, __ATOMIC_RELAXED);
  else watch->passes_left = PASSES_BETWEEN_QUESTIONS;
  return own->gave_up;
}

static sd_thread_watch watch_for(sd_listener *listener) {
  return (sd_thread_watch){{PASSES_BETWEEN_QUESTIONS, ask}, listener, false};
}

/* Whether this thread's last run gave up. It says so once. */
int sd_take_gave_up(void) {
  const bool gave_up = last_run_gave_up;
  last_run_gave_up = false;
  return gave_up;
}
