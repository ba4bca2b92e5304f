/* What the proxy applications share. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

/* The index-th number of one fixed sequence in [0, 1), so that no result depends on threads or ranks. */
static inline double uniform(uint64_t index) {
    uint64_t bits = (index + 1) * 0x9e3779b97f4a7c15u;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9u;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111ebu;
    return (double)((bits ^ bits >> 31) >> 11) / 9007199254740992.0;
}

static inline void require(int holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "failed: %s\n", what);
    exit(1);
}

static inline void *zeroed(size_t count, size_t size) {
    void *memory = calloc(count, size);
    require(memory != NULL, "there is enough memory");
    return memory;
}

/* The problem's size: the only argument. */
static inline int size_of_problem(int count, char **arguments, int usual, int least) {
    int size = count > 1 ? atoi(arguments[1]) : usual;
    require(size >= least, "the size is large enough");
    return size;
}
