#include "formats/safetensors_writer.h"

#include <algorithm>
#include <unordered_set>

#include "base/fail.h"
#include "base/text.h"
#include "formats/json.h"
#include "formats/safetensors.h"
#include "formats/write_elements.h"

namespace opdiff {
namespace {

std::string Header(const std::vector<const NamedTensor*>& tensors, const Path& path) {
  std::unordered_set<std::string> keys = {JsonString(kSafetensorsMetadataKey)};
  std::string json = "{";
  uint64_t offset = 0;
  for (const NamedTensor* named : tensors) {
    const Tensor& tensor = *named->tensor;
    const auto dtype = SafetensorsName(tensor.dtype());
    if (!dtype) {
      Fail("{}: safetensors has no {}, the dtype of \"{}\"; write .npy instead", path.native(), Name(tensor.dtype()),
           Printable(named->key, 100));
    }
    const std::string key = JsonString(named->key);
    if (!keys.insert(key).second) {
      Fail("{}: the key \"{}\" is reserved or used twice; rename the tensor, or write .npy instead", path.native(),
           Printable(named->key, 100));
    }
    json += Format(R"({}{}:{{"dtype":"{}","shape":{},"data_offsets":[{},{}]}})", json.size() > 1 ? "," : "", key,
                   *dtype, ShapeText(tensor.shape()), offset, offset + tensor.size_bytes());
    offset += tensor.size_bytes();
  }
  json += '}';
  const uint64_t size_bytes = (json.size() + 7) / 8 * 8;
  json.resize(size_bytes, ' ');
  return std::string(reinterpret_cast<const char*>(&size_bytes), sizeof(size_bytes)) + json;
}

}  // namespace

void WriteSafetensors(const std::vector<NamedTensor>& tensors, const Path& path) {
  // The format allows no gaps, so only putting wide elements first keeps every tensor aligned.
  std::vector<const NamedTensor*> ordered;
  ordered.reserve(tensors.size());
  for (const NamedTensor& named : tensors) ordered.push_back(&named);
  std::ranges::stable_sort(ordered, std::greater(),
                           [](const NamedTensor* named) { return SizeOf(named->tensor->dtype()); });
  const std::string header = Header(ordered, path);
  OutputFile out(path);
  out.Write(header);
  for (const NamedTensor* named : ordered) WriteElements(*named->tensor, out);
  out.Commit();
}

}  // namespace opdiff
