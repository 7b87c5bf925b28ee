// An NVML from before the _v2 memory call, process lists and compute capability.
// With CRASH defined, reading memory ends the process.
#include <stdlib.h>
#include <string.h>

int nvmlInit_v2(void) { return 0; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = 1, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **handle) { return *handle = handle, 0; }
int nvmlDeviceGetUUID(void *handle, char *out, unsigned size) { return strcpy(out, "GPU-old"), 0; }
int nvmlDeviceGetName(void *handle, char *out, unsigned size) { return strcpy(out, "Tesla K80"), 0; }

int nvmlDeviceGetMemoryInfo(void *handle, unsigned long long *total_free_used) {
#ifdef CRASH
    _Exit(127);
#endif
    total_free_used[0] = 3 << 20, total_free_used[1] = 2 << 20, total_free_used[2] = 1 << 20;
    return 0;
}
