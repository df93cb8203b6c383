#pragma once

#include <optional>
#include <string>

#include "formats/onnx/model.h"

namespace opdiff {

// Where in a PyTorch model a node came from, as far as its exporter has noted that.
struct OnnxOrigin {
  std::optional<std::string> module;  // Its path.
  std::string file;
  int64_t line = 0;
  std::string code;
};

// Throws Error if the node is damaged.
OnnxOrigin OriginOf(const OnnxNode& node);

}  // namespace opdiff
