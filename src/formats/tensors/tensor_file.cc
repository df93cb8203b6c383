#include "formats/tensors/tensor_file.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/limits.h"
#include "base/text.h"
#include "formats/ascend/atb.h"
#include "formats/foreign_formats.h"
#include "formats/quantized/gguf.h"
#include "formats/tensors/mindspore.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/safetensors.h"
#include "formats/tensors/torch_file.h"
#include "tensor/views.h"

namespace opdiff {
namespace {

enum class Content : uint8_t { kUnknown, kNpy, kZip, kPickle, kSafetensors, kGguf, kAtb, kMindSpore, kLfsPointer };

Content Recognise(const ByteSource& source) {
  std::array<char, 32> buffer{};
  const std::string_view start(buffer.data(), std::min<uint64_t>(buffer.size(), source.size_bytes()));
  source.Read(0, start.size(), buffer.data());
  // This comes first, because a header's length can begin as a pickle does.
  if (buffer[8] == '{' && LoadUnaligned<uint64_t>(buffer.data()) <= kMaxHeaderBytes) return Content::kSafetensors;
  if (start.starts_with(gguf::kMagic)) return Content::kGguf;
  if (start.starts_with(kNpyMagic)) return Content::kNpy;
  if (start.starts_with("PK\3\4") || start.starts_with("PK\5\6")) return Content::kZip;
  // No opcode is below '(', which tells a pickle from the length that starts an Ascend dump.
  if (start.starts_with('\x80') && buffer[1] >= 2 && buffer[1] <= 5 && static_cast<uint8_t>(buffer[2]) >= '(') {
    return Content::kPickle;
  }
  if (start.starts_with(ascend::kAtbMagic)) return Content::kAtb;
  if (start.starts_with("version https://git-lfs")) return Content::kLfsPointer;
  if (start.starts_with('\n') && LooksLikeMindSporeCheckpoint(source)) return Content::kMindSpore;
  return Content::kUnknown;
}

TensorFile ReadZip(const std::shared_ptr<const ByteSource>& source, Depth depth) {
  // These are zip files too, of which a part would pass for the whole.
  if (IsOneOf(Path(source->name()).extension().native(), {".distcp", ".keras", ".pt2"})) RefuseIfForeign(*source);
  const ZipArchive archive(source);
  std::optional<TensorFile> torch = ReadTorchZip(archive, depth);
  TensorFile file = torch ? std::move(*torch) : ReadNpz(archive, depth);
  file.SkipRest(archive.rest());
  return file;
}

TensorFile ReadNpy(const ByteRange& range, Depth depth) {
  TensorFile file;
  AddNpyArray(range, ReadNpyHeader(range), "", depth, file);
  return file;
}

[[noreturn]] void FailUnknown(const ByteSource& source) {
  if (source.size_bytes() == 0) Fail("{}: is empty (0 bytes); copy or write it again", source.name());
  RefuseIfForeign(source);
  if (const std::string first = source.FirstBytes(9);
      first.size() == 9 && first[8] == '{' && source.name().ends_with(".safetensors")) {
    Fail("{}: claims a header of over {} MiB; copy it again, or save it in shards", source.name(),
         kMaxHeaderBytes >> 20);
  }
  // llama-quantize writes the header last.
  if (source.name().ends_with(".gguf"))
    Fail("{}: does not start as a GGUF file does, as when its writer has stopped early; write it again", source.name());
  Fail("{}: does not start as a .pt, .npy, .npz or safetensors file does; check the path", source.name());
}

TensorFile ReadByContent(const std::shared_ptr<const ByteSource>& source, Depth depth) {
  switch (Recognise(*source)) {
    case Content::kNpy:
      return ReadNpy(WholeOf(source), depth);
    case Content::kZip:
      return ReadZip(source, depth);
    case Content::kPickle:
      return ReadTorchPickle(WholeOf(source), depth);
    case Content::kSafetensors:
      return ReadSafetensors(source, depth);
    case Content::kGguf:
      return gguf::Read(source);
    case Content::kAtb:
      return {.tensors = {{"", ascend::ReadAtbTensor(source)}}};
    case Content::kMindSpore:
      return ReadMindSporeCheckpoint(source, depth);
    case Content::kLfsPointer:
    case Content::kUnknown:
      break;
  }
  FailUnknown(*source);
}

// Strides of 0, sparse tensors and shared storages let a few bytes stand for hours of reading.
void SkipExcess(const ByteSource& source, TensorFile& file) {
  uint64_t allowance = kMaxFileElements.Of(source.size_bytes());
  std::erase_if(file.tensors, [&](const NamedTensor& named) {
    const uint64_t elements = named.tensor ? named.tensor->elements() : 0;
    if (elements <= allowance) {
      allowance -= elements;
      return false;
    }
    file.skipped.push_back({named.key, Format("a view or sparse tensor of {} elements, too many for a file of {} bytes",
                                              Grouped(elements), Grouped(source.size_bytes()))});
    return true;
  });
}

[[noreturn]] void FailNoTensor(const ByteSource& source, const std::vector<SkippedItem>& skipped) {
  std::vector<std::string> found;
  found.reserve(skipped.size());
  for (const auto& [key, reason, is_data] : skipped) {
    found.push_back(key.empty() ? reason : Format("{} at \"{}\"", reason, Printable(key, 100)));
  }
  Fail("{}: holds no readable tensor{}{}; save plain tensors or arrays of numbers, or a module's state_dict()",
       source.name(), found.empty() ? "" : ", only ", Listed(found, 3));
}

}  // namespace

NamedTensor NamedTensor::Decoded(std::string key, const QuantizedPtr& quantized) {
  return {.key = std::move(key),
          .tensor = quantized->format().transposed ? Permuted(quantized, {0, 2, 1}) : quantized,
          .stored_dtype = quantized->format().name,
          .quantized = quantized};
}

void TensorFile::SkipRest(const ByteRange& rest) {
  constexpr uint64_t kMostPaddingBytes = 64 << 10;
  if (rest.size_bytes == 0) return;
  if (rest.size_bytes <= kMostPaddingBytes &&
      rest.source->ReadString(rest.offset_bytes, rest.size_bytes).find_first_not_of('\0') == std::string::npos)
    return;
  skipped.push_back({Format("the data from byte {}", rest.offset_bytes),
                     "something else was written after the first save; give each save its own file"});
}

bool LooksLikeTensorFile(const ByteSource& source) { return Recognise(source) != Content::kUnknown; }

TensorFile ReadTensorFile(const std::shared_ptr<const ByteSource>& source, Depth depth) {
  TensorFile file = ReadByContent(source, depth);
  SkipExcess(*source, file);
  if (file.tensors.empty()) FailNoTensor(*source, file.skipped);
  return file;
}

TensorFile ReadTensorFile(const Path& path) {
  auto file = std::make_shared<File>(path.native());
  file->CacheIfSmall();
  return ReadTensorFile(std::move(file));
}

void WriteRaw(const Tensor& tensor, const Path& path) {
  OutputFile file(path);
  WriteElements(tensor, file);
  file.Commit();
}

void WriteElements(const Tensor& tensor, OutputFile& out) {
  WriteElements(tensor, [&](std::string_view block) { out.Write(block); });
}

void WriteElements(const Tensor& tensor, const std::function<void(std::string_view)>& write) {
  // Each block of a transposed tensor passes over all of its storage, so fewer blocks cost less.
  const uint64_t block_bytes = tensor.access() == Access::kScattered ? 16 << 20 : 1 << 20;
  const size_t element_bytes = SizeOf(tensor.dtype());
  std::string block;
  for (uint64_t first = 0; first < tensor.elements();) {
    const size_t count = std::min(block_bytes / element_bytes, tensor.elements() - first);
    block.resize(count * element_bytes);
    tensor.Read(first, count, reinterpret_cast<std::byte*>(block.data()));
    write(block);
    first += count;
  }
}

}  // namespace opdiff
