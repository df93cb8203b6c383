#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "formats/tensors/tensor_file.h"

namespace opdiff {

// The bytes of a file that a real library wrote, from tests/data/tensor_files.
std::string SampleBytes(const std::string& name);

// Reads them as a file named "input".
TensorFile ReadBytes(std::string bytes);

// A line for each tensor, as in "w float32[2] 1 0.5", then one for each skipped item, as in "args: an object".
// If the file is refused, the message.
std::string Listing(std::string bytes);

std::string LittleEndian(uint64_t value, size_t size_bytes);

std::string NpyBytes(std::string_view header, std::string_view data, char version = 1);

struct ZipOptions {
  bool deflated = false;
  bool zip64 = false;
  std::string comment;
};

using ZipContent = std::vector<std::pair<std::string, std::string>>;
std::string ZipBytes(const ZipContent& members, const ZipOptions& options = {});

}  // namespace opdiff
