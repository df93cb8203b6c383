#pragma once

#include "formats/ascend/graph.h"

// The two forms of a compiled model, behind ReadCompiledModel.
namespace opdiff::ascend {

CompiledModel ReadOm(const ByteSource& file);
CompiledModel ReadGraphJson(const ByteSource& file, uint64_t offset_bytes, uint64_t size_bytes);

}  // namespace opdiff::ascend
