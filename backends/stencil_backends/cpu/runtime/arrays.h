/* All that the checks of a call look at in its NumPy arrays, as one string of bytes. Python takes a
   microsecond for each array to ask for the same. This runs with the GIL. */

/* What follows the header of a Python object, in NumPy's binary interface. */
typedef struct {
  char *data;
  int dimensions;
  const int64_t *shape, *strides;
  const void *base, *dtype;
  int flags;
} sd_ndarray;

typedef void *sd_new_bytes(const void *, int64_t);

typedef struct {
  int64_t header_bytes, items_at; /* of an object, which ends with its type; in a tuple */
  const void *ndarray;
  sd_new_bytes *new_bytes;
} sd_python;

enum { MOST_WORDS = 4096 };

/* The string is empty if the tuple holds anything else, or too much. */
void *sd_describe(const sd_python *python, const char *tuple, int64_t count) {
  int64_t words[MOST_WORDS], n = 0;
  for (char *const *item = (char *const *)(tuple + python->items_at); count--; item++) {
    const sd_ndarray *array = (const sd_ndarray *)(*item + python->header_bytes);
    if (((const void *const *)array)[-1] != python->ndarray || n + 3 + 2 * array->dimensions > MOST_WORDS)
      return python->new_bytes("", 0);
    words[n++] = (intptr_t)array->data, words[n++] = (intptr_t)array->dtype;
    words[n++] = (int64_t)array->dimensions << 32 | (uint32_t)array->flags;
    for (int d = 0; d < array->dimensions; d++) words[n++] = array->shape[d], words[n++] = array->strides[d];
  }
  return python->new_bytes(words, n * sizeof *words);
}
