/* Counts the steps that the Collatz sequences of 1 to N take, in bytecode. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "machine.h"

enum { X, STEPS };
enum { TEST = 0, EVEN = 15, COUNT = 19, DONE = 24 };

static const Instruction collatz[] = {
    [TEST] = {PUSH, 1}, {LOAD, X}, {LESS}, {JUMP_UNLESS, DONE},
    {LOAD, X}, {PUSH, 2}, {REMAINDER}, {JUMP_UNLESS, EVEN},
    {LOAD, X}, {PUSH, 3}, {MULTIPLY}, {PUSH, 1}, {ADD}, {STORE, X}, {JUMP, COUNT},
    [EVEN] = {LOAD, X}, {PUSH, 2}, {DIVIDE}, {STORE, X},
    [COUNT] = {LOAD, STEPS}, {PUSH, 1}, {ADD}, {STORE, STEPS}, {JUMP, TEST},
    [DONE] = {HALT},
};

int main(int count, char **arguments) {
    Value variables[] = {[STEPS] = integer(0)};
    for (long start = count > 1 ? atol(arguments[1]) : 1000; start > 0; start--) {
        variables[X] = integer(start);
        execute(collatz, variables);
    }
    printf("steps=%" PRId64 "\n", variables[STEPS].integer);
}
