#include "formats/json_pieces.h"

#include <algorithm>
#include <string>

#include "base/format.h"

namespace opdiff {
namespace {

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
