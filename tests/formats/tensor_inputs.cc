#include "formats/tensor_inputs.h"

#include <zlib.h>

#include "base/format.h"
#include "support/tensor_values.h"

namespace opdiff {
namespace {

std::string Deflated(const std::string& bytes) {
  uLongf size = compressBound(bytes.size());
  std::string wrapped(size, '\0');
  compress(reinterpret_cast<Bytef*>(wrapped.data()), &size, reinterpret_cast<const Bytef*>(bytes.data()), bytes.size());
  // Less zlib's header and checksum.
  return wrapped.substr(2, size - 6);
}

std::string Zeros(size_t count) { return LittleEndian(0, count); }

}  // namespace

std::string SampleBytes(const std::string& name) {
  // ccache makes __FILE__ relative to the build folder, which is two levels above this program.
  const Path build_folder = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  const File file((build_folder / __FILE__).parent_path() / "../data/tensor_files" / name);
  return file.ReadString(0, file.size_bytes());
}

TensorFile ReadBytes(std::string bytes) {
  return ReadTensorFile(std::make_shared<MemorySource>("input", std::move(bytes)));
}

std::string Listing(std::string bytes) {
  try {
    const TensorFile file = ReadBytes(std::move(bytes));
    std::string text;
    for (const auto& item : file.tensors) {
      const TensorPtr& tensor = item.tensor;
      text += Format("{} {}{}", item.key, item.stored_dtype.empty() ? Name(tensor->dtype()) : item.stored_dtype,
                     ShapeText(tensor->shape()));
      const size_t shown = std::min<uint64_t>(tensor->elements(), 64);
      for (const double value : ReadNumbers<double>(*tensor, 0, shown)) text += Format(" {}", value);
      text += '\n';
    }
    for (const SkippedItem& item : file.skipped) text += Format("{}: {}\n", item.key, item.reason);
    return text;
  } catch (const Error& error) {
    return error.what();
  }
}

std::string LittleEndian(uint64_t value, size_t size_bytes) {
  std::string bytes;
  for (; bytes.size() < size_bytes; value >>= 8) bytes += static_cast<char>(value);
  return bytes;
}

std::string NpyBytes(std::string_view header, std::string_view data, char version) {
  return Format("\x93NUMPY{}{}{}{}", LittleEndian(version, 2), LittleEndian(header.size(), version == 1 ? 2 : 4),
                header, data);
}

std::string ZipBytes(const ZipContent& members, const ZipOptions& options) {
  const auto narrow = [&](uint64_t value) { return LittleEndian(options.zip64 ? UINT32_MAX : value, 4); };
  std::string zip;
  std::string directory;
  for (const auto& [name, content] : members) {
    const std::string stored = options.deflated ? Deflated(content) : content;
    const std::string method = LittleEndian(options.deflated ? 8 : 0, 2);
    const uLong crc = crc32(0, reinterpret_cast<const Bytef*>(content.data()), content.size());
    const std::string extra = options.zip64 ? LittleEndian(1, 2) + LittleEndian(24, 2) +
                                                  RawBytes<uint64_t>({content.size(), stored.size(), zip.size()})
                                            : "";
    directory += "PK\1\2" + Zeros(6) + method + Zeros(4) + LittleEndian(crc, 4) + narrow(stored.size()) +
                 narrow(content.size()) + LittleEndian(name.size(), 2) + LittleEndian(extra.size(), 2) + Zeros(10) +
                 narrow(zip.size()) + name + extra;
    // As torch does, this leaves the local sizes 0 and adds padding that the directory does not mention.
    zip += "PK\3\4" + Zeros(4) + method + Zeros(16) + LittleEndian(name.size(), 2) + LittleEndian(4, 2) + name + "FB" +
           Zeros(2) + stored;
  }
  const std::string place = narrow(directory.size()) + narrow(zip.size());
  if (options.zip64) {
    const uint64_t end64_offset = zip.size() + directory.size();
    directory += "PK\6\6" + Zeros(36) + RawBytes<uint64_t>({directory.size(), zip.size()});
    directory += "PK\6\7" + Zeros(4) + LittleEndian(end64_offset, 8) + Zeros(4);
  }
  return zip + directory + "PK\5\6" + Zeros(8) + place + LittleEndian(options.comment.size(), 2) + options.comment;
}

}  // namespace opdiff
