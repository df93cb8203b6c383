#include "formats/npz.h"

#include "formats/npy.h"
#include "formats/torch_file.h"

namespace opdiff {

TensorFile ReadNpz(const ZipArchive& archive, Depth depth) {
  constexpr std::string_view kSuffix = ".npy";
  TensorFile file;
  for (const ZipMember& member : archive.members()) {
    if (member.name.ends_with(kSuffix)) {
      // Opened twice, so that the decoder that read a deflated header is not kept for every array.
      NpyHeader header = ReadNpyHeader(archive.Open(member));
      const std::string_view key = member.name.substr(0, member.name.size() - kSuffix.size());
      const ByteRange npy = header.holds_objects ? OpenPickle(archive, member) : archive.Open(member);
      AddNpyArray(npy, std::move(header), std::string(key), depth, file);
    } else if (!member.name.ends_with('/')) {
      file.skipped.push_back({std::string(member.name), "a zip member that is not a .npy file", false});
    }
  }
  return file;
}

}  // namespace opdiff
