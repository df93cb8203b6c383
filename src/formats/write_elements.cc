#include "formats/write_elements.h"

#include <algorithm>
#include <string>

namespace opdiff {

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
