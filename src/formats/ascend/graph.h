#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/file.h"
#include "tensor/shape.h"

namespace opdiff::ascend {

// A compiled Ascend model's graphs, the same from an .om file as from atc's JSON of it. Nothing is interpreted.

struct Attribute;

struct Attributes {
  std::vector<Attribute> items;

  // The first of that key, or null.
  const Attribute* Find(std::string_view key) const;
  // Empty if it is absent or of another kind.
  std::string_view Text(std::string_view key) const;
  std::optional<int64_t> Integer(std::string_view key) const;
};

// Texts, integers and bools are kept, alone or in a list. Other kinds keep only their key.
struct Attribute {
  std::string key;
  std::vector<std::string> texts;
  std::vector<int64_t> integers;  // A bool is 0 or 1.
  bool is_list = false;
  bool is_bool = false;
  Attributes members;  // Only a nested attribute, such as "aipp", has members.
};

struct TensorDescriptor {
  std::string dtype;   // "DT_FLOAT16"; empty if unset.
  std::string layout;  // "NC1HWC0", or with a count of groups, "FRACTAL_Z:96".
  Shape shape;         // An axis may be negative in a dynamic model.
  Attributes attributes;
};

struct GraphOp {
  std::string name;
  std::string type;
  int64_t id = 0;
  std::vector<std::string> inputs;  // "producer:index". Index -1 is an ordering edge, and "" an absent input.
  std::vector<TensorDescriptor> input_descriptors;
  std::vector<TensorDescriptor> output_descriptors;
  std::vector<std::string> subgraphs;
  Attributes attributes;
};

struct Graph {
  std::string name;
  std::vector<GraphOp> ops;
};

struct CompiledModel {
  std::string origin;  // The file, for messages.
  std::string name;
  Attributes attributes;
  std::vector<Graph> graphs;  // The root first.
};

// Whether the first bytes are those of an .om file, even one of a kind that we refuse.
bool LooksLikeOm(const ByteSource& source);

// Goes by content, not by name. Throws Error if the file is damaged, encrypted or holds no operator.
CompiledModel ReadCompiledModel(const Path& path);

// In the form of atc's JSON, with what this model holds.
std::string CompiledModelJson(const CompiledModel& model);

// Our name for a dtype of a graph: DT_FLOAT16 is float16, and DT_FLOAT float32.
std::string PlainDTypeName(std::string_view graph_dtype);

// The two forms of a compiled model, behind ReadCompiledModel.

CompiledModel ReadOm(const ByteSource& file);
CompiledModel ReadGraphJson(const ByteSource& file, uint64_t offset_bytes, uint64_t size_bytes);

}  // namespace opdiff::ascend
