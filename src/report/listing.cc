#include "report/listing.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "diagnose/difference.h"
#include "formats/text/json.h"
#include "formats/text/json_text.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using NumberWriter = void (*)(std::string&, double);

void AppendShortFloat(std::string& out, double number) { out += Format("{:.6g}", number); }

// Elements [first, first + count), each after a comma unless it is the tensor's first.
void AppendElements(std::string& out, const Tensor& tensor, uint64_t first, size_t count, NumberWriter append_float) {
  // Only long double holds every 64-bit integer.
  const std::vector<long double> numbers = ReadNumbers<long double>(tensor, first, count);
  for (size_t i = 0; i < count; ++i) {
    if (first + i > 0) out += ", ";
    switch (Info(tensor.dtype()).kind) {
      case NumberKind::kBool:
        out += numbers[i] != 0 ? "true" : "false";
        break;
      case NumberKind::kSigned:
        AppendInteger(out, static_cast<int64_t>(numbers[i]));
        break;
      case NumberKind::kUnsigned:
        out += std::to_string(static_cast<uint64_t>(numbers[i]));
        break;
      case NumberKind::kFloat:
        append_float(out, static_cast<double>(numbers[i]));
        break;
      case NumberKind::kComplex:
        append_float(out += '[', static_cast<double>(numbers[2 * i]));
        append_float(out += ", ", static_cast<double>(numbers[2 * i + 1]));
        out += ']';
    }
  }
}

using ascend::GraphOp;
using ascend::TensorDescriptor;

// An operator that lists none is the original itself. One whose list is empty was added by the compiler.
std::vector<std::string> Originals(const GraphOp& op) {
  const ascend::Attribute* listed = op.attributes.Find("_datadump_original_op_names");
  if (listed == nullptr) return {op.name};
  std::vector<std::string> names = listed->texts;
  std::erase(names, "");
  return names;
}

const Shape& LogicalShape(const TensorDescriptor& output) {
  const ascend::Attribute* original = output.attributes.Find("origin_shape");
  return original != nullptr && !original->integers.empty() ? original->integers : output.shape;
}

std::string OpLines(const GraphOp& op) {
  std::string text = Format("  {}  {}\n", Printable(op.name), Printable(op.type));
  if (const std::vector<std::string> originals = Originals(op); originals != std::vector{op.name}) {
    text += originals.empty() ? "    added by the compiler\n"
                              : Format("    stands for {}\n", Printable(Listed(originals, originals.size())));
  }
  for (size_t i = 0; i < op.output_descriptors.size(); ++i) {
    const TensorDescriptor& output = op.output_descriptors[i];
    const Shape& shape = LogicalShape(output);
    const std::string stored =
        shape == output.shape ? output.layout : Format("stored as {} {}", output.layout, ShapeText(output.shape));
    text += Format("    output {}  {} {}{}\n", i, Printable(ascend::PlainDTypeName(output.dtype)), ShapeText(shape),
                   stored.empty() ? "" : "  " + Printable(stored));
  }
  return text;
}

Json OutputJson(const TensorDescriptor& output) {
  return Json::Object({{"dtype", ascend::PlainDTypeName(output.dtype)},
                       {"shape", Json::Each(LogicalShape(output))},
                       {"layout", output.layout},
                       {"stored_shape", Json::Each(output.shape)}});
}

Json OpJson(const std::string& graph, const GraphOp& op) {
  return Json::Object({{"graph", graph},
                       {"name", op.name},
                       {"type", op.type},
                       {"originals", Json::Each(Originals(op))},
                       {"inputs", Json::Each(op.inputs)},
                       {"outputs", Json::Each(op.output_descriptors, OutputJson)}});
}

}  // namespace

std::string ListingLine(const ListedTensor& listed, size_t key_width, const Tensor* values) {
  constexpr uint64_t kValuesShown = 16;
  std::string line = Format("{:{}}  {:9} {}", Printable(listed.key.empty() ? "tensor" : listed.key, 160), key_width,
                            Printable(listed.dtype), ShapeText(listed.shape));
  if (!listed.layout.empty()) {
    line += listed.stored_shape == listed.shape
                ? "  " + listed.layout
                : Format("  stored as {} {}", listed.layout, ShapeText(listed.stored_shape));
  }
  for (size_t i = 0; i < kStatisticCount; ++i) {
    if (listed.statistics[i])
      line += Format("  {} {:.4g}", Lowercase(Name(static_cast<Statistic>(i))), *listed.statistics[i]);
  }
  if (values != nullptr && values->elements() > 0) {
    AppendElements(line += "\n    ", *values, 0, std::min(values->elements(), kValuesShown), AppendShortFloat);
    if (values->elements() > kValuesShown) line += Format(" and {} more", Grouped(values->elements() - kValuesShown));
  }
  return line + "\n";
}

void WriteListingJson(const ListedTensor& listed, const RunId& run, const Tensor* values, const TextSink& sink) {
  constexpr uint64_t kBlockElements = 16 << 10;
  Json head = Json::Object({{"key", listed.key}, {"dtype", listed.dtype}, {"shape", Json::Each(listed.shape)}});
  if (!listed.layout.empty()) {
    head.Add("layout", listed.layout);
    head.Add("stored_shape", Json::Each(listed.stored_shape));
  }
  if (run.step) head.Add("step", run.step);
  if (run.rank) head.Add("rank", run.rank);
  for (size_t i = 0; i < kStatisticCount; ++i) {
    if (listed.statistics[i]) head.Add(Lowercase(Name(static_cast<Statistic>(i))), listed.statistics[i]);
  }
  // The object stays open for the values, which are streamed.
  std::string json = head.Spaced(0);
  json.pop_back();
  if (values != nullptr) {
    json += ", \"values\": [";
    for (uint64_t first = 0; first < values->elements(); first += kBlockElements) {
      AppendElements(json, *values, first, std::min(kBlockElements, values->elements() - first), AppendJsonNumber);
      sink(json);
      json.clear();
    }
    json += ']';
  }
  sink(json + "}");
}

std::string GraphListing(const ascend::CompiledModel& model) {
  std::string text;
  for (const ascend::Graph& graph : model.graphs) {
    text += Format("{}{}: {} in graph {}\n", text.empty() ? "" : "\n", Printable(model.origin),
                   Counted(graph.ops.size(), "operator"), Printable(graph.name));
    for (const GraphOp& op : graph.ops) text += OpLines(op);
  }
  return text;
}

std::string GraphListingJson(const ascend::CompiledModel& model) {
  std::string lines;
  for (const ascend::Graph& graph : model.graphs) {
    for (const GraphOp& op : graph.ops)
      lines += (lines.empty() ? "\n    " : ",\n    ") + OpJson(graph.name, op).Spaced(0);
  }
  return Format("{{\n  \"operators\": [{}\n  ]\n}}\n", lines);
}

}  // namespace opdiff
