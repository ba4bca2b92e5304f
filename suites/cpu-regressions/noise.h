/* What the programs share: their input, and a checksum of their result. */
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>

#define NOINLINE __attribute__((noinline))

/* make_noise and digest are serial dependency chains that cost about the same with every compiler. */
enum { NOISE = 1 << 16 };
static uint32_t noise[NOISE];

NOINLINE uint64_t make_noise(uint64_t state) {
    for (int i = 0; i < NOISE; i++) {
        state = state * 6364136223846793005u + 1442695040888963407u;
        state ^= state >> 29;
        noise[i] = (uint32_t)(state >> 32);
    }
    return state;
}

NOINLINE uint64_t digest(uint64_t h, const void *data, size_t size) {
    const unsigned char *p = data;
    for (size_t i = 0; i < size; i++)
        h = (h ^ p[i]) * 1099511628211u;
    return h;
}
