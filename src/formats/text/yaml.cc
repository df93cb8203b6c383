#include "formats/text/yaml.h"

#include <yaml.h>

#include <algorithm>
#include <map>
#include <memory>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/text/unicode.h"

namespace opdiff {
namespace {

constexpr std::string_view kNotUtf8 = "\xEF\xBF\xBD";

// Mends invisible characters. Lines end with a line feed. Before a line's first quote, the spaces of web pages and
// of Chinese keyboards become plain ones. A byte that is not UTF-8 becomes kNotUtf8, which harms no comment.
std::string Tidied(std::string_view text) {
  std::string tidy;
  bool quoted = false;
  while (!text.empty()) {
    const size_t length = text.starts_with("\r\n") ? 2 : Utf8Length(text);
    const std::string_view character = text.substr(0, length);
    text.remove_prefix(std::max<size_t>(length, 1));
    // Text in another encoding may happen to spell a control character, which YAML forbids even in a comment.
    if (length == 0 || (length == 2 && character >= "\xC2\x80" && character < "\xC2\xA0")) {
      tidy += kNotUtf8;
    } else if (character[0] == '\r' || character[0] == '\n') {
      tidy += '\n';
      quoted = false;
    } else {
      quoted = quoted || character == "\"" || character == "'";
      tidy += !quoted && (character == "\xC2\xA0" || character == "\xE3\x80\x80") ? " " : character;
    }
  }
  return tidy;
}

std::string_view LineOf(std::string_view text, size_t line) {
  for (; line > 1 && Contains(text, "\n"); --line) text.remove_prefix(text.find('\n') + 1);
  return text.substr(0, text.find('\n'));
}

void NoteKey(const std::string& path, const std::string& key, size_t line, std::map<std::string, size_t>& lines) {
  if (const auto [first, is_new] = lines.emplace(key, line); !is_new) {
    Fail("{}: lines {} and {} both have the key {}; keep one", path, first->second, line, key);
  }
}

bool SpellsNull(std::string_view text) {
  return text.empty() || text == "~" || text == "null" || text == "Null" || text == "NULL";
}

size_t Depth(const YamlNode& node) {
  size_t depth = 0;
  for (const YamlNode& child : node.children) depth = std::max(depth, Depth(child) + 1);
  return depth;
}

struct Size {
  uint64_t values = 0;
  uint64_t text_bytes = 0;
};

struct Anchor {
  YamlNode node;
  Size size;
};

class Loader {
 public:
  explicit Loader(const Path& path) : path_(path.native()), text_(Tidied(ReadWholeText(File(path_)))) {
    if (yaml_parser_initialize(&parser_) == 0) throw std::bad_alloc();
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text_.data()), text_.size());
  }
  Loader(const Loader&) = delete;
  Loader& operator=(const Loader&) = delete;
  ~Loader() { yaml_parser_delete(&parser_); }

  YamlNode Load() {
    YamlNode root;
    while (true) {
      const Event event = Next();
      if (event->type == YAML_STREAM_END_EVENT) break;
      if (event->type != YAML_DOCUMENT_START_EVENT) continue;
      YamlNode document = Build(Next(), 0);
      if (document.kind == YamlNode::Kind::kNull) continue;
      if (root.kind != YamlNode::Kind::kNull)
        Fail("{}: line {}: a second document starts; remove the --- before it", path_, document.line);
      root = std::move(document);
    }
    if (root.kind == YamlNode::Kind::kScalar) FailAt(root.line, "this is not of the form KEY: VALUE");
    return root;
  }

 private:
  struct EventDeleter {
    void operator()(yaml_event_t* event) const {
      yaml_event_delete(event);
      delete event;
    }
  };
  using Event = std::unique_ptr<yaml_event_t, EventDeleter>;

  // The parser often notices a slip only on the line after it.
  [[noreturn]] void FailAt(size_t line, std::string_view problem) const {
    for (size_t at = line; at > 0 && at + 2 > line; --at) {
      const std::string_view text = LineOf(text_, at);
      const size_t start = text.find_first_not_of(' ');
      if (start == std::string_view::npos || text[start] == '#') continue;
      if (text[start] == '\t') Fail("{}: line {}: is indented with a tab; YAML needs spaces", path_, at);
      if (Contains(text, "\xEF\xBC\x9A"))
        Fail("{}: line {}: has a full-width colon; type an ASCII colon and a space", path_, at);
      const size_t colon = text.find(':');
      if (colon + 1 < text.size() && colon != std::string_view::npos && !Contains(text, ": ") &&
          !Contains(text, ":\t") && !text.ends_with(':')) {
        Fail("{}: line {}: needs a space after the colon: {} {}", path_, at, text.substr(start, colon + 1 - start),
             text.substr(colon + 1));
      }
    }
    const std::string_view hint = Contains(LineOf(text_, line), "*") ? "put a text that starts with * in quotes"
                                                                     : "check its indent, colons and quotes";
    Fail("{}: line {}: {}; {}", path_, line, problem, hint);
  }

  Event Next() {
    Event event(new yaml_event_t{});
    if (yaml_parser_parse(&parser_, event.get()) != 0) return event;
    if (parser_.error == YAML_READER_ERROR) {
      const std::string_view before = std::string_view(text_).substr(0, parser_.problem_offset);
      Fail("{}: line {}: holds a control character; remove it, or check that this is the YAML file", path_,
           std::ranges::count(before, '\n') + 1);
    }
    FailAt(parser_.problem_mark.line + 1, parser_.problem != nullptr ? parser_.problem : "it is not valid YAML");
  }

  static const char* Text(const yaml_char_t* text) {
    return text == nullptr ? "" : reinterpret_cast<const char*>(text);
  }

  void AddMember(YamlNode key, std::map<std::string, size_t>& lines, YamlNode& map, size_t depth) {
    if (!key.children.empty()) FailAt(key.line, "a key must be plain text");
    NoteKey(path_, key.text, key.line, lines);
    YamlNode& member = map.children.emplace_back(Build(Next(), depth + 1));
    member.key = std::move(key.text);
    member.line = key.line;
  }

  // Aliases can make a few lines stand for billions of values.
  void Count(Size more, size_t depth, size_t line) {
    built_.values += more.values;
    built_.text_bytes += more.text_bytes;
    if (depth > kMaxNesting || built_.values > kMaxYamlValues || built_.text_bytes > kMaxRepeatedBytes.Of(text_.size()))
      Fail("{}: line {}: is nested or repeated too much; simplify it", path_, line);
  }

  YamlNode Build(const Event& event, size_t depth) {
    YamlNode node{.line = event->start_mark.line + 1};
    const Size before = built_;
    Count({.values = 1}, depth, node.line);
    std::string anchor;
    if (event->type == YAML_ALIAS_EVENT) {
      const auto found = anchors_.find(Text(event->data.alias.anchor));
      if (found == anchors_.end()) FailAt(node.line, "an alias has no anchor");
      Count(found->second.size, depth + Depth(found->second.node), node.line);
      return found->second.node;
    }
    if (event->type == YAML_SCALAR_EVENT) {
      anchor = Text(event->data.scalar.anchor);
      node.text.assign(Text(event->data.scalar.value), event->data.scalar.length);
      Count({.text_bytes = node.text.size()}, depth, node.line);
      if (Contains(node.text, kNotUtf8))
        Fail("{}: line {}: is not UTF-8 text; save the file as UTF-8", path_, node.line);
      const bool is_null = event->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && SpellsNull(node.text);
      node.kind = is_null ? YamlNode::Kind::kNull : YamlNode::Kind::kScalar;
    } else {
      const bool is_map = event->type == YAML_MAPPING_START_EVENT;
      anchor = Text(is_map ? event->data.mapping_start.anchor : event->data.sequence_start.anchor);
      node.kind = is_map ? YamlNode::Kind::kMap : YamlNode::Kind::kList;
      std::map<std::string, size_t> lines;
      for (Event next = Next(); next->type != YAML_MAPPING_END_EVENT && next->type != YAML_SEQUENCE_END_EVENT;
           next = Next()) {
        is_map ? AddMember(Build(next, depth + 1), lines, node, depth)
               : node.children.push_back(Build(next, depth + 1));
      }
    }
    if (anchor.empty()) return node;
    const Size size{built_.values - before.values, built_.text_bytes - before.text_bytes};
    Count({.text_bytes = size.text_bytes + size.values * sizeof(YamlNode)}, depth, node.line);  // For the copy.
    anchors_[anchor] = {node, size};
    return node;
  }

  std::string path_;
  std::string text_;
  yaml_parser_t parser_{};
  std::map<std::string, Anchor> anchors_;
  Size built_;
};

}  // namespace

YamlNode ReadYaml(const Path& path) { return Loader(path).Load(); }

std::string Keyword(std::string_view typed) {
  std::string word = Lowercase(Trimmed(typed));
  std::ranges::replace(word, '-', '_');
  return word;
}

std::vector<YamlNode> KeywordMembers(const Path& path, const YamlNode& map) {
  std::vector<YamlNode> members = map.children;
  std::map<std::string, size_t> lines;
  for (YamlNode& member : members) {
    member.key = Keyword(member.key);
    if (map.kind == YamlNode::Kind::kMap) NoteKey(path.native(), member.key, member.line, lines);
  }
  return members;
}

}  // namespace opdiff
