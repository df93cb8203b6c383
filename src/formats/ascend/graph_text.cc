#include "formats/ascend/graph_text.h"

#include <algorithm>
#include <vector>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/byte_range.h"

namespace opdiff::ascend {
namespace {

// Only a constant's data is longer, and nothing reads that.
constexpr size_t kMostTextBytes = 64 << 10;
constexpr int kEnd = -1;
constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";

bool IsInName(int c) { return (c >= 'a' && c <= 'z') || (c >= '0' && c <= '9') || c == '_'; }
bool IsInWord(int c) { return IsInName(c) || (c >= 'A' && c <= 'Z') || c == '.' || c == '-' || c == '+'; }

// The text repeats these fields where JSON has one array.
bool IsRepeated(std::string_view field) {
  return IsOneOf(field, {"graph", "op", "input", "input_desc", "output_desc", "attr", "dim", "subgraph_name"});
}

class Parser {
 public:
  Parser(const std::shared_ptr<const ByteSource>& file, JsonHandler& handler)
      : range_(WholeOf(file)), cursor_(range_), handler_(handler) {
    if (file->FirstBytes(kByteOrderMark.size()) == kByteOrderMark) cursor_.Skip(kByteOrderMark.size());
    Advance();
  }

  void Parse() {
    handler_.Open(true);
    for (SkipSpace(); next_ != kEnd; SkipSpace()) {
      if (next_ == '}' && !open_.empty()) {
        Advance();
        CloseBlock();
      } else {
        Field();
      }
    }
    if (!open_.empty()) Refuse();
    handler_.Close();
  }

 private:
  void Advance() {
    line_ += next_ == '\n' ? 1 : 0;
    next_ = cursor_.AtEnd() ? kEnd : cursor_.Byte();
  }

  void SkipSpace() {
    for (bool in_comment = false; next_ != kEnd; Advance()) {
      in_comment = next_ == '#' || (in_comment && next_ != '\n');
      if (!in_comment && next_ != ' ' && next_ != '\n' && next_ != '\r' && next_ != '\t') return;
    }
  }

  [[noreturn]] void Refuse() const {
    Fail("{}: {} line {}; copy it again, or dump the graph again", range_.source->name(),
         next_ == kEnd ? "is truncated in" : "is no graph in protobuf's text format, from", line_);
  }

  void Keep(int c) {
    if (text_.size() < kMostTextBytes) text_ += static_cast<char>(c);
  }

  void Word() {
    text_.clear();
    for (; IsInWord(next_); Advance()) Keep(next_);
    if (text_.empty()) Refuse();
  }

  // The byte that a backslash stands for. Protobuf writes all that are not ASCII in octal.
  int Escaped() {
    int code = 0;
    int digits = 0;
    for (; digits < 3 && next_ >= '0' && next_ <= '7'; ++digits, Advance()) code = 8 * code + (next_ - '0');
    if (digits > 0) return code;
    code = next_ == 'n' ? '\n' : next_ == 't' ? '\t' : next_ == 'r' ? '\r' : next_;
    Advance();
    return code;
  }

  void Quoted() {
    text_.clear();
    for (Advance(); next_ != '"';) {
      if (next_ == kEnd || next_ == '\n') Refuse();
      const int c = next_;
      Advance();
      Keep(c == '\\' ? Escaped() : c);
    }
    Advance();
  }

  void Field() {
    Word();
    const std::string field = text_;
    SkipSpace();
    const bool has_colon = next_ == ':';
    if (has_colon) Advance();
    SkipSpace();
    if (next_ == '{') return OpenBlock(field);
    if (!has_colon) Refuse();
    const bool is_quoted = next_ == '"';
    is_quoted ? Quoted() : Word();
    const bool is_bool = !is_quoted && (text_ == "true" || text_ == "false");
    handler_.Key(field);
    if (IsRepeated(field)) handler_.Open(false);
    // A number stays a text, as 64-bit ones do in protobuf's JSON.
    handler_.Leaf({is_bool ? JsonType::kBool : JsonType::kString, text_ == "true" ? 1 : 0, 0, text_});
    if (IsRepeated(field)) handler_.Close();
  }

  void OpenBlock(std::string_view field) {
    if (open_.size() == kMaxNesting) Refuse();
    Advance();
    if (open_.empty() && field == "op" && !std::exchange(is_bare_, true)) {
      handler_.Key("graph");
      handler_.Open(false);
      handler_.Open(true);
    }
    handler_.Key(field);
    if (IsRepeated(field)) handler_.Open(false);
    handler_.Open(true);
    open_.push_back(IsRepeated(field));
  }

  void CloseBlock() {
    handler_.Close();
    if (open_.back()) handler_.Close();
    open_.pop_back();
  }

  ByteRange range_;
  ByteCursor cursor_;
  JsonHandler& handler_;
  int next_ = 0;
  uint64_t line_ = 1;
  std::string text_;
  std::vector<bool> open_;  // For each open block, whether an array lies around it.
  bool is_bare_ = false;    // The operators stand at the top, so their graph was opened for them, and stays open.
};

}  // namespace

bool LooksLikeGraphText(const ByteSource& file) {
  const std::string head = file.FirstBytes(64);
  std::string_view text = head;
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());
  const std::string_view field = text.substr(0, text.find_first_of(" :{"));
  return field.size() < text.size() && IsOneOf(field, {"name", "op", "graph", "attr", "version", "input", "output"});
}

void ParseGraphText(const std::shared_ptr<const ByteSource>& file, JsonHandler& handler) {
  Parser(file, handler).Parse();
}

}  // namespace opdiff::ascend
