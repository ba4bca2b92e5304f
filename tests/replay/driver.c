// A simulated GPU: as much of the driver, CUPTI and NVML as perfbisect and its probe call. Device memory is the heap.
// A kernel is the word 0x5eedSTTT in its machine code: it adds S to its argument in TTT microseconds, or faults at 15.
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

typedef struct { const char *name; uint32_t word; } Function;
typedef struct { Function *function; uint32_t shape[7]; void *stream, **parameters, *extra; } Launch;
typedef struct {
    uint32_t kind, configuration[3];
    uint64_t start, end, completed;
    uint32_t ids[3], shape[6], static_shared, dynamic_shared, local[3];
    int64_t grid_id;
    const char *name;
} Record;
typedef struct { uint32_t returned; const char *name; void *parameters; int *result; const char *symbol; void *context; uint32_t id; } Call;

static void (*requested)(Record **, size_t *, size_t *), (*completed)(void *, uint32_t, Record *, size_t, size_t);
static void (*called)(void *, uint32_t, uint32_t, Call *);
static Record *records;
static size_t used;
static uint64_t now = 1;
static int fault;

static void tell(uint32_t returned, const char *name, void *parameters, const char *symbol) {
    if (called) called(0, 1, 0, &(Call){returned, name, parameters, &(int){0}, symbol, &now, 1});
}

int cuptiSubscribe(void *handle, void *callback, void *data) { return called = callback, 0; }
int cuptiActivityRegisterCallbacks(void *request, void *complete) { return requested = request, completed = complete, 0; }
int cuptiActivityGetNextRecord(Record *buffer, size_t size, Record **record) {
    *record = *record ? *record + 1 : buffer;
    return *record >= buffer + size / sizeof *buffer;
}
int cuptiActivityFlushAll(uint32_t flags) {
    if (records) completed(0, 0, records, 0, used * sizeof *records);
    return records = 0, used = 0, 0;
}

int cuInit(unsigned flags) {
    const char *probe = getenv("CUDA_INJECTION64_PATH");
    srand48(getpid() ^ time(0));
    usleep(50000);
    return probe && !((int (*)(void))dlsym(dlopen(probe, RTLD_NOW), "InitializeInjection"))();
}
int cuMemAlloc_v2(void **address, size_t size) {
    *address = calloc(1, size);
    return tell(1, "cuMemAlloc_v2", (size_t[]){(size_t)address, size}, 0), 0;
}
int cuMemAllocManaged(void) { return tell(0, "cuMemAllocManaged", 0, 0), 0; }
int cuMemFree_v2(void *address) { return free(address), 0; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemcpyDtoH_v2(void *to, void *from, size_t size) { return memcpy(to, from, size), 0; }
int cuMemsetD8_v2(void *to, uint8_t value, size_t size) { return memset(to, value, size), 0; }
int cuCtxSynchronize(void) { return fault; }
int cuDevicePrimaryCtxGetState(void) { return 101; }
int cuGetErrorName(int error, const char **name) { return *name = "CUDA_ERROR_ILLEGAL_ADDRESS", 0; }
int cuModuleLoadData(const void **module, const void *image) { return *module = image, 0; }
int cuModuleGetFunction(Function **function, const uint32_t *image, const char *name) {
    while (strcmp(name, "checksum") && *image >> 16 != 0x5eed) image++;
    *function = malloc(sizeof **function);
    return **function = (Function){strdup(name), *image}, 0;
}

int cuLaunchKernel(Function *function, uint32_t x, uint32_t y, uint32_t z, uint32_t a, uint32_t b, uint32_t c,
                   uint32_t shared, void *stream, void **parameters, void *extra) {
    tell(0, "cuLaunchKernel", &(Launch){function, {x, y, z, a, b, c, shared}, stream, parameters, extra}, function->name);
    uint32_t *data = *(uint32_t **)parameters[0], step = function->word >> 12 & 15;
    if (!strcmp(function->name, "checksum"))
        for (; data < *(uint32_t **)parameters[1]; data++) **(uint64_t **)parameters[2] += *data;
    else if (step == 15) fault = 700;
    else *data += step;
    if (fault || !requested) return 0;
    size_t size, most;
    if (!records) requested(&records, &size, &most);
    uint64_t start = now;
    now += (function->word & 0xfff) * (999.5 + drand48());
    records[used++] = (Record){.kind = 10, .start = start, .end = now, .shape = {x, y, z, a, b, c}, .name = function->name};
    return 0;
}

// NVML's devices. $GPUS selects a second model that comes first on the bus and last in CUDA, or two MIG instances.
// The slow GPU and the first instance always have another process; with $BUSY, so has the one that CUDA calls 0.
enum { FAST = 1, SLOW, OTHER_INSTANCE, OWN_INSTANCE };
#define RECORDED_UUID "d6048b41-81dd-5672-e616-06f6b4aa65d2"
static const char *names[] = {0, "Simulated", "Slow", "Simulated MIG 1g", "Simulated MIG 3g"};
static const char *uuids[] = {0, "GPU-" RECORDED_UUID, "GPU-00000000-0000-0000-0000-000000000000",
                              "MIG-11111111-1111-1111-1111-111111111111", "MIG-" RECORDED_UUID};
static int has_gpus(const char *kind) { return getenv("GPUS") && !strcmp(getenv("GPUS"), kind); }

int cuDeviceGet(int *device, int ordinal) { return *device = ordinal, ordinal > has_gpus("two-models"); }
int cuDeviceGetUuid_v2(char *uuid, int device) {
    if (device) return memset(uuid, 0, 16), 0;
    return memcpy(uuid, "\xd6\x04\x8b\x41\x81\xdd\x56\x72\xe6\x16\x06\xf6\xb4\xaa\x65\xd2", 16), 0;
}
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1 + has_gpus("two-models"), 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, size_t *device) { return *device = has_gpus("two-models") && !index ? SLOW : FAST, 0; }
int nvmlDeviceGetMaxMigDeviceCount(size_t device, unsigned *count) { return *count = has_gpus("mig") ? 7 : 0, 0; }
int nvmlDeviceGetMigDeviceHandleByIndex(size_t device, unsigned index, size_t *instance) {
    return *instance = index ? OWN_INSTANCE : OTHER_INSTANCE, index == 0 || index == 4 ? 0 : 6;
}
int nvmlDeviceGetName(size_t device, char *name) { return strcpy(name, names[device]), 0; }
int nvmlDeviceGetUUID(size_t device, char *uuid) { return strcpy(uuid, uuids[device]), 0; }
int nvmlDeviceGetCudaComputeCapability(size_t device, int *major, int *minor) { return *major = device == SLOW ? 7 : 9, *minor = 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(size_t device, unsigned *count, unsigned *pid) {
    *count = getenv("BUSY") || device == SLOW || device == OTHER_INSTANCE || (device == FAST && has_gpus("mig"));
    return *pid = 7, 0;
}
// No real CUPTI has this release, so none that the machine has is found.
int nvmlSystemGetCudaDriverVersion_v2(int *version) { return *version = 99000, 0; }

#define SUCCEEDS(name) int name(void) { return 0; }
SUCCEEDS(nvmlInit_v2) SUCCEEDS(cuCtxSetCurrent) SUCCEEDS(cuDevicePrimaryCtxRetain) SUCCEEDS(cuptiGetResultString)
SUCCEEDS(cuptiEnableDomain) SUCCEEDS(cuptiEnableCallback) SUCCEEDS(cuptiActivityEnable)
SUCCEEDS(cuptiActivityGetNumDroppedRecords)
