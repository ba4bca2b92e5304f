#include <stdio.h>

static unsigned char bytes[8192];
static volatile int count = sizeof bytes;

__attribute__((noinline)) unsigned char total(const unsigned char *bytes, int count) {
    unsigned char sum = 0;
    for (int i = 0; i < count; i++)
        sum += bytes[i] ^ 0x35;
    return sum;
}

int main(void) {
    unsigned long sum = 0;
    for (int round = 0; round < 12000; round++) {
        bytes[round % 8192] += round;
        sum += total(bytes, count);
    }
    printf("checksum=%lu\n", sum);
}
