#include "formats/json_members.h"

#include <vector>

#include "base/arena.h"
#include "base/limits.h"

namespace opdiff {
namespace {

class MemberBuilder final : public JsonHandler {
 public:
  explicit MemberBuilder(const JsonVisitors& visitors) : visitors_(visitors) {}

  bool saw_object() const { return saw_object_; }

  void Key(std::string_view key) override {
    if (ignored_depth_ == 0) key_ = texts_.Copy(key);
  }

  void Leaf(const JsonLeaf& leaf) override {
    if (ignored_depth_ > 0 || level_ == 0) return;
    JsonLeaf& kept = Add(JsonNode::Kind::kLeaf).leaf;
    kept = leaf;
    const bool needs_text = leaf.type == JsonType::kString || leaf.type == JsonType::kWideInteger;
    kept.text = needs_text ? texts_.Copy(leaf.text) : std::string_view();
    if (open_.empty()) Visit();
  }

  void Open(bool is_object) override {
    if (ignored_depth_ > 0 || (level_ == 0 && !is_object)) {
      ++ignored_depth_;
    } else if (level_ == 0) {
      saw_object_ = true;
      level_ = 1;
    } else if (level_ == 1 && open_.empty() && is_object && visitors_.nested && key_ == visitors_.nested_key) {
      Add(JsonNode::Kind::kObject);
      Visit();
      level_ = 2;
    } else if (open_.size() == kMaxNesting) {
      Add(JsonNode::Kind::kTooDeep);
      ignored_depth_ = 1;
    } else {
      open_.push_back(nodes_.size());
      Add(is_object ? JsonNode::Kind::kObject : JsonNode::Kind::kArray);
    }
  }

  void Close() override {
    if (ignored_depth_ > 0) {
      --ignored_depth_;
    } else if (open_.empty()) {
      --level_;
    } else {
      nodes_[open_.back()].descendants = nodes_.size() - open_.back() - 1;
      open_.pop_back();
      if (open_.empty()) Visit();
    }
  }

 private:
  JsonNode& Add(JsonNode::Kind kind) {
    JsonNode& node = nodes_.emplace_back();
    node.key = key_;
    node.kind = kind;
    key_ = {};
    return node;
  }

  void Visit() {
    (level_ == 1 ? visitors_.member : visitors_.nested)(nodes_.front());
    nodes_.clear();
    texts_.Reset();
  }

  const JsonVisitors& visitors_;
  std::vector<JsonNode> nodes_;
  std::vector<size_t> open_;
  Arena texts_;
  std::string_view key_;
  int level_ = 0;  // 1 in the top-level object, 2 in the nested one.
  size_t ignored_depth_ = 0;
  bool saw_object_ = false;
};

}  // namespace

std::optional<JsonFault> ReadJsonMembers(const ByteSource& source, const JsonVisitors& visitors, Progress* progress) {
  MemberBuilder builder(visitors);
  std::optional<JsonFault> fault = ParseJson(source, 0, source.size_bytes(), builder, progress);
  if (!fault && !builder.saw_object()) return JsonFault{false, 0, "not a JSON object"};
  return fault;
}

}  // namespace opdiff
