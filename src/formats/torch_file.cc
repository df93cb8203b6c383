#include "formats/torch_file.h"

#include <algorithm>
#include <map>

#include "base/fail.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/pickle_walk.h"
#include "formats/torch_legacy.h"

namespace opdiff {
namespace {

constexpr std::string_view kPickleName = "data.pkl";

bool IsBigEndian(const ZipArchive& archive, const ZipMember* record) {
  if (record == nullptr) return false;
  const ByteRange range = archive.Open(*record);
  const std::string order = range.source->ReadString(range.offset_bytes, std::min<uint64_t>(range.size_bytes, 8));
  if (order != "little" && order != "big") {
    FailDamaged(archive.source(), Format("member {} names no byte order", Printable(record->name)));
  }
  return order == "big";
}

}  // namespace

// A pickle's values take memory, so a deflated one may not be much larger than its file.
ByteRange OpenPickle(const ZipArchive& archive, const ZipMember& member) {
  ByteRange range = archive.Open(member);
  if (!range.source->sequential()) return range;
  if (range.size_bytes > std::min(kMaxPickleBytes.Of(archive.source().size_bytes()), kMaxHeaderBytes)) {
    Fail("{}: inflates to {} bytes, too many for a pickle; zip it again without compression", range.source->name(),
         range.size_bytes);
  }
  // Arrays inside the pickle are read later, and in any order.
  return WholeOf(std::make_shared<MemorySource>(range.source->name(), range.source->ReadString(0, range.size_bytes)));
}

std::optional<TensorFile> ReadTorchZip(const ZipArchive& archive, Depth depth) {
  const auto is_pickle = [](const ZipMember& candidate) {
    return candidate.name.substr(candidate.name.find('/') + 1) == kPickleName;
  };
  const auto member = std::ranges::find_if(archive.members(), is_pickle);
  if (member == archive.members().end()) return std::nullopt;
  if (std::any_of(member + 1, archive.members().end(), is_pickle))
    Fail("{}: holds several saved files in one archive; save each to a file of its own", archive.source().name());

  const size_t top_bytes = member->name.size() - kPickleName.size();
  std::string name;
  name.reserve(top_bytes + 32);
  const auto find = [&](std::string_view folder, std::string_view file) {
    return archive.Find(name.assign(member->name, 0, top_bytes).append(folder).append(file));
  };
  if (find("", "constants.pkl") != nullptr) {
    Fail("{}: is a TorchScript program, not saved tensors; save its state_dict() or its outputs with torch.save",
         archive.source().name());
  }
  // The views of a deflated storage share one source, so that each does not inflate all that lies before it.
  std::map<const ZipMember*, ByteRange> inflated;
  const auto open = [&](std::string_view key) {
    const ZipMember* storage = find("data/", key);
    if (storage == nullptr) FailMissingStorage(archive.source(), key);
    ByteRange range = archive.Open(*storage);
    return range.source->sequential() ? inflated.try_emplace(storage, range).first->second : range;
  };
  return CollectTensors(Pickle(OpenPickle(archive, *member)),
                        {open, archive.source().size_bytes(), IsBigEndian(archive, find("", "byteorder"))}, depth);
}

TensorFile ReadTorchPickle(const ByteRange& range, Depth depth) {
  const Pickle first(range);
  if (!IsLegacyMagic(first)) {
    const auto none = [&](std::string_view key) -> ByteRange { FailMissingStorage(*range.source, key); };
    TensorFile file = CollectTensors(first, {none, range.size_bytes}, depth);
    file.SkipRest(first.Rest());
    return file;
  }
  const LegacyTorchFile legacy(first.Rest());
  const auto open = [&](std::string_view key) { return legacy.Storage(key); };
  TensorFile file = CollectTensors(legacy.object(), {open, range.size_bytes}, depth);
  file.SkipRest(legacy.rest());
  return file;
}

}  // namespace opdiff
