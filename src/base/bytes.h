#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>

namespace opdiff {

static_assert(std::endian::native == std::endian::little, "opdiff supports little-endian machines only");

// Reads a T from memory of any alignment.
template <typename T>
T LoadUnaligned(const void* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof(T));
  return value;
}

// a * b + c, or nothing if that overflows.
inline std::optional<uint64_t> CheckedMulAdd(uint64_t a, uint64_t b, uint64_t c) {
  uint64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, c, &result)) return std::nullopt;
  return result;
}

// Bytes with a name: a file, a part of one, a compressed member, or memory. Thread-safe.
class ByteSource {
 public:
  ByteSource() = default;
  ByteSource(const ByteSource&) = delete;
  ByteSource& operator=(const ByteSource&) = delete;
  virtual ~ByteSource() = default;

  // How messages name these bytes.
  virtual const std::string& name() const = 0;
  virtual uint64_t size_bytes() const = 0;
  // Whether reading out of order is costly, as in a compressed stream.
  virtual bool sequential() const { return false; }
  // All the bytes if they lie in memory, else null.
  virtual const std::byte* resident() const { return nullptr; }
  // Whether name() is the path of a file that holds just these bytes.
  virtual bool is_file() const { return false; }

  // Throws unless the range lies within the source.
  void Require(uint64_t offset, uint64_t count) const;
  // Fills `out`, or throws.
  void Read(uint64_t offset, size_t count, void* out) const;
  // Checks the range before it allocates.
  std::string ReadString(uint64_t offset, uint64_t count) const;
  // So many, or all if there are fewer.
  std::string FirstBytes(uint64_t count) const;

 private:
  virtual void ReadChecked(uint64_t offset, size_t count, void* out) const = 0;
};

class MemorySource final : public ByteSource {
 public:
  MemorySource(std::string name, std::string bytes) : name_(std::move(name)), bytes_(std::move(bytes)) {}

  const std::string& name() const override { return name_; }
  uint64_t size_bytes() const override { return bytes_.size(); }
  const std::byte* resident() const override { return reinterpret_cast<const std::byte*>(bytes_.data()); }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override;

  std::string name_;
  std::string bytes_;
};

}  // namespace opdiff
