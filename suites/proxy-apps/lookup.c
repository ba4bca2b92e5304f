/* Macroscopic cross sections from tables, in the manner of XSBench: a binary search on a united energy grid, then an
 * interpolation for each nuclide. It waits for memory. The size is the number of points in a nuclide's table. */
#include <omp.h>

#include "proxy.h"

enum { NUCLIDES = 32, CHANNELS = 5, LOOKUPS = 100000 };

typedef struct {
    double energy, section[CHANNELS];
} Point;

static int ascending(const void *a, const void *b) {
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

/* The last of `count` energies that is not above this one, or else the first. */
__attribute__((noinline)) int search(const double *grid, int count, double energy) {
    int low = 0, high = count;
    while (high - low > 1) {
        int middle = (low + high) / 2;
        if (grid[middle] > energy) high = middle;
        else low = middle;
    }
    return low;
}

/* Adds up the nuclides' sections at this energy. `below` holds each one's point just under it. */
__attribute__((noinline)) void macroscopic(const Point *tables, int points, const int *below, double energy, double *sum) {
    for (int channel = 0; channel < CHANNELS; channel++) sum[channel] = 0;
    for (int nuclide = 0; nuclide < NUCLIDES; nuclide++) {
        const Point *low = tables + nuclide * points + below[nuclide], *high = low + 1;
        double part = (energy - low->energy) / (high->energy - low->energy);
        for (int channel = 0; channel < CHANNELS; channel++)
            sum[channel] += low->section[channel] + part * (high->section[channel] - low->section[channel]);
    }
}

/* Each table runs from energy 0 to 1. Channel 0 is the energy itself, which interpolation must give back. */
__attribute__((noinline)) void fill_tables(Point *tables, int points, double *grid) {
    for (int at = 0; at < NUCLIDES * points; at++) {
        int point = at % points;
        double jitter = point == 0 || point == points - 1 ? 0 : 0.9 * (uniform(at) - 0.5);
        grid[at] = tables[at].energy = tables[at].section[0] = (point + jitter) / (points - 1);
        for (int channel = 1; channel < CHANNELS; channel++)
            tables[at].section[channel] = uniform((uint64_t)channel << 32 | at);
    }
    qsort(grid, NUCLIDES * points, sizeof *grid, ascending);
}

__attribute__((noinline)) void fill_index(const Point *tables, int points, const double *grid, int *index) {
    int below[NUCLIDES] = {0};
    for (long at = 0; at < NUCLIDES * points; at++)
        for (int nuclide = 0; nuclide < NUCLIDES; nuclide++) {
            while (below[nuclide] < points - 2 && tables[nuclide * points + below[nuclide] + 1].energy <= grid[at])
                below[nuclide]++;
            index[at * NUCLIDES + nuclide] = below[nuclide];
        }
}

int main(int count, char **arguments) {
    int points = size_of_problem(count, arguments, 200, 2), united = NUCLIDES * points;
    Point *tables = zeroed(united, sizeof *tables);
    double *grid = zeroed(united, sizeof *grid);
    int *index = zeroed((size_t)united * NUCLIDES, sizeof *index);
    fill_tables(tables, points, grid);
    fill_index(tables, points, grid, index);

    long checksum = 0, wrong = 0;
#ifdef OFFLOAD
    require(omp_get_num_devices() > 0, "there is a device to offload to");
#pragma omp target teams distribute parallel for reduction(+ : checksum, wrong) \
    map(to : tables[:united], grid[:united], index[:united * NUCLIDES])
#else
#pragma omp parallel for reduction(+ : checksum, wrong)
#endif
    for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        double energy = uniform((uint64_t)9 << 32 | lookup), sum[CHANNELS];
        macroscopic(tables, points, index + (long)search(grid, united, energy) * NUCLIDES, energy, sum);
        int largest = 1;
        for (int channel = 2; channel < CHANNELS; channel++)
            if (sum[channel] > sum[largest]) largest = channel;
        checksum += largest;
        double error = sum[0] - NUCLIDES * energy;
        wrong += error * error > 1e-18;
    }
    require(wrong == 0, "interpolation is exact for a linear section");
    printf("checksum=%ld\n", checksum);
}
