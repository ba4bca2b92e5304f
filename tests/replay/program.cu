// Runs on driver.c. WORD is its kernel as another program replays it, and OWN_WORD as it runs here.
// With HOST_US it takes as long as its kernels would, and that much more.
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#ifndef OWN_WORD
#define OWN_WORD WORD
#endif
#ifndef LAUNCHES
#define LAUNCHES 8
#endif
#define DRIVER(name) ((int (*)(...))dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))

extern "C" __global__ void work(unsigned *data) { *data += WORD; }

int main() {
    struct { const char *name; unsigned word; } function = {"work", OWN_WORD};
    unsigned *data;
    void *parameters[] = {&data};
    DRIVER("cuInit")(0), DRIVER("cuMemAlloc_v2")(&data, size_t(4));
#ifdef MANAGED
    DRIVER("cuMemAllocManaged")();
#endif
    for (int i = 0; i < LAUNCHES; i++) DRIVER("cuLaunchKernel")(&function, 1, 1, 1, 32, 1, 1, 0, nullptr, parameters, nullptr);
#ifdef HOST_US
    usleep(LAUNCHES * (OWN_WORD & 0xfff) + HOST_US);
#endif
    // The replayed run's output is not checked, so memory that replay did not restore is reported through a file.
    if (*data != LAUNCHES * (OWN_WORD >> 12 & 15)) fclose(fopen(getenv("DAMAGE"), "w"));
    printf("counted=%u\n", *data);
}
