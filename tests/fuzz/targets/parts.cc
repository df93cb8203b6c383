// A part, whose size and checksum are put right; or its frames. Each is a protobuf field of two bytes, whose tag is the
// format and whose value is the kind, and then its plain content.
#include "formats/zip/deflate.h"
#include "fuzz/target.h"
#include "parts/merge.h"
#include "parts/part_file.h"
#include "report/report_files.h"
#include "report/screen.h"

namespace opdiff::fuzz {
namespace {

constexpr std::string_view kMagic = "opdiff part\n";
constexpr int kKinds = static_cast<int>(FrameKind::kStates) + 1;
constexpr size_t kTrailerBytes = sizeof(uint64_t) + sizeof(uint32_t);

std::string Sealed(std::string_view part) {
  std::string bytes(part.substr(0, part.size() - kTrailerBytes));
  const uint64_t size_bytes = part.size();
  bytes.append(reinterpret_cast<const char*>(&size_bytes), sizeof(size_bytes));
  const uint32_t crc = Crc32(bytes);
  return bytes.append(reinterpret_cast<const char*>(&crc), sizeof(crc));
}

std::string PartOfFrames(std::string_view input, const Path& path, WorkerPool& pool) {
  FrameWriter frames(path, pool);
  for (const std::string_view piece : Pieces(input)) {
    if (piece.size() >= 2)
      frames.Add(static_cast<FrameKind>(static_cast<uint8_t>(piece[1]) % kKinds), std::string(piece.substr(2)));
  }
  frames.Commit();
  const File file(path);
  std::string part = file.ReadString(0, file.size_bytes());
  if (input.starts_with(1 << 3)) part[kMagic.size()] = 1;
  return part;
}

void Parse(std::string_view input) {
  static WorkerPool pool(1);
  const Path path = ScratchPath("part.opdiff");
  WriteScratch(path, input.starts_with(kMagic) ? Sealed(input) : Sealed(PartOfFrames(input, path, pool)));
  // The report costs more than all the rest.
  const auto output = input.size() % 4 == 0 ? std::optional(ScratchPath("merged")) : std::nullopt;
  const Result result = MergeParts({&path, 1}, output, pool);
  RenderScreen(result, {});
  RenderSummary(result);
}

const bool kRegistered = Register("parts", {.parse = Parse, .is_protobuf = true});

}  // namespace
}  // namespace opdiff::fuzz
