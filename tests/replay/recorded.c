// A stub of tests/gpu/timeline.cu: gives perfbisect the activity that the probe recorded for it on an H200.
// The recording is $RECORDING, or else the macro RECORDING.
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#ifndef RECORDING
#define RECORDING ""
#endif

int main(void) {
    const char *name = getenv("RECORDING") ?: RECORDING, *records = getenv("PERFBISECT_RECORDS");
    char path[4096];
    if (!dlopen("libcuda.so.1", RTLD_NOW)) return 1;
    if (!strcmp(name, "host-60")) usleep(60000);
    if (records) {
        snprintf(path, sizeof path, "%s/%s.kernels", getenv("RECORDINGS"), name);
        FILE *source = fopen(path, "r");
        snprintf(path, sizeof path, "%s/1.kernels", records);
        FILE *target = fopen(path, "w");
        for (int byte; (byte = getc(source)) != EOF;) putc(byte, target);
    }
    puts("cudaSuccess");
}
