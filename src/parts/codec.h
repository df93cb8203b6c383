#pragma once

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <tuple>
#include <utility>
#include <vector>

#include "base/bytes.h"

// Plain data as bytes. docs/clusters.md describes the encoding; saved.cc lists the fields.
namespace opdiff::codec {

// The bytes are not what they should be. The catcher knows the file.
struct Malformed {};

// Specialised for each struct: Of(value) ties its saved fields, in the file's order.
template <typename Struct>
struct Fields;

template <typename Struct>
concept HasFields = requires(Struct& value) {
  Fields<Struct>::Of(value);
};

// Compilers spell a value that is no enumerator as a cast.
template <auto kValue>
constexpr bool IsEnumerator() {
  return std::string_view(__PRETTY_FUNCTION__).find("= (") == std::string_view::npos;
}

// Of an enum that counts from 0.
template <typename Enum, uint8_t kFirst = 0>
constexpr uint64_t EnumeratorCount() {
  if constexpr (IsEnumerator<static_cast<Enum>(kFirst)>()) {
    return EnumeratorCount<Enum, kFirst + 1>();
  } else {
    return kFirst;
  }
}

class Encoder {
 public:
  std::string Take() && { return std::move(bytes_); }

  template <typename Value>
  void Put(const Value& value) {
    if constexpr (HasFields<Value>) {
      const auto fields = Fields<Value>::Of(value);
      PutCount(std::tuple_size_v<decltype(fields)>);
      std::apply([&](const auto&... field) { (Put(field), ...); }, fields);
    } else if constexpr (std::floating_point<Value>) {
      bytes_.append(reinterpret_cast<const char*>(&value), sizeof(value));
    } else if constexpr (std::signed_integral<Value>) {
      const auto wide = static_cast<int64_t>(value);
      PutCount(static_cast<uint64_t>(wide) << 1 ^ static_cast<uint64_t>(wide >> 63));
    } else {
      static_assert(std::unsigned_integral<Value> || std::is_enum_v<Value>, "list its fields in parts/saved.cc");
      PutCount(static_cast<uint64_t>(value));
    }
  }
  void Put(const std::string& text) {
    PutCount(text.size());
    bytes_ += text;
  }
  template <typename Item>
  void Put(const std::vector<Item>& items) {
    PutCount(items.size());
    for (const Item& item : items) Put(item);
  }
  template <typename Item>
  void Put(const std::optional<Item>& item) {
    Put(item.has_value());
    if (item) Put(*item);
  }
  template <typename Item>
  void Put(const std::pair<Item, Item>& pair) {
    Put(pair.first);
    Put(pair.second);
  }

 private:
  void PutCount(uint64_t count) {
    for (; count >= 0x80; count >>= 7) bytes_ += static_cast<char>(count | 0x80);
    bytes_ += static_cast<char>(count);
  }

  std::string bytes_;
};

// Throws Malformed rather than pass the end, or give a value that its type does not have.
class Decoder {
 public:
  // A byte can stand for a large struct, so lists may take only `allowance_bytes` of memory.
  Decoder(std::string_view bytes, uint64_t allowance_bytes) : bytes_(bytes), allowance_bytes_(allowance_bytes) {}

  bool AtEnd() const { return bytes_.empty(); }

  template <typename Value>
  void Get(Value& value) {
    if constexpr (HasFields<Value>) {
      const auto fields = Fields<Value>::Of(value);
      // Fields that were added since it was written keep their defaults.
      const uint64_t saved = GetCount(std::tuple_size_v<decltype(fields)>);
      uint64_t index = 0;
      std::apply([&](auto&... field) { ((index++ < saved ? Get(field) : void()), ...); }, fields);
    } else if constexpr (std::floating_point<Value>) {
      value = LoadUnaligned<Value>(Take(sizeof(value)).data());
    } else if constexpr (std::signed_integral<Value>) {
      const uint64_t folded = GetCount(std::numeric_limits<std::make_unsigned_t<Value>>::max());
      value = static_cast<Value>(folded >> 1 ^ (0 - (folded & 1)));
    } else if constexpr (std::is_enum_v<Value>) {
      static_assert(EnumeratorCount<Value>() > 0);
      value = static_cast<Value>(GetCount(EnumeratorCount<Value>() - 1));
    } else {
      value = static_cast<Value>(GetCount(std::numeric_limits<Value>::max()));
    }
  }
  void Get(std::string& text) { text = Take(GetCount(bytes_.size())); }
  template <typename Item>
  void Get(std::vector<Item>& items) {
    const uint64_t count = GetCount(std::min<uint64_t>(bytes_.size(), allowance_bytes_ / sizeof(Item)));
    allowance_bytes_ -= count * sizeof(Item);
    items.resize(count);
    for (Item& item : items) Get(item);
  }
  template <typename Item>
  void Get(std::optional<Item>& item) {
    if (GetCount(1) == 1) Get(item.emplace());
  }
  template <typename Item>
  void Get(std::pair<Item, Item>& pair) {
    Get(pair.first);
    Get(pair.second);
  }

 private:
  std::string_view Take(uint64_t count) {
    if (count > bytes_.size()) throw Malformed();
    const std::string_view taken = bytes_.substr(0, count);
    bytes_.remove_prefix(count);
    return taken;
  }

  uint64_t GetCount(uint64_t most) {
    uint64_t count = 0;
    for (int shift = 0; shift < 64; shift += 7) {
      const auto byte = static_cast<uint8_t>(Take(1)[0]);
      count |= uint64_t{byte & 0x7fU} << shift;
      if (byte < 0x80 && count <= most) return count;
      if (byte < 0x80) break;
    }
    throw Malformed();
  }

  std::string_view bytes_;
  uint64_t allowance_bytes_;
};

}  // namespace opdiff::codec
