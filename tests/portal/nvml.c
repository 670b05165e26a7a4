/* A stand-in for libnvidia-ml with three GPUs: a plain one, one that has failed, and one that MIG divides in two.
 * With -DBROKEN its driver is not loaded. With -DHANGS it never says how busy a GPU is. */
#include <stdio.h>
#include <unistd.h>

#ifdef WITH_NVIDIAS_HEADER
#include <nvml.h>
#else
typedef int nvmlReturn_t;
typedef struct nvmlDevice_st *nvmlDevice_t;
typedef struct { unsigned long long total, free, used; } nvmlMemory_t;
typedef struct { unsigned int gpu, memory; } nvmlUtilization_t;
#endif

enum { GOOD = 0, UNSUPPORTED = 3, ABSENT = 6, NO_DRIVER = 9, LOST = 15 };

struct nvmlDevice_st {
    const char *name, *uuid;
    unsigned int minor;
    unsigned long long total_mb, used_mb;
};

static struct nvmlDevice_st plain = {"NVIDIA L40S", "GPU-aaaa", 4, 46068, 11517};
static struct nvmlDevice_st divided = {"NVIDIA A100-SXM4-40GB", "GPU-bbbb", 1, 40960, 0};
static struct nvmlDevice_st large = {"NVIDIA A100-SXM4-40GB MIG 3g.20gb", "MIG-cccc", 0, 19968, 4992};
static struct nvmlDevice_st small = {"NVIDIA A100-SXM4-40GB MIG 1g.5gb", "MIG-dddd", 0, 4864, 1216};

nvmlReturn_t nvmlInit_v2(void) {
#ifdef BROKEN
    return NO_DRIVER;
#else
    return GOOD;
#endif
}

const char *nvmlErrorString(nvmlReturn_t result) { return result == (nvmlReturn_t)NO_DRIVER ? "Driver Not Loaded" : "Unknown Error"; }

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    *count = 3;
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    *device = index == 0 ? &plain : &divided;
    return index == 1 ? LOST : GOOD;
}

nvmlReturn_t nvmlDeviceGetName(nvmlDevice_t device, char *name, unsigned int length) {
    snprintf(name, length, "%s", device->name);
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetUUID(nvmlDevice_t device, char *uuid, unsigned int length) {
    snprintf(uuid, length, "%s", device->uuid);
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetMinorNumber(nvmlDevice_t device, unsigned int *minor) {
    *minor = device->minor;
    return device == &plain || device == &divided ? GOOD : UNSUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMemoryInfo(nvmlDevice_t device, nvmlMemory_t *memory) {
    memory->total = device->total_mb << 20;
    memory->used = device->used_mb << 20;
    memory->free = memory->total - memory->used;
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
#ifdef HANGS
    for (;;) pause();
#endif
    utilization->gpu = 73;
    utilization->memory = 9;
    return device == &plain ? GOOD : UNSUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMigMode(nvmlDevice_t device, unsigned int *current, unsigned int *pending) {
    *current = *pending = 1;
    return device == &divided ? GOOD : UNSUPPORTED;
}

nvmlReturn_t nvmlDeviceGetMaxMigDeviceCount(nvmlDevice_t device, unsigned int *count) {
    *count = device == &divided ? 7 : 0;
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetMigDeviceHandleByIndex(nvmlDevice_t device, unsigned int index, nvmlDevice_t *instance) {
    *instance = index == 0 ? &large : &small;
    return device == &divided && (index == 0 || index == 4) ? GOOD : ABSENT;
}

nvmlReturn_t nvmlDeviceGetGpuInstanceId(nvmlDevice_t device, unsigned int *id) {
    *id = device == &large ? 2 : 9;
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetComputeInstanceId(nvmlDevice_t device, unsigned int *id) {
    *id = 0;
    return device == &large || device == &small ? GOOD : UNSUPPORTED;
}
