#pragma once

#include <algorithm>
#include <array>
#include <concepts>
#include <cstdint>
#include <limits>
#include <optional>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

// Plain data as protobuf messages. docs/clusters.md describes the encoding, and saved.cc gives the numbers.
namespace opdiff::codec {

// The bytes are not what they should be. The catcher knows the file.
struct Malformed : protozero::exception {};

// A frame is a message of one field, so that it cannot lose its end unnoticed.
inline constexpr uint32_t kContentTag = 1;
// A list is a message of its length and its items.
inline constexpr uint32_t kLengthTag = 1;
inline constexpr uint32_t kItemTag = 2;

// Each struct has a specialisation, whose Of(value) gives a tuple with a Tagged for each member.
template <typename Struct>
struct Fields;

// Each enum has a specialisation. An enumerator is saved as its first position in it.
template <typename Enum>
constexpr auto kEnumerators = nullptr;

template <uint32_t kNumber, typename Member>
struct Tagged {
  static constexpr uint32_t kTag = kNumber;  // It is 0 if the member is not saved.
  Member& member;
};

template <uint32_t kNumber, typename Member>
Tagged<kNumber, Member> Tag(Member& member) {
  return {member};
}

auto Unsaved(auto& member) { return Tag<0>(member); }

struct AnyMember {
  template <typename Member>
  operator Member() const;  // NOLINT(google-explicit-constructor)
};

template <typename Struct, typename... Members>
concept TakesSoMany = requires {
  Struct{std::conditional_t<true, AnyMember, Members>()...};
};

// Calls `visit` with each field until it returns true, and returns whether it did.
template <typename Struct>
bool AnyField(Struct& value, auto visit) {
  using Plain = std::remove_const_t<Struct>;
  const auto visit_all = [&]<typename... Field>(Field... field) {
    static_assert(!std::is_aggregate_v<Plain> || (TakesSoMany<Plain, Field...> && !TakesSoMany<Plain, Field..., void>),
                  "give each member a Tag in parts/saved.cc, or call it Unsaved");
    constexpr std::array kTags = {Field::kTag...};
    static_assert(((Field::kTag == 0 || std::ranges::count(kTags, Field::kTag) == 1) && ...), "a tag is used twice");
    return (visit(field) || ...);
  };
  return std::apply(visit_all, Fields<Plain>::Of(value));
}

template <typename Value>
concept List = std::same_as<Value, std::vector<typename Value::value_type>>;
template <typename Value>
concept Optional = std::same_as<Value, std::optional<typename Value::value_type>>;

// It writes default values too, so that the defaults of the structs are no part of the format.
template <typename Value>
void Put(protozero::pbf_writer& out, uint32_t tag, const Value& value) {
  if constexpr (std::same_as<Value, std::string>) {
    out.add_string(tag, value);
  } else if constexpr (std::same_as<Value, float>) {
    out.add_float(tag, value);
  } else if constexpr (std::same_as<Value, double>) {
    out.add_double(tag, value);
  } else if constexpr (std::signed_integral<Value>) {
    out.add_sint64(tag, value);
  } else if constexpr (std::unsigned_integral<Value>) {
    out.add_uint64(tag, value);
  } else if constexpr (std::is_enum_v<Value>) {
    out.add_uint64(tag, std::ranges::find(kEnumerators<Value>, value) - kEnumerators<Value>.begin());
  } else if constexpr (Optional<Value>) {
    if (value) Put(out, tag, *value);
  } else if constexpr (List<Value>) {
    protozero::pbf_writer list(out, tag);
    list.add_uint64(kLengthTag, value.size());
    for (const auto& item : value) Put(list, kItemTag, item);
  } else {
    protozero::pbf_writer message(out, tag);
    AnyField(value, [&]<typename Field>(Field field) {
      if constexpr (Field::kTag != 0) Put(message, Field::kTag, field.member);
      return false;
    });
  }
}

// It throws a protozero::exception rather than pass the end, or give a value that its type does not have.
class Decoder {
 public:
  // A few bytes can stand for a large struct, so lists may take only `allowance_bytes` of memory.
  explicit Decoder(uint64_t allowance_bytes) : allowance_bytes_(allowance_bytes) {}

  // Moves to the next field with that tag, which there must be.
  static protozero::pbf_reader& Next(protozero::pbf_reader& in, uint32_t tag) {
    if (!in.next(tag)) throw Malformed();
    return in;
  }

  // Reads the field at which `in` stands.
  template <typename Value>
  void Get(protozero::pbf_reader& in, Value& value) {
    if constexpr (std::same_as<Value, std::string>) {
      value = As(in, Wire::length_delimited).get_string();
    } else if constexpr (std::same_as<Value, float>) {
      value = As(in, Wire::fixed32).get_float();
    } else if constexpr (std::same_as<Value, double>) {
      value = As(in, Wire::fixed64).get_double();
    } else if constexpr (std::signed_integral<Value>) {
      value = protozero::decode_zigzag64(GetCount(in, std::numeric_limits<std::make_unsigned_t<Value>>::max()));
    } else if constexpr (std::unsigned_integral<Value>) {
      value = static_cast<Value>(GetCount(in, std::numeric_limits<Value>::max()));
    } else if constexpr (std::is_enum_v<Value>) {
      value = kEnumerators<Value>[GetCount(in, kEnumerators<Value>.size() - 1)];
    } else if constexpr (Optional<Value>) {
      Get(in, value.emplace());
    } else if constexpr (List<Value>) {
      GetItems(As(in, Wire::length_delimited).get_message(), value);
    } else {
      GetFields(As(in, Wire::length_delimited).get_message(), value);
    }
  }

 private:
  using Wire = protozero::pbf_wire_type;

  // The reader only asserts this.
  static protozero::pbf_reader& As(protozero::pbf_reader& in, Wire type) {
    if (in.wire_type() != type) throw Malformed();
    return in;
  }

  static uint64_t GetCount(protozero::pbf_reader& in, uint64_t most) {
    const uint64_t count = As(in, Wire::varint).get_uint64();
    if (count > most) throw Malformed();
    return count;
  }

  template <typename Item>
  void GetItems(protozero::pbf_reader list, std::vector<Item>& items) {
    const uint64_t most = std::min<uint64_t>(list.length(), allowance_bytes_ / sizeof(Item));
    items = std::vector<Item>(GetCount(Next(list, kLengthTag), most));
    allowance_bytes_ -= items.size() * sizeof(Item);
    for (Item& item : items) Get(Next(list, kItemTag), item);
    if (list.next(kItemTag)) throw Malformed();
  }

  // A field that the message lacks keeps its default.
  template <typename Struct>
  void GetFields(protozero::pbf_reader message, Struct& value) {
    const auto take = [&]<typename Field>(Field field) {
      if (message.tag() != Field::kTag) return false;
      if constexpr (Field::kTag != 0) Get(message, field.member);
      return true;
    };
    while (message.next()) {
      if (!AnyField(value, take)) message.skip();
    }
  }

  uint64_t allowance_bytes_;
};

}  // namespace opdiff::codec
