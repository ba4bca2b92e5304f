/* Cross sections from resonance poles, in the manner of RSBench: little memory, much arithmetic. Each lookup needs the
 * sine and the cosine of several phase shifts. gcc makes one call of `sincos` of each pair. clang makes two calls unless
 * it is told that they do not set errno. The size is the number of poles in a window. */
#include <math.h>

#include "proxy.h"

enum { NUCLIDES = 16, WINDOWS = 64, WAVES = 4, LOOKUPS = 20000 };

typedef struct {
    double real, imaginary;
} Complex;

typedef struct {
    Complex place, residue;
    int wave;
} Pole;

static Complex times(Complex a, Complex b) {
    return (Complex){a.real * b.real - a.imaginary * b.imaginary, a.real * b.imaginary + a.imaginary * b.real};
}

/* exp(-2i shift) for each partial wave. Not inlined, so that it has its own line among the counters. */
__attribute__((noinline)) void phase_factors(const double *radii, double momentum, Complex *factors) {
    for (int wave = 0; wave < WAVES; wave++) {
        double shift = 2 * radii[wave] * momentum;
        factors[wave] = (Complex){cos(shift), -sin(shift)};
    }
}

/* The real part of the sum of residue * factor / (place - momentum). */
__attribute__((noinline)) double sum_poles(const Pole *poles, int count, double momentum, const Complex *factors) {
    double sum = 0;
    for (int at = 0; at < count; at++) {
        Complex gap = {poles[at].place.real - momentum, -poles[at].place.imaginary};
        Complex term = times(times(poles[at].residue, factors[poles[at].wave]), gap);
        sum += term.real / (gap.real * gap.real + gap.imaginary * gap.imaginary);
    }
    return sum;
}

int main(int count, char **arguments) {
    int each = size_of_problem(count, arguments, 4, 1);
    Pole *poles = zeroed((size_t)NUCLIDES * WINDOWS * each, sizeof *poles);
    double radii[NUCLIDES][WAVES];
    uint64_t drawn = 0;
    for (int at = 0; at < NUCLIDES * WINDOWS * each; at++, drawn += 4)
        poles[at] = (Pole){{uniform(drawn), 0.1 + uniform(drawn + 1)}, {uniform(drawn + 2), uniform(drawn + 3)}, at % WAVES};
    for (int at = 0; at < NUCLIDES * WAVES; at++) radii[at / WAVES][at % WAVES] = 1 + 4 * uniform(drawn++);

    double total = 0, norm = 0;
#pragma omp parallel for reduction(+ : total, norm)
    for (int lookup = 0; lookup < LOOKUPS; lookup++) {
        double energy = uniform(drawn + lookup), momentum = sqrt(energy);
        for (int nuclide = 0; nuclide < NUCLIDES; nuclide++) {
            Complex factors[WAVES];
            phase_factors(radii[nuclide], momentum, factors);
            total += sum_poles(poles + (nuclide * WINDOWS + (int)(energy * WINDOWS)) * each, each, momentum, factors);
            norm += factors[0].real * factors[0].real + factors[0].imaginary * factors[0].imaginary;
        }
    }
    require(fabs(norm / LOOKUPS / NUCLIDES - 1) < 1e-9, "phase factors lie on the unit circle");
    printf("checksum=%.9e\n", total);
}
