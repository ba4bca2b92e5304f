#include "machine.h"

void execute(const Instruction *program, Value *variables) {
    Value stack[16], *top = stack;
    for (const Instruction *next = program;;) {
        Instruction now = *next++;
        switch (now.operation) {
        case PUSH: *top++ = integer(now.operand); break;
        case LOAD: *top++ = variables[now.operand]; break;
        case STORE: variables[now.operand] = *--top; break;
        case JUMP: next = program + now.operand; break;
        case JUMP_UNLESS:
            if (!is_true(*--top)) next = program + now.operand;
            break;
        case HALT: return;
        default:
            top--;
            top[-1] = arithmetic(now.operation, top[-1], top[0]);
        }
    }
}
