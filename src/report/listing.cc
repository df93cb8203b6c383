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

}  // namespace opdiff
