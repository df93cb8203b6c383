// For LD_PRELOAD: asks a test before each call on a file, so that it can act at an exact moment, or fail the call.
//
// A question is "CALL PATH", on the packet socket whose number is in FILE_CALLS_SOCKET. The answer is one byte: 0 to go
// on, 255 to stop this thread for ever, or an errno value.
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(name)*)dlsym(RTLD_NEXT, #name))

enum { kHang = 255, kLongestPath = 4096 };

static int test = -1;
static pid_t program = -1;
static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;

// The program's children are left alone.
__attribute__((constructor)) static void Start(void) {
  test = atoi(getenv("FILE_CALLS_SOCKET"));
  fcntl(test, F_SETFD, FD_CLOEXEC);
  unsetenv("LD_PRELOAD");
  program = getpid();
}

static int Refused(const char* call, const char* path) {
  if (getpid() != program) return 0;
  char question[kLongestPath + 16];
  snprintf(question, sizeof(question), "%s %s", call, path);
  unsigned char answer = 0;
  pthread_mutex_lock(&turn);
  if (send(test, question, strlen(question), MSG_NOSIGNAL) > 0) recv(test, &answer, 1, 0);
  pthread_mutex_unlock(&turn);
  while (answer == kHang) pause();
  if (answer != 0) errno = answer;
  return answer != 0;
}

static int RefusedOn(const char* call, int descriptor) {
  char link[32];
  char path[kLongestPath] = "";
  snprintf(link, sizeof(link), "/proc/self/fd/%d", descriptor);
  return descriptor > STDERR_FILENO && readlink(link, path, sizeof(path) - 1) > 0 && Refused(call, path);
}

int open(const char* path, int flags, ...) {
  va_list rest;
  va_start(rest, flags);
  const int mode = flags & O_CREAT ? va_arg(rest, int) : 0;
  va_end(rest);
  return Refused(flags & O_CREAT ? "create" : "open", path) ? -1 : REAL(open)(path, flags, mode);
}

ssize_t pread(int descriptor, void* out, size_t count, off_t offset) {
  return RefusedOn("read", descriptor) ? -1 : REAL(pread)(descriptor, out, count, offset);
}

ssize_t write(int descriptor, const void* bytes, size_t count) {
  return RefusedOn("write", descriptor) ? -1 : REAL(write)(descriptor, bytes, count);
}

int rename(const char* from, const char* to) { return Refused("rename", to) ? -1 : REAL(rename)(from, to); }
