/* A stand-in for NVIDIA's management library: one card at 0000:41:00.0, and one MIG instance. */
#include <stdint.h>
#include <string.h>

enum { OK, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7 };
static int card, instance;
struct memory { unsigned version; uint64_t total, reserved, free, used; };
struct process { unsigned pid; uint64_t used; unsigned gpu_instance, compute_instance; };

static int of_card(void *device, unsigned *answer, unsigned value) {
  *answer = value;
  return device == &card ? OK : NOT_SUPPORTED;
}

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *address, void **device) {
  *device = &card;
  return strcmp(address, "0000:41:00.0") ? NOT_FOUND : OK;
}
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) { *device = &instance; return OK; }
int nvmlDeviceGetUtilizationRates(void *device, unsigned *percent) { return of_card(device, percent, 87); }
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *celsius) { return of_card(device, celsius, 61); }
int nvmlDeviceGetPowerUsage(void *device, unsigned *milliwatts) { return of_card(device, milliwatts, 410500); }
int nvmlDeviceGetMemoryInfo_v2(void *device, struct memory *memory) { memory->used = 3ull << 30; return OK; }
int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, struct process *processes) {
  *count = 1;
  if (!processes) return INSUFFICIENT_SIZE;
  *processes = (struct process){.pid = 77, .used = 2ull << 30};
  return OK;
}
