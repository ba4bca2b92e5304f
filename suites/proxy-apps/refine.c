/* Adaptive mesh refinement in the manner of miniAMR: heat spreads through a periodic cube of blocks, and the blocks that
 * a moving sphere touches have cells of half the width. The size is the number of blocks along an edge. */
#include <math.h>

#include "proxy.h"

enum { COARSE = 6, FINE = 2 * COARSE, MOVES = 8, SWEEPS = 6 };
/* Diffusivity times the time step, over a coarse cell's width squared. */
static const double RATE = 0.03;

typedef struct {
    int cells; /* Along an edge, without the layer of ghost cells around them. */
    double *heat, *spare;
} Block;

static int cell_at(const Block *block, int x, int y, int z) {
    int side = block->cells + 2;
    return ((z + 1) * side + y + 1) * side + x + 1;
}

/* The same, with `depth` along the axis and `u`, `v` across it. */
static int cell_on(const Block *block, int axis, int depth, int u, int v) {
    return axis == 0 ? cell_at(block, depth, u, v) : axis == 1 ? cell_at(block, u, depth, v) : cell_at(block, u, v, depth);
}

Block new_block(int cells) {
    int all = (cells + 2) * (cells + 2) * (cells + 2);
    return (Block){cells, zeroed(all, sizeof(double)), zeroed(all, sizeof(double))};
}

/* Splits each cell into eight equal ones, or joins eight into their mean. */
__attribute__((noinline)) void remesh(Block *block, int cells) {
    Block fresh = new_block(cells);
    int from = FINE / block->cells, to = FINE / cells;
    for (int z = 0; z < FINE; z++)
        for (int y = 0; y < FINE; y++)
            for (int x = 0; x < FINE; x++)
                fresh.heat[cell_at(&fresh, x / to, y / to, z / to)] +=
                    block->heat[cell_at(block, x / from, y / from, z / from)] / (to * to * to);
    free(block->heat);
    free(block->spare);
    *block = fresh;
}

/* Sets one face's ghost cells so that both blocks see the same flux through it, whatever their cells' widths. */
__attribute__((noinline)) void fill_face(Block *block, const Block *other, int axis, int upper) {
    int cells = block->cells, finest = cells > other->cells ? cells : other->cells;
    int own = finest / cells, theirs = finest / other->cells;
    int inner = upper ? cells - 1 : 0, ghost = upper ? cells : -1, facing = upper ? 0 : other->cells - 1;
    double weight = 2.0 / (own + theirs) / own;
    for (int v = 0; v < cells; v++)
        for (int u = 0; u < cells; u++) {
            double here = block->heat[cell_on(block, axis, inner, u, v)], gap = 0;
            for (int part = 0; part < own * own; part++)
                gap += other->heat[cell_on(other, axis, facing, (u * own + part % own) / theirs,
                                           (v * own + part / own) / theirs)] - here;
            block->heat[cell_on(block, axis, ghost, u, v)] = here + weight * gap;
        }
}

__attribute__((noinline)) void stencil(const double *heat, double *next, int cells, double rate) {
    int row = cells + 2, plane = row * row;
    for (int z = 1; z <= cells; z++)
        for (int y = 1; y <= cells; y++)
            for (int x = 1; x <= cells; x++) {
                int at = z * plane + y * row + x;
                double around = heat[at - 1] + heat[at + 1] + heat[at - row] + heat[at + row] + heat[at - plane] +
                                heat[at + plane];
                next[at] = heat[at] + rate * (around - 6 * heat[at]);
            }
}

void sweep(Block *blocks, int size) {
    for (int at = 0; at < size * size * size; at++)
        for (int axis = 0, stride = 1; axis < 3; axis++, stride *= size)
            for (int upper = 0; upper < 2; upper++) {
                int place = at / stride % size, beside = (place + (upper ? 1 : size - 1)) % size;
                fill_face(&blocks[at], &blocks[at + (beside - place) * stride], axis, upper);
            }
    for (Block *block = blocks; block < blocks + size * size * size; block++) {
        stencil(block->heat, block->spare, block->cells, block->cells == FINE ? 4 * RATE : RATE);
        *block = (Block){block->cells, block->spare, block->heat};
    }
}

/* The integral of the heat, or of its square. */
double integral(const Block *blocks, int count, int squared) {
    double sum = 0;
    for (const Block *block = blocks; block < blocks + count; block++)
        for (int at = 0, cells = block->cells; at < cells * cells * cells; at++) {
            double heat = block->heat[cell_at(block, at % cells, at / cells % cells, at / cells / cells)];
            sum += (squared ? heat * heat : heat) / (cells * cells * cells);
        }
    return sum;
}

int main(int count, char **arguments) {
    int size = size_of_problem(count, arguments, 4, 2), all = size * size * size;
    Block *blocks = zeroed(all, sizeof *blocks);
    for (int at = 0; at < all; at++) {
        blocks[at] = new_block(COARSE);
        for (int cell = 0; cell <= cell_at(&blocks[at], COARSE, COARSE, COARSE); cell++) blocks[at].heat[cell] = uniform(at);
    }
    double start = integral(blocks, all, 0);
    for (int move = 0; move < MOVES; move++) {
        for (int at = 0; at < all; at++) {
            double x = at % size + 0.5 - (double)size * move / MOVES;
            double y = at / size % size + 0.5 - size / 2.0, z = at / size / size + 0.5 - size / 2.0;
            int cells = fabs(sqrt(x * x + y * y + z * z) - size / 3.0) < 0.71 ? FINE : COARSE;
            if (cells != blocks[at].cells) remesh(&blocks[at], cells);
        }
        for (int step = 0; step < SWEEPS; step++) sweep(blocks, size);
    }
    require(fabs(integral(blocks, all, 0) / start - 1) < 1e-10, "heat is conserved");
    printf("checksum=%.9e\n", integral(blocks, all, 1));
}
