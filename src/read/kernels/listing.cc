#include "read/kernels/listing.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "formats/ascend/graph.h"

namespace opdiff::kernels {

std::string KernelTensor::Place() const { return Format("{}.{}", role == Role::kOutput ? "output" : "input", slot); }

TensorPtr OpenKernelTensor(const std::string& file, std::string_view dtype, const Shape& shape, bool may_be_raw) {
  const auto source = std::make_shared<File>(file);
  source->CacheIfSmall();
  const std::optional<DType> raw = may_be_raw && !LooksLikeTensorFile(*source) ? ParseDType(dtype) : std::nullopt;
  if (raw) return MakeTensorIn(WholeOf(source), {*raw, shape});
  const TensorFile held = ReadTensorFile(source);
  TensorPtr tensor = held.tensors.size() == 1 ? held.tensors[0].tensor : nullptr;
  if (tensor != nullptr && tensor->shape() == shape) return tensor;
  Fail("{}: holds {}, but its dump lists one tensor of shape {}; copy or dump it again", file,
       tensor != nullptr ? "shape " + ShapeText(tensor->shape()) : Counted(held.tensors.size(), "tensor"),
       ShapeText(shape));
}

Run StartRun(const KernelListing& listing, bool may_be_raw) {
  Run run;
  run.origin = listing.origin;
  run.detail = listing.detail;
  run.warnings = listing.warnings;
  run.gaps = listing.gaps;
  run.open = [may_be_raw](const Value& value) {
    return OpenKernelTensor(std::string(value.file), value.DTypeName(), value.shape(), may_be_raw);
  };
  return run;
}

Value ValueOf(const KernelTensor& tensor, Run& run) {
  Value value{.signature = run.Intern(ValueKind::kTensor, "tensor", ascend::PlainDTypeName(tensor.dtype), tensor.shape),
              .slot = run.Keep(std::to_string(tensor.slot)),
              .checksum = run.Keep(tensor.checksum),
              .file = run.Keep(tensor.file),
              .role = tensor.role};
  for (size_t i = 0; i < kStatisticCount; ++i) {
    if (const std::optional<double> number = ParseReal(tensor.statistics[i]))
      value.statistics[i] = Scalar::Float(*number);
  }
  return value;
}

Titles::Titles(const Path& table, std::span<const std::string> row, std::initializer_list<std::string_view> required) {
  for (const std::string& title : row) titles_.push_back(Lowercase(Trimmed(title)));
  while (!titles_.empty() && titles_.back().empty()) titles_.pop_back();
  for (const std::string_view title : required) {
    if ((*this)[title] == SIZE_MAX)
      Fail("{}: has no column \"{}\" in its first row; copy or dump it again", table.native(), title);
  }
}

size_t Titles::operator[](std::string_view title) const {
  const auto found = std::ranges::find(titles_, Lowercase(title));
  return found == titles_.end() ? SIZE_MAX : static_cast<size_t>(found - titles_.begin());
}

bool HasTitle(const Path& table, std::string_view title) try {
  if (!IsFile(table)) return false;
  std::string head = File(table).FirstBytes(512);
  std::erase(head, '\0');  // A spreadsheet program may have saved it as UTF-16.
  return Contains(std::string_view(head).substr(0, head.find('\n')), title);
} catch (const Error&) {
  return false;  // Whoever reads the folder as something else meets the same fault, and reports it.
}

std::optional<Role> ParseRole(std::string_view word) {
  if (word == "input") return Role::kInput;
  return word == "output" ? std::optional(Role::kOutput) : std::nullopt;
}

std::optional<Shape> ParseSizes(std::string_view text, char separator) {
  if (text.ends_with(separator)) text.remove_suffix(1);
  Shape shape;
  for (const std::string_view size : ListItems(text, separator)) shape.push_back(ParseCount(size).value_or(-1));
  return CountElements(shape) ? std::optional(std::move(shape)) : std::nullopt;
}

void NoteBadRows(const Path& table, const std::vector<std::string>& numbers, KernelListing& listing) {
  if (numbers.empty()) return;
  listing.gaps.push_back(Format("{}: is damaged in row{} {}; copy or dump it again", table.native(),
                                numbers.size() == 1 ? "" : "s", Listed(numbers)));
}

void NoteTiled(const std::vector<std::string>& names, KernelListing& listing) {
  if (names.empty() || listing.detail != Detail::kElements) return;
  listing.warnings.push_back(
      Format("{}: has {} in a device's tiles, which are compared as they are stored, with their padding: {}",
             listing.origin, Counted(names.size(), "tensor"), Listed(names, 3)));
}

}  // namespace opdiff::kernels
