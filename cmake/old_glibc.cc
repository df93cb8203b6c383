#include <cstddef>
#include <random>

// Debian's expat salts its hashes with this function, which glibc has only since 2.36.
extern "C" void arc4random_buf(void* buffer, size_t size) noexcept {  // NOLINT(readability-*)
  std::random_device device;
  for (size_t i = 0; i < size; ++i) static_cast<unsigned char*>(buffer)[i] = device();
}
