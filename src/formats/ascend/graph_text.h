#pragma once

#include "base/bytes.h"
#include "formats/text/json.h"

// A graph in protobuf's text format, as TorchAir and GE write it:
//
//   op { name: "Add" type: "Add" input: "x:0" output_desc { dtype: DT_FLOAT16 } }
//
// It has the fields of atc's JSON, with or without the "graph" around them.
namespace opdiff::ascend {

// Whether it starts with a field's name, which no JSON does.
bool LooksLikeGraphText(const ByteSource& file);

// Streams it to the handler as atc's JSON would be. Throws Error if it is damaged, or ends within a block.
void ParseGraphText(const std::shared_ptr<const ByteSource>& file, JsonHandler& handler);

}  // namespace opdiff::ascend
