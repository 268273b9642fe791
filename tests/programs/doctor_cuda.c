/* A stand-in for NVIDIA's CUDA driver, which shows one device. */
#include <stdio.h>
#include <string.h>

int cuInit(unsigned flags) { return 0; }
int cuDeviceGetCount(int *count) { *count = 1; return 0; }
int cuDriverGetVersion(int *version) { *version = 12080; return 0; }
int cuDeviceGet(int *device, int index) { *device = 40 + index; return 0; }
int cuDeviceGetUuid_v2(char *uuid, int device) { memset(uuid, 0xab, 16); return device != 40; }
int cuDeviceGetPCIBusId(char *text, int size, int device) { snprintf(text, size, "0000:C1:00.0"); return device != 40; }
