#include "compare/right_matmul.h"

#include <map>
#include <span>
#include <unordered_map>

#include "base/fail.h"
#include "formats/tensor_file.h"
#include "formats/yaml.h"
#include "match/links.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using Kind = YamlNode::Kind;
using MatrixPtr = std::shared_ptr<const RightFactor>;

// A relative path starts beside the YAML file, or else in the working folder.
MatrixPtr ReadMatrix(const Path& yaml, const YamlNode& node) {
  constexpr uint64_t kMostElements = uint64_t{1} << 29;
  const Path beside = yaml.parent_path() / node.key;
  const Path path = IsFile(beside) ? beside : Path(node.key);
  if (!IsFile(path))
    Fail("{}: line {}: there is no file {}; give the matrix's path", yaml.native(), node.line, node.key);
  const TensorFile content = ReadTensorFile(path);
  const TensorPtr tensor = content.tensors.size() == 1 ? content.tensors[0].tensor : nullptr;
  if (!tensor || tensor->shape().size() != 2 || tensor->elements() == 0 || tensor->elements() > kMostElements ||
      IsComplex(tensor->dtype())) {
    Fail("{}: line {}: {} is not one real matrix of up to 2^29 elements; save the matrix alone, with two axes",
         yaml.native(), node.line, path.native());
  }
  return std::make_shared<RightFactor>(RightFactor{static_cast<size_t>(tensor->shape()[0]),
                                                   static_cast<size_t>(tensor->shape()[1]),
                                                   ReadNumbers<double>(*tensor, 0, tensor->elements())});
}

// The product's shape, if there is one.
std::optional<Shape> ShapeAfter(const Value& value, const RightFactor& matrix) {
  Shape shape = value.shape();
  if (shape.empty() || shape.back() != static_cast<int64_t>(matrix.rows)) return std::nullopt;
  shape.back() = static_cast<int64_t>(matrix.columns);
  return CountElements(shape) ? std::optional(shape) : std::nullopt;
}

struct Factor {
  MatrixPtr matrix;
  Value recorded;  // With the shape that its file has.
};

}  // namespace

RightMatmul::RightMatmul(const Path& path) {
  if (path.empty()) return;
  const auto misshapen = [&](const YamlNode& node) {
    Fail(
        "{}: line {}: is not understood; write mode: right_matmul, and under target_tensor_map or golden_tensor_map "
        "lines of MATRIX FILE: [TENSOR FILE, ...]",
        path.native(), node.line);
  };
  target_.file.path = golden_.file.path = path.native();
  const YamlNode root = ReadYaml(path);
  std::map<std::string, MatrixPtr> matrices;
  for (const YamlNode& member : root.children) {
    if (member.key == "mode" && member.text == "right_matmul") continue;
    if ((member.key != "target_tensor_map" && member.key != "golden_tensor_map") || member.kind == Kind::kScalar ||
        member.kind == Kind::kList) {
      misshapen(member);
    }
    Side& side = member.key == "target_tensor_map" ? target_ : golden_;
    std::map<std::string, size_t> lines;
    for (const YamlNode& list : member.children) {
      MatrixPtr& matrix = matrices[list.key];
      if (!matrix) matrix = ReadMatrix(path, list);
      for (const YamlNode& item : list.kind == Kind::kList ? std::span(list.children) : std::span(&list, 1)) {
        if (item.kind != Kind::kScalar) misshapen(item);
        if (const auto [first, is_new] = lines.emplace(item.text, item.line); !is_new) {
          Fail("{}: lines {} and {} both list {}; keep one", path.native(), first->second, item.line, item.text);
        }
        side.file.entries.push_back({item.text, list.key, item.line});
        side.matrices.push_back(matrix);
      }
    }
  }
}

void RightMatmul::Apply(Run& target, Run& golden) {
  if (target_.file.entries.empty() && golden_.file.entries.empty()) return;
  if (target.detail != Detail::kElements || golden.detail != Detail::kElements) {
    target.warnings.push_back(
        Format("{}: is not applied, as only statistics are compared; it needs tensors", target_.file.path));
    return;
  }
  Apply(target_, "target", target);
  Apply(golden_, "golden", golden);
}

void RightMatmul::Apply(Side& side, std::string_view side_name, Run& run) {
  std::unordered_map<std::string_view, size_t> listed;
  for (size_t index = 0; index < side.file.entries.size(); ++index)
    listed.emplace(side.file.entries[index].target, index);
  std::unordered_map<uint32_t, Factor> factors;
  std::vector<std::string_view> files;
  std::string scratch;
  for (const Operator& op : run.ops) {
    for (const Value& value : op.values) {
      if (value.file.empty()) continue;
      files.push_back(value.file);
      auto found = listed.find(value.file);
      if (found == listed.end()) found = listed.find(RowName(run, value, scratch));
      if (found == listed.end()) found = listed.find(run.NameOf(value));
      if (found == listed.end()) continue;
      MappingEntry& entry = side.file.entries[found->second];
      const MatrixPtr& matrix = side.matrices[found->second];
      entry.used = true;
      if (const std::optional<Shape> shape = ShapeAfter(value, *matrix)) {
        factors.emplace(value.id, Factor{matrix, value});
        run.Reshape(value, *shape);
      } else {
        run.warnings.push_back(Format(
            "{}: line {}: {} of shape {} does not fit the {} rows of {}, so it is compared as it is; check the matrix",
            side.file.path, entry.line, entry.target, ShapeText(value.shape()), matrix->rows, entry.golden));
      }
    }
  }
  for (MappingEntry& entry : side.file.entries) {
    side.file.Miss(entry, side_name, entry.target, [&](const NameVisitor& visit) {
      for (const std::string_view file : files) visit(file);
    });
  }
  run.open = [open = std::move(run.open), factors = std::move(factors)](const Value& value) {
    const auto found = factors.find(value.id);
    if (found == factors.end()) return open(value);
    const Factor& factor = found->second;
    const TensorPtr tensor = open(factor.recorded);
    if (IsComplex(tensor->dtype()) || tensor->shape().empty() ||
        tensor->shape().back() != factor.recorded.shape().back()) {
      Fail("{}: is complex, or its last axis is not as recorded, so it cannot be multiplied; take it off the list",
           value.file);
    }
    return RightMultiplied(tensor, factor.matrix);
  };
}

std::vector<std::string> RightMatmul::Warnings() const {
  std::vector<std::string> warnings;
  target_.file.AddWarnings(warnings);
  golden_.file.AddWarnings(warnings);
  return warnings;
}

}  // namespace opdiff
