#pragma once

#include <algorithm>

#include "base/output_file.h"

namespace opdiff {

// Appends bytes [offset, end) of `from`.
inline void CopyBytes(const ByteSource& from, uint64_t offset, uint64_t end, OutputFile& to) {
  constexpr uint64_t kPieceBytes = 1 << 20;
  for (; offset < end; offset += kPieceBytes) to.Write(from.ReadString(offset, std::min(kPieceBytes, end - offset)));
}

}  // namespace opdiff
