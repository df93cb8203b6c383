#include "formats/polygraphy/saved.h"

#include <algorithm>
#include <set>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/text/base64.h"
#include "formats/text/json_members.h"

namespace opdiff::polygraphy {
namespace {

constexpr uint64_t kPieceBytes = 256 << 10;
constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kMark = "\xEF\xBB\xBF";

// A JSON parser would hold each array's text in memory. So it gets the file with a number in place of each such text,
// as the one member of an object.
class Outline {
 public:
  explicit Outline(const std::shared_ptr<const ByteSource>& source) : source_(source) {
    for (uint64_t at = source->FirstBytes(kMark.size()) == kMark ? kMark.size() : 0; at < source->size_bytes();) {
      const std::string piece = source->ReadString(at, std::min(kPieceBytes, source->size_bytes() - at));
      for (size_t used = 0; used < piece.size();)
        used += in_array_ ? SkipArray(std::string_view(piece).substr(used)) : Copy(piece[used], at + used);
      at += piece.size();
      if (json_.size() > kMaxHeaderBytes || texts_.size() > kMaxArrays) {
        Fail("{}: has over {} arrays, or {} MiB besides them; save the iterations to a folder", source->name(),
             Grouped(kMaxArrays), kMaxHeaderBytes >> 20);
      }
    }
    if (in_string_ || in_array_ || depth_ > 0)
      Fail("{}: is truncated at byte {}; copy or save it again", source->name(), source->size_bytes());
    json_ += '}';
  }

  const std::string& json() const { return json_; }

  // Null unless the node stands for a text that was taken out.
  const ByteRange* TextOf(const JsonNode& node) const {
    const std::optional<int64_t> index = node.Is(JsonType::kString) ? ParseCount(node.leaf.text) : std::nullopt;
    return index && *index < std::ssize(texts_) ? &texts_[*index] : nullptr;
  }

 private:
  static constexpr size_t kMaxArrays = size_t{1} << 20;

  bool FollowsArrayKey() const {
    std::string_view before = json_;
    before = before.substr(0, before.find_last_not_of(kSpace) + 1);
    if (!before.ends_with(':')) return false;
    before = before.substr(0, before.find_last_not_of(kSpace, before.size() - 2) + 1);
    return before.ends_with("\"array\"") || before.ends_with("\"tensor\"");
  }

  size_t Copy(char c, uint64_t offset) {
    if (in_string_) {
      in_string_ = escaped_ || c != '"';
      escaped_ = !escaped_ && c == '\\';
    } else if (c == '"' && FollowsArrayKey()) {
      json_ += Format("\"{}", texts_.size());
      texts_.push_back({source_, offset + 1});
      in_array_ = true;
    } else {
      in_string_ = c == '"';
      depth_ += c == '{' || c == '[' ? 1 : c == '}' || c == ']' ? -1 : 0;
    }
    json_ += c;
    return 1;
  }

  size_t SkipArray(std::string_view rest) {
    const std::string_view text = rest.substr(0, rest.find('"'));
    if (const size_t escape = text.find('\\'); escape != std::string_view::npos) {
      Fail(
          "{}: has an array that is not plain base64 at byte {}, as the Latin-1 of an early Polygraphy; load it with a "
          "later one, and save it again",
          source_->name(), texts_.back().offset_bytes + texts_.back().size_bytes + escape);
    }
    texts_.back().size_bytes += text.size();
    in_array_ = text.size() == rest.size();
    return text.size() + (in_array_ ? 0 : 1);
  }

  std::shared_ptr<const ByteSource> source_;
  std::string json_ = "{\"all\":";
  std::vector<ByteRange> texts_;
  int64_t depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
  bool in_array_ = false;
};

class Parser {
 public:
  explicit Parser(const std::shared_ptr<const ByteSource>& source) : name_(source->name()), outline_(source) {}

  std::vector<Iteration> Parse() && {
    const auto fault =
        ReadJsonMembers(MemorySource(name_, outline_.json()), {[&](const JsonNode& root) { ReadRoot(root); }});
    if (fault) Fail("{}: {} (not counting the bytes of its arrays); copy or save it again", name_, fault->what);
    if (iterations_.empty()) FailForeign("no iteration");
    return std::move(iterations_);
  }

 private:
  [[noreturn]] void FailForeign(std::string_view what) const {
    Fail("{}: has {}; give what Polygraphy wrote for --save-outputs or --save-inputs", name_, what);
  }

  void ReadRoot(const JsonNode& root) {
    const JsonNode* runners = root.Find("lst");
    const JsonNode* kind = root.Find("polygraphy_class");
    if (kind != nullptr && kind->Is(JsonType::kString) && !IsOneOf(kind->leaf.text, {"RunResults", "IterationResult"}))
      FailForeign(Format("Polygraphy's {}, which opdiff does not read", Printable(kind->leaf.text, 80)));
    if (root.IsArray()) {
      for (const JsonNode& feeds : root) iterations_.push_back({ReadRunner("", &feeds)});
    } else if (runners != nullptr && runners->IsArray()) {
      for (const JsonNode& runner : *runners) ReadIterations(runner);
    } else {
      iterations_.push_back({ReadRunner("", kind != nullptr ? root.Find("outputs") : &root)});
    }
  }

  void ReadIterations(const JsonNode& runner) {
    std::vector<const JsonNode*> parts;
    for (const JsonNode& part : runner) parts.push_back(&part);
    if (parts.size() != 2 || !parts[0]->Is(JsonType::kString) || !parts[1]->IsArray() || parts[1]->descendants == 0)
      FailForeign("a runner without a name or without iterations");
    const bool is_first = iterations_.empty();
    size_t count = 0;
    for (const JsonNode& result : *parts[1]) {
      if (is_first) iterations_.emplace_back();
      if (count < iterations_.size())
        iterations_[count].push_back(ReadRunner(parts[0]->leaf.text, result.Find("outputs")));
      ++count;
    }
    if (count != iterations_.size()) FailForeign("runners with unequally many iterations");
  }

  Runner ReadRunner(std::string_view name, const JsonNode* arrays) const {
    if (arrays == nullptr || !arrays->IsObject() || arrays->descendants == 0)
      FailForeign("an iteration without arrays");
    Runner runner{Printable(name, 100)};
    std::set<std::string_view> keys;
    for (const JsonNode& named : *arrays) {
      if (!keys.insert(named.key).second) FailForeign(Format("\"{}\" twice", Printable(named.key, 100)));
      runner.arrays.push_back({std::string(named.key), ReadArray(named)});
    }
    return runner;
  }

  TensorPtr ReadArray(const JsonNode& named) const {
    const JsonNode& array = named.Find("values") != nullptr ? *named.Find("values") : named;
    const JsonNode* member = array.Find(array.Find("array") != nullptr ? "array" : "tensor");
    const ByteRange* text = member == nullptr ? nullptr : outline_.TextOf(*member);
    const std::string key = Printable(named.key, 100);
    if (text == nullptr) FailForeign(Format("no array at \"{}\"", key));
    const TensorFile file = ReadTensorFile(MakeBase64Source(Format("{}, array {}", name_, key), *text));
    if (file.tensors.size() != 1 || !file.skipped.empty()) FailForeign(Format("more than one array at \"{}\"", key));
    return file.tensors[0].tensor;
  }

  std::string name_;
  Outline outline_;
  std::vector<Iteration> iterations_;
};

// The first array's text begins within a few lines, but its class is named only after it.
bool StartsAsSaved(const Path& path) try {
  constexpr uint64_t kHeadBytes = 4 << 10;
  std::string head = File(path).FirstBytes(kHeadBytes);
  if (head.starts_with(kMark)) head.erase(0, kMark.size());
  std::erase_if(head, [](char c) { return kSpace.find(c) != std::string_view::npos; });
  if (!head.starts_with('{') && !head.starts_with("[{")) return false;
  // These are the first bytes of .npy and of zip files, in base64 and in Latin-1.
  constexpr std::string_view kSigns[] = {R"("array":"k05VTVBZ)", R"("array":"UEsD)",     R"("tensor":"UEsD)",
                                         R"("array":"\u0093)",   R"("array":"PK\u0003)", R"("polygraphy_class":)"};
  return head.starts_with(R"({"lst":[)") ||
         std::ranges::any_of(kSigns, [&](std::string_view sign) { return Contains(head, sign); });
} catch (const Error&) {
  return false;  // Whoever reads it meets the same fault, and reports it.
}

std::vector<Path> IterationFiles(const Path& folder) {
  std::vector<Path> files = ListFolder(folder);
  std::erase_if(files, [](const Path& file) { return !NamesIteration(file); });
  return files;
}

std::vector<Iteration> ReadFile(const Path& path) {
  const auto file = std::make_shared<File>(path);
  std::vector<Iteration> iterations = ReadSaved(file);
  file->Release();
  return iterations;
}

}  // namespace

bool NamesIteration(const Path& file) {
  constexpr size_t kDigits = 10;
  return file.extension() == ".json" && file.stem().native().size() == kDigits && ParseCount(file.stem().native());
}

bool IsSaved(const Path& path) {
  return IsFolder(path) ? std::ranges::any_of(IterationFiles(path), StartsAsSaved) : StartsAsSaved(path);
}

std::vector<Iteration> ReadSaved(const std::shared_ptr<const ByteSource>& source) { return Parser(source).Parse(); }

std::vector<Iteration> ReadSaved(const Path& path) {
  if (!IsFolder(path)) return ReadFile(path);
  std::vector<Iteration> iterations;
  int64_t next = 0;
  for (const Path& file : IterationFiles(path)) {
    if (ParseCount(file.stem().native()) != next)
      Fail("{}: lacks {:010}.json; copy the whole folder, or give one of its files", path.native(), next);
    std::ranges::move(ReadFile(file), std::back_inserter(iterations));
    ++next;
  }
  if (iterations.empty()) Fail("{}: holds no iteration; check the path", path.native());
  return iterations;
}

}  // namespace opdiff::polygraphy
