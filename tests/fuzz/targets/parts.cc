// A part, whose size and checksum are put right; or its frames, each a byte for its kind and then its plain content.
#include "formats/zlib_stream.h"
#include "fuzz/target.h"
#include "parts/frames.h"
#include "parts/merge.h"
#include "report/screen.h"
#include "report/summary.h"

namespace opdiff::fuzz {
namespace {

constexpr size_t kTrailerBytes = sizeof(uint64_t) + sizeof(uint32_t);

std::string Sealed(std::string_view part) {
  std::string bytes(part.substr(0, part.size() - kTrailerBytes));
  const uint64_t size_bytes = part.size();
  bytes.append(reinterpret_cast<const char*>(&size_bytes), sizeof(size_bytes));
  const uint32_t crc = Crc32(bytes);
  return bytes.append(reinterpret_cast<const char*>(&crc), sizeof(crc));
}

void Parse(std::string_view input) {
  static WorkerPool pool(1);
  const Path path = ScratchPath("part.opdiff");
  if (input.starts_with("opdiff part\n")) {
    WriteScratch(path, Sealed(input));
  } else {
    FrameWriter frames(path, pool);
    for (const std::string_view piece : Pieces(input)) {
      if (!piece.empty()) frames.Add(static_cast<FrameKind>(piece[0] & 3), std::string(piece.substr(1)));
    }
    frames.Commit();
  }
  // The report costs more than all the rest.
  const auto output = input.size() % 4 == 0 ? std::optional(ScratchPath("merged")) : std::nullopt;
  const Result result = MergeParts({&path, 1}, output, pool);
  RenderScreen(result, {});
  RenderSummary(result);
}

const bool kRegistered = Register("parts", {Parse});

}  // namespace
}  // namespace opdiff::fuzz
