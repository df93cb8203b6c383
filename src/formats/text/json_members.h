#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string_view>
#include <vector>

#include "base/bytes.h"
#include "formats/text/json.h"

namespace opdiff {

// One value of a small tree whose nodes lie in one array, each followed by its descendants.
struct JsonNode {
  enum class Kind : uint8_t { kLeaf, kArray, kObject, kTooDeep };  // kTooDeep stands for what lies past kMaxNesting.

  class Iterator {
   public:
    explicit Iterator(const JsonNode* node) : node_(node) {}
    const JsonNode& operator*() const { return *node_; }
    void operator++() { node_ += node_->descendants + 1; }
    bool operator==(const Iterator&) const = default;

   private:
    const JsonNode* node_;
  };

  std::string_view key;  // Empty in an array.
  JsonLeaf leaf;
  size_t descendants = 0;
  Kind kind = Kind::kLeaf;

  bool IsObject() const { return kind == Kind::kObject; }
  bool IsArray() const { return kind == Kind::kArray; }
  bool Is(JsonType type) const { return kind == Kind::kLeaf && leaf.type == type; }

  // Over the children.
  Iterator begin() const { return Iterator(this + 1); }              // NOLINT(readability-identifier-naming)
  Iterator end() const { return Iterator(this + 1 + descendants); }  // NOLINT(readability-identifier-naming)

  // The member of that name, or null.
  const JsonNode* Find(std::string_view name) const {
    for (const JsonNode& child : *this) {
      if (child.key == name) return &child;
    }
    return nullptr;
  }
};

// The node is valid only during the call.
using JsonVisitor = std::function<void(const JsonNode&)>;

struct JsonVisitors {
  JsonVisitor member;  // Receives each member of the top-level object.
  // If the member of this name is an object, `member` receives it empty, and its own members go to `nested`.
  std::string_view nested_key;
  JsonVisitor nested;
};

// Streams a JSON object, holding one member in memory at a time. Only whole members are visited.
std::optional<JsonFault> ReadJsonMembers(const ByteSource& source, const JsonVisitors& visitors,
                                         Progress* progress = nullptr);

// Cuts an indented JSON object whose last member, `key`, is a large object of objects, so that threads can parse it.
// Each piece is a document with a share of that member, and the first also has the members before it. They borrow
// `source`. There are none if it is small, or not indented.
//
// The cuts are guessed from the indentation. They were right if each piece is valid JSON, `key` ends the first, and
// the others have nothing else.
std::vector<std::unique_ptr<ByteSource>> CutJson(const ByteSource& source, std::string_view key);

}  // namespace opdiff
