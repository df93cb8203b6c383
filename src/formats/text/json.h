#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "base/bytes.h"
#include "base/progress.h"

namespace opdiff {

// kWideInteger lies beyond int64_t: its digits are in `text`.
enum class JsonType : uint8_t { kNull, kBool, kInteger, kWideInteger, kFloat, kString };

// A value that is neither an object nor an array. `text` is valid only during the call that receives it.
struct JsonLeaf {
  JsonType type = JsonType::kNull;
  int64_t integer = 0;    // Also holds a bool.
  double real = 0;        // Set for every number.
  std::string_view text;  // A string's content, or a number as it was written.
};

// Receives a JSON document piece by piece. A handler may throw Error.
class JsonHandler {
 public:
  JsonHandler() = default;
  JsonHandler(const JsonHandler&) = delete;
  JsonHandler& operator=(const JsonHandler&) = delete;
  virtual ~JsonHandler() = default;

  virtual void Key(std::string_view key) = 0;
  virtual void Leaf(const JsonLeaf& leaf) = 0;
  virtual void Open(bool is_object) = 0;
  virtual void Close() = 0;
};

struct JsonFault {
  bool truncated = false;
  uint64_t offset_bytes = 0;
  std::string what;  // Such as "truncated at byte 812" or "invalid JSON at line 3 (byte 40): ...".
};

// Streams bytes [offset, offset + count) of `source` to the handler, in constant memory and at any depth of nesting.
// Accepts what Python writes (NaN, Infinity, lone surrogates, integers of any size) and a UTF-8 BOM. The handler
// has received everything before a fault.
std::optional<JsonFault> ParseJson(const ByteSource& source, uint64_t offset, uint64_t count, JsonHandler& handler,
                                   Progress* progress = nullptr);

// Appends `text` as a JSON string. Bytes that are not UTF-8 become U+FFFD.
void AppendJsonString(std::string& out, std::string_view text);
std::string JsonString(std::string_view text);
// Appends strict JSON: a number, or the string "nan", "inf" or "-inf".
void AppendJsonNumber(std::string& out, double value);

}  // namespace opdiff
