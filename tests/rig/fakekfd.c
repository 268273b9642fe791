/* Stand-in for the amdgpu KERNEL driver, just enough for AMD's unmodified user-space
 * runtime to enumerate devices. It never looks at any *_VISIBLE_DEVICES variable:
 * all filtering seen through it is done by AMD's code. No kernel ever runs. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kfd_ioctl.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define MAXG 128
static struct gpu { unsigned node, id, minor, devid, gfx, family, fusion; char name[64]; } G[MAXG];
static int NG = -1;
static void load(void) { /* table written by machines.py */
  if (NG >= 0) return;
  int n = 0; FILE *f = fopen("/dev/fakekfd.table", "r");
  while (f && n < MAXG && fscanf(f, "%u %u %u %u %u %u %u %63[^\n]", &G[n].node, &G[n].id, &G[n].minor, &G[n].devid,
                     &G[n].gfx, &G[n].family, &G[n].fusion, G[n].name) == 8) n++;
  if (f) fclose(f);
  NG = n;
}
/* 0 = not ours, 1 = /dev/kfd, >=128 = render minor */
static int kind(int fd) {
  char p[40], t[64]; int m;
  if (fd < 0) return 0;
  snprintf(p, sizeof p, "/proc/self/fd/%d", fd);
  ssize_t n = readlink(p, t, sizeof t - 1);
  if (n <= 0) return 0;
  t[n] = 0;
  if (!strcmp(t, "/dev/kfd")) return 1;
  return sscanf(t, "/dev/.dri/renderD%d", &m) == 1 ? m : 0;
}
static int listed(const char *var, int minor) {
  for (const char *s = getenv(var); s && *s;) {
    char *e; long v = strtol(s, &e, 10);
    if (v == minor) return 1;
    s = *e ? e + 1 : e;
  }
  return 0;
}
/* FAKEKFD_EPERM=129,130: as a device cgroup would. FAKEKFD_EACCES: as file modes would. */
static int refuse(int m) {
  return listed("FAKEKFD_EPERM", m) ? EPERM : listed("FAKEKFD_EACCES", m) ? EACCES : listed("FAKEKFD_ENOENT", m) ? ENOENT : 0;
}
/* Render nodes are real device files with no driver, so Slurm's device cgroup really applies:
 * EPERM when denied, ENXIO when allowed. An allowed one is served from a plain file. */
static int open_render(int m, int fl) {
  char p[40]; int e = refuse(m);
  if (e) { errno = e; return -1; }
  sprintf(p, "/dev/dri/renderD%d", m);
  int fd = syscall(SYS_openat, AT_FDCWD, p, fl, 0);
  if (fd >= 0 || errno != ENXIO) return fd;
  sprintf(p, "/dev/.dri/renderD%d", m);
  return syscall(SYS_openat, AT_FDCWD, p, fl, 0);
}
static int denied(int m) {
  int saved = errno, fd = open_render(m, O_RDONLY | O_CLOEXEC), no = fd < 0 && errno == EPERM;
  if (fd >= 0) close(fd);
  errno = saved;
  return no;
}
/* The render minor in /dev/fakekfd.resetting, or 0. While one GPU is reset, amdkfd refuses all opens (kfd_is_locked). */
static int resetting(void) {
  char t[8] = ""; int saved = errno, fd = syscall(SYS_openat, AT_FDCWD, "/dev/fakekfd.resetting", O_RDONLY | O_CLOEXEC, 0);
  if (fd >= 0) { if (read(fd, t, sizeof t - 1) < 0) t[0] = 0; close(fd); }
  errno = saved;
  return atoi(t);
}
static int do_open(const char *p, int fl, mode_t mode) {
  const char *s;
  if (p && !strcmp(p, "/dev/kfd") && resetting()) { errno = EINVAL; return -1; }
  if (p && !strncmp(p, "/dev/dri/renderD", 16) && resetting() == atoi(p + 16)) { errno = EHWPOISON; return -1; }
  if (p && !strncmp(p, "/dev/dri/renderD", 16) && !(fl & O_PATH)) return open_render(atoi(p + 16), fl);
  /* The kernel hides the topology files of a GPU that the device cgroup denies. */
  if (p && !(fl & O_DIRECTORY) && !strncmp(p, "/sys/", 5) && (s = strstr(p, "/topology/nodes/")) && strchr(s + 16, '/')) {
    load();
    for (int i = 0; i < NG; i++)
      if (G[i].node == (unsigned)atoi(s + 16) && denied(G[i].minor)) { errno = EPERM; return -1; }
  }
  return syscall(SYS_openat, AT_FDCWD, p, fl, mode);
}
#define OPEN(n) int n(const char *p, int fl, ...) { va_list a; va_start(a, fl); mode_t m = va_arg(a, int); va_end(a); return do_open(p, fl, m); }
OPEN(open) OPEN(open64)
int __open_2(const char *p, int fl) { return do_open(p, fl, 0); }
int __open64_2(const char *p, int fl) { return do_open(p, fl, 0); }

/* Device memory is ordinary lazily-backed anonymous memory. */
void *mmap(void *a, size_t n, int prot, int fl, int fd, off_t off) {
  if (!(fl & MAP_ANONYMOUS) && kind(fd)) { fl = (fl & MAP_FIXED) | MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE; fd = -1; off = 0; }
  return (void *)syscall(SYS_mmap, a, n, prot, fl, fd, off);
}
void *mmap64(void *a, size_t n, int p, int f, int fd, off_t o) __attribute__((alias("mmap")));
/* The simulated machine has more NUMA nodes than the real one. */
long mbind(void *a, unsigned long n, int m, const unsigned long *k, unsigned long x, unsigned f) { return 0; }

static int kfd(unsigned nr, void *p) {
  static uint64_t handle; static uint32_t event, queue;
  load();
  switch (nr) {
  case 0x01: { struct kfd_ioctl_get_version_args *a = p; a->major_version = 1; a->minor_version = 11; return 0; }
  case 0x02: { struct kfd_ioctl_create_queue_args *a = p; a->queue_id = __sync_fetch_and_add(&queue, 1); a->doorbell_offset = (a->queue_id * 8) & 8191; return 0; }
  case 0x05: { struct kfd_ioctl_get_clock_counters_args *a = p; struct timespec t; clock_gettime(CLOCK_MONOTONIC, &t);
    a->gpu_clock_counter = a->cpu_clock_counter = a->system_clock_counter = t.tv_sec * 1000000000ull + t.tv_nsec;
    a->system_clock_freq = 1000000000; return 0; }
  case 0x14: { struct kfd_ioctl_get_process_apertures_new_args *a = p;
    struct kfd_process_device_apertures *o = (void *)a->kfd_process_device_apertures_ptr; unsigned n = 0;
    for (int i = 0; i < NG; i++) {
      if (denied(G[i].minor)) continue;
      if (o && n < a->num_of_nodes)
        o[n] = (struct kfd_process_device_apertures){ .gpu_id = G[i].id, .lds_base = 1ull << 48, .lds_limit = (1ull << 48) + 0xffffffff,
          .scratch_base = 2ull << 48, .scratch_limit = (2ull << 48) + 0xffffffff, .gpuvm_base = 0x10000, .gpuvm_limit = (1ull << 47) - 1 };
      else if (a->num_of_nodes) break;
      n++;
    }
    a->num_of_nodes = n; return 0; }
  case 0x08: { struct kfd_ioctl_create_event_args *a = p; a->event_id = a->event_trigger_data = __sync_add_and_fetch(&event, 1);
    a->event_slot_index = a->event_id % 4096; a->event_page_offset = 4096; return 0; }
  case 0x0c: { struct kfd_ioctl_wait_events_args *a = p; usleep(a->timeout ? 20000 : 0); a->wait_result = KFD_IOC_WAIT_RESULT_TIMEOUT; return 0; }
  case 0x16: { struct kfd_ioctl_alloc_memory_of_gpu_args *a = p; a->handle = __sync_add_and_fetch(&handle, 1); a->mmap_offset = 4096; return 0; }
  case 0x18: case 0x19: { struct kfd_ioctl_map_memory_to_gpu_args *a = p; a->n_success = a->n_devices; return 0; }
  case 0x21: { int32_t *on = p; if (*on > 0) { errno = EPERM; return -1; } *on = 0; return 0; }
  case 0x23: *(uint64_t *)p = 32ull << 30; return 0;
  case 0x25: case 0x26: case 0x85: errno = EINVAL; return -1;
  default: return 0;
  }
}
int ioctl(int fd, unsigned long req, ...) {
  va_list v; va_start(v, req); void *p = va_arg(v, void *); va_end(v);
  if (_IOC_TYPE(req) == 'K' && kind(fd) == 1) {
    if (getenv("FAKEKFD_TRACE")) fprintf(stderr, "kfd ioctl 0x%02lx\n", _IOC_NR(req));
    return kfd(_IOC_NR(req), p);
  }
  return syscall(SYS_ioctl, fd, req, p);
}

/* The few libdrm calls the runtime makes. */
struct dev { int fd; struct gpu *g; };
int drmOpenRender(int m) { return open_render(m, O_RDWR | O_CLOEXEC); }
int amdgpu_device_initialize(int fd, uint32_t *maj, uint32_t *min, struct dev **out) {
  load(); int m = kind(fd);
  for (int i = 0; i < NG; i++) if (G[i].minor == m) {
    *out = malloc(sizeof **out); (*out)->fd = fcntl(fd, F_DUPFD_CLOEXEC, 3); (*out)->g = &G[i]; *maj = 3; *min = 57; return 0; }
  return -ENODEV;
}
int amdgpu_device_deinitialize(struct dev *d) { if (d) { close(d->fd); free(d); } return 0; }
int amdgpu_device_get_fd(struct dev *d) { return d->fd; }
const char *amdgpu_get_marketing_name(struct dev *d) { return d->g->name; }
int amdgpu_query_gpu_info(struct dev *d, uint32_t *o) { /* leading fields of struct amdgpu_gpu_info */
  memset(o, 0, 96); o[0] = d->g->devid; o[3] = d->g->family; o[4] = d->g->fusion; o[18] = 100000; return 0; }
int amdgpu_query_info(struct dev *d, unsigned id, unsigned size, void *o) { memset(o, 0, size); return 0; }
