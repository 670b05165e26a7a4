/* The stand-in for libnvidia-ml, with as many plain GPUs as $GPUS says. It starts after $STARTS_AFTER seconds, and does not
 * say how busy a GPU is while there is a file named hung. */
#include <stdlib.h>

#define nvmlInit_v2 sound_start
#define nvmlDeviceGetCount_v2 sound_count
#define nvmlDeviceGetHandleByIndex_v2 sound_handle
#define nvmlDeviceGetUtilizationRates sound_rates
#include "../../portal/nvml.c"
#undef nvmlInit_v2
#undef nvmlDeviceGetCount_v2
#undef nvmlDeviceGetHandleByIndex_v2
#undef nvmlDeviceGetUtilizationRates

nvmlReturn_t nvmlInit_v2(void) {
    sleep(atoi(getenv("STARTS_AFTER")));
    return sound_start();
}

nvmlReturn_t nvmlDeviceGetCount_v2(unsigned int *count) {
    *count = atoi(getenv("GPUS"));
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetHandleByIndex_v2(unsigned int index, nvmlDevice_t *device) {
    char *uuid = malloc(16);
    snprintf(uuid, 16, "GPU-%u", index);
    *device = malloc(sizeof plain);
    **device = plain;
    (*device)->uuid = uuid;
    return GOOD;
}

nvmlReturn_t nvmlDeviceGetUtilizationRates(nvmlDevice_t device, nvmlUtilization_t *utilization) {
    (void)device;
    while (access("hung", F_OK) == 0) usleep(100000);
    return sound_rates(&plain, utilization);
}
