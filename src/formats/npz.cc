#include "formats/npz.h"

#include "formats/npy.h"

namespace opdiff {

TensorFile ReadNpz(const ZipArchive& archive) {
  constexpr std::string_view kSuffix = ".npy";
  TensorFile file;
  for (const ZipMember& member : archive.members()) {
    if (member.name.ends_with(kSuffix)) {
      // Opened twice, so that the decoder that read a deflated header is not kept for every array.
      NpyHeader header = ReadNpyHeader(archive.Open(member));
      const std::string_view key = member.name.substr(0, member.name.size() - kSuffix.size());
      AddNpyArray(archive.Open(member), std::move(header), std::string(key), file);
    } else if (!member.name.ends_with('/')) {
      file.skipped.push_back({std::string(member.name), "a zip member that is not a .npy file", false});
    }
  }
  return file;
}

}  // namespace opdiff
