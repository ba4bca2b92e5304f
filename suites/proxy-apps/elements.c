/* Implicit finite elements in the manner of miniFE: the Laplacian of trilinear bricks in a sparse matrix, solved by
 * conjugate gradients. Each MPI rank holds a slab of the cube. The size is the number of free nodes along an edge. */
#include <math.h>
#include <mpi.h>

#include "proxy.h"

enum { MOST_ITERATIONS = 1000 };

/* A rank's rows. A vector has one plane of its neighbours' values before its own, and one after. */
typedef struct {
    int rows, plane, below, above;
    int *start, *column;
    double *value;
} Matrix;

/* The nodes around the cube are held at 0, so they have no columns. */
void assemble(Matrix *matrix, int size, int first_plane) {
    /* Summed over the elements that hold both nodes, by the number of axes on which those differ. */
    static const double stiffness[4] = {8.0 / 3, 0, -1.0 / 6, -1.0 / 12};
    int entries = 0;
    for (int row = 0; row < matrix->rows; row++) {
        for (int which = 0; which < 27; which++) {
            int dx = which % 3 - 1, dy = which / 3 % 3 - 1, dz = which / 9 - 1;
            int x = row % size + dx, y = row / size % size + dy, z = first_plane + row / matrix->plane + dz;
            if (x < 0 || y < 0 || z < 0 || x >= size || y >= size || z >= size) continue;
            matrix->column[entries] = row + dx + dy * size + dz * matrix->plane;
            matrix->value[entries++] = stiffness[abs(dx) + abs(dy) + abs(dz)];
        }
        matrix->start[row + 1] = entries;
    }
}

double *new_vector(const Matrix *matrix) {
    return (double *)zeroed(matrix->rows + 2 * matrix->plane, sizeof(double)) + matrix->plane;
}

void exchange(const Matrix *matrix, double *vector) {
    int plane = matrix->plane, rows = matrix->rows;
    MPI_Sendrecv(vector, plane, MPI_DOUBLE, matrix->below, 0, vector + rows, plane, MPI_DOUBLE, matrix->above, 0,
                 MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    MPI_Sendrecv(vector + rows - plane, plane, MPI_DOUBLE, matrix->above, 1, vector - plane, plane, MPI_DOUBLE,
                 matrix->below, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
}

__attribute__((noinline)) void multiply(const Matrix *matrix, double *vector, double *product) {
    exchange(matrix, vector);
    for (int row = 0; row < matrix->rows; row++) {
        double sum = 0;
        for (int at = matrix->start[row]; at < matrix->start[row + 1]; at++)
            sum += matrix->value[at] * vector[matrix->column[at]];
        product[row] = sum;
    }
}

__attribute__((noinline)) double dot(const double *a, const double *b, int rows) {
    double own = 0, all;
    for (int row = 0; row < rows; row++) own += a[row] * b[row];
    MPI_Allreduce(&own, &all, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    return all;
}

/* y = a x + b y */
__attribute__((noinline)) void combine(double a, const double *x, double b, double *y, int rows) {
    for (int row = 0; row < rows; row++) y[row] = a * x[row] + b * y[row];
}

/* `residual` comes in as the right-hand side. */
void solve(const Matrix *matrix, double *residual, double *solution) {
    int rows = matrix->rows;
    double *direction = new_vector(matrix), *product = new_vector(matrix);
    double norm = dot(residual, residual, rows), goal = norm * 1e-20, kept = 0;
    for (int iteration = 0; iteration < MOST_ITERATIONS && norm > goal; iteration++) {
        combine(1, residual, kept, direction, rows);
        multiply(matrix, direction, product);
        double step = norm / dot(direction, product, rows), before = norm;
        combine(step, direction, 1, solution, rows);
        combine(-step, product, 1, residual, rows);
        norm = dot(residual, residual, rows);
        kept = norm / before;
    }
}

int main(int count, char **arguments) {
    int rank, ranks;
    MPI_Init(&count, &arguments);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    int size = size_of_problem(count, arguments, 24, ranks), first = size * rank / ranks;
    Matrix matrix = {.rows = (size * (rank + 1) / ranks - first) * size * size, .plane = size * size};
    matrix.below = rank > 0 ? rank - 1 : MPI_PROC_NULL;
    matrix.above = rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL;
    matrix.start = zeroed(matrix.rows + 1, sizeof(int));
    matrix.column = zeroed(matrix.rows, 27 * sizeof(int));
    matrix.value = zeroed(matrix.rows, 27 * sizeof(double));
    assemble(&matrix, size, first);

    double *known = new_vector(&matrix), *load = new_vector(&matrix), *solution = new_vector(&matrix);
    for (int row = 0; row < matrix.rows; row++) known[row] = uniform(first * matrix.plane + row);
    multiply(&matrix, known, load);
    double work = dot(known, load, matrix.rows);
    solve(&matrix, load, solution);
    combine(-1, solution, 1, known, matrix.rows);
    require(sqrt(dot(known, known, matrix.rows)) < 1e-5, "the solver finds the solution that the load was made from");
    if (rank == 0) printf("checksum=%.9e\n", work);
    MPI_Finalize();
}
