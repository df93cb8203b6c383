// Lines of key=value, then the line "$End=1", then the data. We read dims=2,3, dtype (AscendCL's number) and
// $Object.data=<offset>,<length>. In place of the last, data=<ids>_<file> says that the bytes were stored once, in that
// file of the operator with those ids: 2_0_intensor1.bin is <round>/2_<name>/0_<name>/before/intensor1.bin.
#include "formats/ascend/atb.h"

#include <algorithm>
#include <map>

#include "base/format.h"
#include "base/text.h"
#include "formats/ascend/dump_header.h"
#include "formats/byte_range.h"

namespace opdiff::ascend {
namespace {

constexpr uint64_t kMostHeaderBytes = 64 << 10;

struct AtbFile {
  std::shared_ptr<const ByteSource> source;
  std::map<std::string, std::string> fields;
  uint64_t data_offset_bytes = 0;
};

AtbFile ReadFields(std::shared_ptr<const ByteSource> source) {
  const std::string head = source->FirstBytes(kMostHeaderBytes);
  AtbFile file{std::move(source)};
  for (size_t start = 0, end = 0; (end = head.find('\n', start)) != std::string::npos; start = end + 1) {
    const std::string line = head.substr(start, end - start);
    if (line == "$End=1") {
      file.data_offset_bytes = end + 1;
      return file;
    }
    if (const size_t equals = line.find('='); equals != std::string::npos) {
      file.fields[line.substr(0, equals)] = line.substr(equals + 1);
    }
  }
  Fail(
      "{}: has no line \"$End=1\", which ends the header of an ATB tensor; it is truncated or of another kind, so "
      "check the path, or copy it again",
      file.source->name());
}

std::vector<int64_t> Numbers(const AtbFile& file, const std::string& key) {
  const auto found = file.fields.find(key);
  if (found == file.fields.end()) FailDamaged(*file.source, Format("its header has no \"{}\"", key));
  std::vector<int64_t> numbers;
  for (std::string_view rest = found->second; !rest.empty();) {
    const size_t comma = std::min(rest.find(','), rest.size());
    const std::optional<int64_t> number = ParseCount(rest.substr(0, comma));
    if (!number) FailDamaged(*file.source, Format("its header has {}={}", key, Printable(found->second, 60)));
    numbers.push_back(*number);
    rest.remove_prefix(std::min(comma + 1, rest.size()));
  }
  return numbers;
}

// The id of "<id>_<anything>".
std::optional<int64_t> LeadingId(std::string_view name) {
  return Contains(name, "_") ? ParseCount(name.substr(0, name.find('_'))) : std::nullopt;
}

Path LinkedFile(const std::string& path, std::string link) {
  if (!LeadingId(link))
    Fail("{}: its data was filtered out when it was dumped; dump it again without the filter", path);
  std::error_code ignored;
  Path folder = std::filesystem::weakly_canonical(path, ignored).parent_path().parent_path();
  while (LeadingId(folder.filename().native())) folder = folder.parent_path();
  const std::string whole = link;
  for (; LeadingId(link) && IsFolder(folder); link.erase(0, link.find('_') + 1)) {
    const std::vector<Path> entries = ListFolder(folder);
    const auto has_id = [&](const Path& entry) { return LeadingId(entry.filename().native()) == LeadingId(link); };
    const auto found = std::find_if(entries.begin(), entries.end(), has_id);
    folder = found == entries.end() ? Path() : *found;
  }
  Path linked = folder / (link.starts_with("in") ? "before" : "after") / link;
  if (folder.empty() || !StaysInFolder(link) || !IsFile(linked)) {
    Fail("{}: its data was stored once, as {}, which is not there; keep the folders of the dump together", path,
         Printable(whole, 100));
  }
  return linked;
}

ByteRange DataOf(const AtbFile& file) {
  const uint64_t held_bytes = file.source->size_bytes() - file.data_offset_bytes;
  if (!file.fields.contains("$Object.data")) return {file.source, file.data_offset_bytes, held_bytes};
  const std::vector<int64_t> place = Numbers(file, "$Object.data");
  if (place.size() != 2) FailDamaged(*file.source, "its header does not say where the data lies");
  const uint64_t skipped_bytes = std::min(static_cast<uint64_t>(place[0]), held_bytes);
  return {file.source, file.data_offset_bytes + skipped_bytes,
          std::min(static_cast<uint64_t>(place[1]), held_bytes - skipped_bytes)};
}

}  // namespace

TensorPtr ReadAtbTensor(const std::shared_ptr<const ByteSource>& source) {
  AtbFile file = ReadFields(source);
  const std::vector<int64_t> number = Numbers(file, "dtype");
  DumpTensor described;
  SetAclDType(described, number.size() == 1 ? number[0] : -1);
  if (!described.dtype || described.dtype_name == "uint1" || described.dtype_name == "resource") {
    Fail("{}: holds {}, which opdiff cannot decode; dump it after a cast to another type", source->name(),
         described.dtype_name);
  }
  const StridedLayout layout{*described.dtype, Numbers(file, "dims")};
  if (const auto link = file.fields.find("data"); link != file.fields.end()) {
    file = ReadFields(std::make_shared<const File>(LinkedFile(source->name(), link->second)));
  }
  return MakeTensorIn(DataOf(file), layout);
}

}  // namespace opdiff::ascend
