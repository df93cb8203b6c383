// A stand-in for network storage, for LD_PRELOAD: each read at an offset takes a millisecond longer.

#include <dlfcn.h>
#include <sys/types.h>

#include <atomic>
#include <cstdio>
#include <ctime>

namespace {

struct Counter {
  std::atomic<int> in_flight = 0;
  std::atomic<int> most = 0;

  ~Counter() {
    if (most > 0) std::fprintf(stderr, "reads in flight: %d\n", most.load());
  }
} counter;

}  // namespace

// NOLINTNEXTLINE(readability-identifier-naming): the C library's names.
extern "C" __attribute__((visibility("default"))) ssize_t pread(int fd, void* buf, size_t nbytes, off_t offset) {
  static const auto kReal = reinterpret_cast<decltype(&pread)>(dlsym(RTLD_NEXT, "pread"));
  const int now = ++counter.in_flight;
  for (int most = counter.most; now > most && !counter.most.compare_exchange_weak(most, now);) {
  }
  const timespec latency{.tv_sec = 0, .tv_nsec = 1'000'000};
  nanosleep(&latency, nullptr);
  --counter.in_flight;
  return kReal(fd, buf, nbytes, offset);
}
