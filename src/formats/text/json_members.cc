#include "formats/text/json_members.h"

#include <algorithm>
#include <string>

#include "base/arena.h"
#include "base/format.h"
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

constexpr uint64_t kPieceBytes = 2 << 20;
// Holds several records of a dump. Where it holds no end of one, a piece grows.
constexpr uint64_t kWindowBytes = 16 << 10;

// Bytes [first, end) of a source, between two texts.
class Piece final : public ByteSource {
 public:
  Piece(const ByteSource& source, std::string before, uint64_t first, uint64_t end, std::string after)
      : source_(source), before_(std::move(before)), first_(first), size_(end - first), after_(std::move(after)) {}

  const std::string& name() const override { return source_.name(); }
  uint64_t size_bytes() const override { return before_.size() + size_ + after_.size(); }

 private:
  void ReadChecked(uint64_t offset, size_t count, void* out) const override {
    char* at = static_cast<char*>(out);
    const char* const end = at + count;
    const uint64_t after_offset = before_.size() + size_;
    if (offset < before_.size()) at += before_.copy(at, count, offset);
    if (const uint64_t place = offset + count - (end - at); at < end && place < after_offset) {
      const size_t inside = std::min<uint64_t>(end - at, after_offset - place);
      source_.Read(first_ + place - before_.size(), inside, at);
      at += inside;
    }
    if (at < end) after_.copy(at, end - at, offset + count - (end - at) - after_offset);
  }

  const ByteSource& source_;
  std::string before_;
  uint64_t first_;
  uint64_t size_;
  std::string after_;
};

std::string Window(const ByteSource& source, uint64_t offset) {
  return source.ReadString(offset, std::min(kWindowBytes, source.size_bytes() - offset));
}

// What stands between two members of the object that `opening` starts. Empty unless each has its own line.
std::string Seam(std::string_view head, std::string_view opening) {
  const size_t start = head.find(opening);
  if (start == std::string_view::npos) return "";
  head.remove_prefix(start + opening.size());
  const std::string_view space = head.substr(0, head.find_first_not_of(" \t\r\n"));
  return space.find('\n') == std::string_view::npos ? "" : Format("}},{}\"", space);
}

}  // namespace

std::optional<JsonFault> ReadJsonMembers(const ByteSource& source, const JsonVisitors& visitors, Progress* progress) {
  MemberBuilder builder(visitors);
  std::optional<JsonFault> fault = ParseJson(source, 0, source.size_bytes(), builder, progress);
  if (!fault && !builder.saw_object()) return JsonFault{false, 0, "not a JSON object"};
  return fault;
}

std::vector<std::unique_ptr<ByteSource>> CutJson(const ByteSource& source, std::string_view key) {
  std::vector<std::unique_ptr<ByteSource>> pieces;
  if (source.size_bytes() < 2 * kPieceBytes) return pieces;
  const std::string opening = Format("\"{}\": {{", key);
  const std::string seam = Seam(Window(source, 0), opening);
  uint64_t first = 0;
  const auto add = [&](uint64_t end, std::string after) {
    pieces.push_back(std::make_unique<Piece>(source, first == 0 ? "" : "{" + opening, first, end, std::move(after)));
    first = end + 1;
  };
  for (uint64_t at = kPieceBytes; !seam.empty() && at < source.size_bytes(); at += kPieceBytes) {
    if (const size_t found = Window(source, at).find(seam); found != std::string::npos) add(at + found + 1, "}}");
  }
  if (!pieces.empty()) add(source.size_bytes(), "");
  return pieces;
}

}  // namespace opdiff
