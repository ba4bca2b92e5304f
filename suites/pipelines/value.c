/* Small, hot functions in a file of their own: only link-time optimisation can inline them. */
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

Value integer(int64_t number) { return (Value){.type = INTEGER, .integer = number}; }

static Value real(double number) { return (Value){.type = REAL, .real = number}; }

static double as_real(Value value) { return value.type == REAL ? value.real : (double)value.integer; }

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "%s\n", why);
    exit(1);
}

int is_true(Value value) { return value.type == REAL ? value.real != 0 : value.integer != 0; }

/* Nothing but a profile says that reals and overflows are rare. */
Value arithmetic(Operation operation, Value left, Value right) {
    if (left.type == REAL || right.type == REAL) {
        double a = as_real(left), b = as_real(right);
        switch (operation) {
        case ADD: return real(a + b);
        case MULTIPLY: return real(a * b);
        case DIVIDE: return real(a / b);
        case LESS: return integer(a < b);
        default: fail("not an operation on reals");
        }
    }
    int64_t a = left.integer, b = right.integer, result;
    switch (operation) {
    case ADD: return __builtin_add_overflow(a, b, &result) ? real((double)a + (double)b) : integer(result);
    case MULTIPLY: return __builtin_mul_overflow(a, b, &result) ? real((double)a * (double)b) : integer(result);
    case LESS: return integer(a < b);
    case DIVIDE:
    case REMAINDER:
        if (b <= 0) fail("the divisor must be positive");
        return integer(operation == DIVIDE ? a / b : a % b);
    default: fail("not an operation on integers");
    }
}
