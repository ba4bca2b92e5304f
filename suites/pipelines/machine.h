/* A stack machine whose values carry their type. */
#ifndef MACHINE_H
#define MACHINE_H

#include <stdint.h>

typedef struct {
    enum { INTEGER, REAL } type;
    union {
        int64_t integer;
        double real;
    };
} Value;

typedef enum { PUSH, LOAD, STORE, ADD, MULTIPLY, DIVIDE, REMAINDER, LESS, JUMP, JUMP_UNLESS, HALT } Operation;

typedef struct {
    Operation operation;
    int operand;
} Instruction;

Value integer(int64_t number);
Value arithmetic(Operation operation, Value left, Value right);
int is_true(Value value);

void execute(const Instruction *program, Value *variables);

#endif
