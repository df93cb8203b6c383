#include "read/recording/checkpoint.h"

#include <algorithm>

#include "base/format.h"
#include "base/hash.h"
#include "formats/tensors/safetensors.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// It is a multiple of every type's size.
constexpr size_t kStartBytes = 1024;

uint64_t StartKey(std::span<const std::byte> bytes, uint64_t size_bytes) {
  return Mix(HashOf(bytes.first(std::min(bytes.size(), kStartBytes))).low, size_bytes);
}

}  // namespace

Checkpoint::Checkpoint(const Path& path) {
  for (const Path& file : IsFolder(path) ? ListFolder(path) : std::vector{path}) {
    const std::string name = file.filename();
    if (!IsCheckpointFile(name)) continue;
    for (const auto& [key, tensor] : ReadCheckpointFile(file)) weights_.push_back({name, key, tensor});
  }
  if (weights_.empty()) {
    Fail("{}: is no checkpoint with weights; give a .safetensors file, or the folder that holds such files",
         path.native());
  }
}

// A checkpoint that can no longer be read holds nothing, so the recording keeps the weight itself.
const Checkpoint::Weight* Checkpoint::Find(DType dtype, std::span<const std::byte> bytes, const ContentHash& hash) try {
  const auto [first, last] = StartsAs(dtype).equal_range(StartKey(bytes, bytes.size()));
  const auto found = std::find_if(
      first, last, [&](const auto& start) { return HashOf(*LoadedAs(weights_[start.second].tensor, dtype)) == hash; });
  return found != last ? &weights_[found->second] : nullptr;
} catch (const Error&) {
  return nullptr;
}

const Checkpoint::ByStart& Checkpoint::StartsAs(DType dtype) {
  const auto [found, is_new] = starts_.try_emplace(dtype);
  for (size_t i = 0; is_new && i < weights_.size(); ++i) {
    const TensorPtr loaded = LoadedAs(weights_[i].tensor, dtype);
    if (!loaded || loaded->elements() == 0) continue;
    std::vector<std::byte> start(std::min<uint64_t>(loaded->size_bytes(), kStartBytes));
    loaded->Read(0, start.size() / SizeOf(dtype), start.data());
    found->second.emplace(StartKey(start, loaded->size_bytes()), i);
  }
  return found->second;
}

bool IsCheckpointFile(std::string_view name) {
  return name.ends_with(".safetensors") && name.find_first_of(std::string_view("/\0", 2)) == std::string_view::npos;
}

std::map<std::string, TensorPtr, std::less<>> ReadCheckpointFile(const Path& file) {
  const auto source = std::make_shared<File>(file);
  std::map<std::string, TensorPtr, std::less<>> tensors;
  for (auto& [key, layout] : ReadSafetensorsLayouts(*source)) {
    tensors.emplace(key, MakeStridedTensor(source, std::move(layout)));
  }
  if (!source->MayStayOpen()) source->Release();
  return tensors;
}

TensorPtr LoadedAs(const TensorPtr& tensor, DType dtype) {
  if (tensor->dtype() == dtype) return tensor;
  if (!IsFloat(tensor->dtype()) || SizeOf(tensor->dtype()) >= SizeOf(dtype)) return nullptr;
  if (dtype == DType::kFloat32) return Widened(tensor);
  return dtype == DType::kFloat64 ? AsFloat64(tensor) : nullptr;
}

}  // namespace opdiff
