/* Molecular dynamics in the manner of CoMD: Lennard-Jones atoms in a periodic box, with link cells and velocity Verlet.
 * The size is the number of face-centred cubic cells along an edge. */
#include <math.h>

#include "proxy.h"

enum { STEPS = 10 };
static const double LATTICE = 1.6, CUTOFF = 2.5, TIME_STEP = 0.002;

typedef double Vector[3];

typedef struct {
    int atoms, cells; /* The link cells along an edge. */
    double edge;
    Vector *position, *velocity, *force;
    int *first, *next; /* Each cell's atoms, as a list that ends with -1. */
} System;

void place_atoms(System *system, int size) {
    for (int atom = 0; atom < system->atoms; atom++)
        for (int axis = 0, cell = atom / 4; axis < 3; axis++, cell /= size) {
            double offset = atom % 4 == 3 || atom % 4 == axis ? 0.25 : 0.75;
            system->position[atom][axis] = LATTICE * (cell % size + offset);
            system->velocity[atom][axis] = uniform(3 * atom + axis) - 0.5;
        }
}

void sort_into_cells(System *system) {
    int cells = system->cells;
    for (int cell = 0; cell < cells * cells * cells; cell++) system->first[cell] = -1;
    for (int atom = 0; atom < system->atoms; atom++) {
        int cell = 0;
        for (int axis = 2; axis >= 0; axis--)
            cell = cell * cells + (int)(system->position[atom][axis] / system->edge * cells) % cells;
        system->next[atom] = system->first[cell];
        system->first[cell] = atom;
    }
}

/* One of the 27 cells around this one, and how far its periodic image lies from it. */
int neighbour(const System *system, int cell, int which, double *shift) {
    int cells = system->cells, other = 0;
    for (int axis = 0, stride = 1; axis < 3; axis++, stride *= cells, which /= 3) {
        int place = cell / stride % cells + which % 3 - 1, wrapped = (place + cells) % cells;
        shift[axis] = (place - wrapped) / cells * system->edge;
        other += wrapped * stride;
    }
    return other;
}

/* Adds the forces on the atoms of one cell from those of another, and gives their potential energy. */
__attribute__((noinline)) double interact(const System *system, int cell, int other, const double *shift) {
    double energy = 0, at_cutoff = pow(CUTOFF, -6) * (pow(CUTOFF, -6) - 1);
    for (int a = system->first[cell]; a >= 0; a = system->next[a])
        for (int b = system->first[other]; b >= 0; b = system->next[b]) {
            double gap[3], square = 0;
            for (int axis = 0; axis < 3; axis++) {
                gap[axis] = system->position[a][axis] - system->position[b][axis] - shift[axis];
                square += gap[axis] * gap[axis];
            }
            if (a == b || square > CUTOFF * CUTOFF) continue;
            double inverse = 1 / square, sixth = inverse * inverse * inverse;
            energy += 2 * (sixth * (sixth - 1) - at_cutoff);
            for (int axis = 0; axis < 3; axis++)
                system->force[a][axis] += 24 * inverse * sixth * (2 * sixth - 1) * gap[axis];
        }
    return energy;
}

double compute_forces(System *system) {
    double energy = 0;
    sort_into_cells(system);
    for (int at = 0; at < 3 * system->atoms; at++) system->force[at / 3][at % 3] = 0;
    for (int cell = 0; cell < system->cells * system->cells * system->cells; cell++)
        for (int which = 0; which < 27; which++) {
            double shift[3];
            energy += interact(system, cell, neighbour(system, cell, which, shift), shift);
        }
    return energy;
}

/* Gives the kinetic energy after it. */
double kick(Vector *velocity, Vector *force, int atoms, double time) {
    double energy = 0;
    for (int atom = 0; atom < atoms; atom++)
        for (int axis = 0; axis < 3; axis++) {
            velocity[atom][axis] += time * force[atom][axis];
            energy += velocity[atom][axis] * velocity[atom][axis] / 2;
        }
    return energy;
}

void drift(Vector *position, Vector *velocity, int atoms, double edge) {
    for (int atom = 0; atom < atoms; atom++)
        for (int axis = 0; axis < 3; axis++)
            position[atom][axis] = fmod(position[atom][axis] + TIME_STEP * velocity[atom][axis] + edge, edge);
}

int main(int count, char **arguments) {
    int size = size_of_problem(count, arguments, 6, 5), atoms = 4 * size * size * size;
    System system = {.atoms = atoms, .cells = (int)(size * LATTICE / CUTOFF), .edge = size * LATTICE};
    system.position = zeroed(atoms, sizeof(Vector));
    system.velocity = zeroed(atoms, sizeof(Vector));
    system.force = zeroed(atoms, sizeof(Vector));
    system.first = zeroed(atoms, sizeof(int));
    system.next = zeroed(atoms, sizeof(int));
    place_atoms(&system, size);

    double potential = compute_forces(&system), kinetic = kick(system.velocity, system.force, atoms, 0);
    double start = potential + kinetic;
    for (int step = 0; step < STEPS; step++) {
        kick(system.velocity, system.force, atoms, TIME_STEP / 2);
        drift(system.position, system.velocity, atoms, system.edge);
        potential = compute_forces(&system);
        kinetic = kick(system.velocity, system.force, atoms, TIME_STEP / 2);
    }
    require(fabs((potential + kinetic) / start - 1) < 1e-4, "energy is conserved");
    printf("checksum=%.9e\n", kinetic / atoms);
}
