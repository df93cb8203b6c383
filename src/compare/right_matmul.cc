#include "compare/right_matmul.h"

#include <algorithm>
#include <map>
#include <span>
#include <unordered_map>

#include "base/format.h"
#include "formats/tensors/tensor_file.h"
#include "formats/text/yaml.h"
#include "match/mapping.h"
#include "tensor/decode.h"

namespace opdiff {
namespace {

using Kind = YamlNode::Kind;
using Place = Multiplier::Place;
using MatrixPtr = std::shared_ptr<const Multiplier>;

// Where a file lists the tensors for one place, under PREFIXtarget_tensor_map and PREFIXgolden_tensor_map.
struct Section {
  std::string_view name;
  std::string_view prefix;
  Place place;
};
constexpr Section kSections[] = {{"right_matmul", "", Place::kRight},
                                 {"left_matmul", "", Place::kLeft},
                                 {"left_right_matmul", "left_", Place::kLeft},
                                 {"left_right_matmul", "right_", Place::kRight}};

[[noreturn]] void FailMisshapen(const Path& path, const YamlNode& node) {
  Fail(
      "{}: line {}: is not understood; write the sections right_matmul and left_matmul with target_tensor_map and "
      "golden_tensor_map, or left_right_matmul with left_ or right_ before those, each with lines of "
      "MATRIX FILE: [TENSOR FILE, ...]",
      path.native(), node.line);
}

std::span<const YamlNode> Members(const Path& path, const YamlNode& node) {
  if (node.kind == Kind::kScalar || node.kind == Kind::kList) FailMisshapen(path, node);
  return node.children;
}

struct TensorMap {
  const YamlNode* node;
  bool of_target;
  Place place;
};

TensorMap Classify(const Path& path, std::string_view section_name, const YamlNode& node) {
  const std::string key = Keyword(node.key);
  for (const Section& section : kSections) {
    if (section.name != section_name || !key.starts_with(section.prefix)) continue;
    const std::string rest = key.substr(section.prefix.size());
    if (rest == "target_tensor_map" || rest == "golden_tensor_map") {
      return {&node, rest == "target_tensor_map", section.place};
    }
  }
  FailMisshapen(path, node);
}

std::vector<TensorMap> FindTensorMaps(const Path& path, const YamlNode& root) {
  std::vector<TensorMap> maps;
  for (const YamlNode& member : Members(path, root)) {
    const std::string key = Keyword(member.key);
    if (std::ranges::count(kSections, std::string_view(key), &Section::name) > 0) {
      for (const YamlNode& node : Members(path, member)) maps.push_back(Classify(path, key, node));
    } else if (key != "mode" || Keyword(member.text) != "right_matmul") {
      // The layout without sections knows only this kind.
      maps.push_back(Classify(path, "right_matmul", member));
    }
  }
  return maps;
}

// A relative path starts beside the YAML file, or else in the working folder.
Path MatrixPath(const Path& yaml, const YamlNode& node) {
  const Path beside = yaml.parent_path() / node.key;
  return IsFile(beside) ? beside : Path(node.key);
}

MatrixPtr ReadMatrix(const Path& yaml, const YamlNode& node, Place place) {
  constexpr uint64_t kMostElements = uint64_t{1} << 29;
  const Path path = MatrixPath(yaml, node);
  if (!IsFile(path))
    Fail("{}: line {}: there is no file {}; give the matrix's path", yaml.native(), node.line, node.key);
  const TensorFile content = ReadTensorFile(path);
  const TensorPtr tensor = content.tensors.size() == 1 ? content.tensors[0].tensor : nullptr;
  if (!tensor || tensor->shape().size() != 2 || tensor->elements() == 0 || tensor->elements() > kMostElements ||
      IsComplex(tensor->dtype())) {
    Fail("{}: line {}: {} is not one real matrix of up to 2^29 elements; save the matrix alone, with two axes",
         yaml.native(), node.line, path.native());
  }
  return std::make_shared<Multiplier>(Multiplier{place, static_cast<size_t>(tensor->shape()[0]),
                                                 static_cast<size_t>(tensor->shape()[1]),
                                                 ReadNumbers<double>(*tensor, 0, tensor->elements())});
}

void AddEntries(const Path& path, const YamlNode& list, std::vector<MappingEntry>& entries) {
  for (const YamlNode& item : list.kind == Kind::kList ? std::span(list.children) : std::span(&list, 1)) {
    if (item.kind != Kind::kScalar) FailMisshapen(path, item);
    entries.push_back({item.text, list.key, item.line});
  }
}

void CheckListedOnce(const MappingFile& file) {
  std::map<std::string_view, size_t> lines;
  for (const MappingEntry& entry : file.entries) {
    if (const auto [first, is_new] = lines.emplace(entry.target, entry.line); !is_new) {
      Fail("{}: lines {} and {} both list {}; keep one", file.path, first->second, entry.line, entry.target);
    }
  }
}

struct Factor {
  MatrixPtr matrix;
  Value recorded;  // With the shape that it has before this product.
};

}  // namespace

RightMatmul::RightMatmul(const Path& path) {
  if (path.empty()) return;
  const YamlNode root = ReadYaml(path);
  const std::vector<TensorMap> maps = FindTensorMaps(path, root);
  for (const Place place : {Place::kLeft, Place::kRight}) {
    std::map<std::string, MatrixPtr> matrices;
    for (const bool of_target : {true, false}) {
      Listing listing{.of_target = of_target, .place = place};
      listing.file.path = path.native();
      for (const TensorMap& map : maps) {
        if (map.place != place || map.of_target != of_target) continue;
        for (const YamlNode& list : Members(path, *map.node)) {
          MatrixPtr& matrix = matrices[list.key];
          if (!matrix) {
            matrix = ReadMatrix(path, list, place);
            matrix_paths_.push_back(MatrixPath(path, list));
          }
          AddEntries(path, list, listing.file.entries);
          listing.matrices.resize(listing.file.entries.size(), matrix);
        }
      }
      CheckListedOnce(listing.file);
      if (!listing.file.entries.empty()) listings_.push_back(std::move(listing));
    }
  }
}

void RightMatmul::Apply(Run& target, Run& golden) {
  if (listings_.empty()) return;
  if (target.detail != Detail::kElements || golden.detail != Detail::kElements) {
    target.warnings.push_back(
        Format("{}: is not applied, as only statistics are compared; it needs tensors", listings_[0].file.path));
    return;
  }
  for (Listing& listing : listings_) Apply(listing, listing.of_target ? target : golden);
}

void RightMatmul::Apply(Listing& listing, Run& run) {
  std::unordered_map<std::string_view, size_t> listed;
  for (size_t index = 0; index < listing.file.entries.size(); ++index)
    listed.emplace(listing.file.entries[index].target, index);
  std::unordered_map<uint32_t, Factor> factors;
  std::vector<std::string> files;
  std::string scratch;
  for (const Operator& op : run.ops) {
    for (const Value& value : op.values) {
      if (value.file.empty()) continue;
      files.push_back(run.shares_files || run.saved ? run.NameOf(value) : std::string(value.file));
      auto found = listed.find(value.file);
      if (found == listed.end()) found = listed.find(RowName(run, value, scratch));
      if (found == listed.end()) found = listed.find(run.NameOf(value));
      // A recording keeps many tensors in a file, so this is the name that a dump would give it.
      if (found == listed.end()) found = listed.find(run.NameOf(value) + ".pt");
      if (found == listed.end()) continue;
      MappingEntry& entry = listing.file.entries[found->second];
      const MatrixPtr& matrix = listing.matrices[found->second];
      entry.used = true;
      if (const std::optional<Shape> shape = ProductShape(value.shape(), *matrix)) {
        factors.emplace(value.id, Factor{matrix, value});
        run.Reshape(value, *shape);
      } else {
        const bool left = listing.place == Place::kLeft;
        run.warnings.push_back(Format(
            "{}: line {}: {} of shape {} does not fit the {} {} of {}, so that product is left out; check the matrix",
            listing.file.path, entry.line, entry.target, ShapeText(value.shape()),
            left ? matrix->columns : matrix->rows, left ? "columns" : "rows", entry.golden));
      }
    }
  }
  for (MappingEntry& entry : listing.file.entries) {
    listing.file.Miss(entry, listing.of_target ? "target" : "golden", entry.target, [&](const NameVisitor& visit) {
      for (const std::string& file : files) visit(file);
    });
  }
  run.open = [open = std::move(run.open), factors = std::move(factors)](const Value& value) {
    const auto found = factors.find(value.id);
    if (found == factors.end()) return open(value);
    const Factor& factor = found->second;
    const TensorPtr tensor = open(factor.recorded);
    if (IsComplex(tensor->dtype()) || !ProductShape(tensor->shape(), *factor.matrix)) {
      Fail("{}: is complex, or its shape is not as recorded, so it cannot be multiplied; take it off the list",
           value.file);
    }
    return Multiplied(tensor, factor.matrix);
  };
}

std::vector<const MappingFile*> RightMatmul::Files() const {
  std::vector<const MappingFile*> files;
  files.reserve(listings_.size());
  for (const Listing& listing : listings_) files.push_back(&listing.file);
  return files;
}

std::vector<std::string> RightMatmul::Warnings() const {
  std::vector<std::string> warnings;
  for (const Listing& listing : listings_) listing.file.AddWarnings(warnings);
  return warnings;
}

}  // namespace opdiff
