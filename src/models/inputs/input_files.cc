#include "models/inputs/input_files.h"

#include <algorithm>
#include <cmath>

#include "base/format.h"
#include "base/text.h"
#include "formats/polygraphy/saved.h"
#include "formats/tensors/npy.h"
#include "formats/tensors/tensor_file.h"
#include "models/inputs/convert.h"
#include "models/inputs/meaning.h"
#include "tensor/blocks.h"
#include "tensor/strided.h"

namespace opdiff {
namespace {

// One input's data: an array that knows its type, or raw bytes.
struct Stored {
  std::string origin;
  std::string key;
  TensorPtr array;
  std::shared_ptr<const File> raw;
};

// Raw data can start with any bytes, so the short signatures of other formats prove nothing.
bool IsRaw(const Path& path, const File& file) {
  for (const std::string_view extension : {".npy", ".npz", ".pt", ".pth", ".safetensors"}) {
    if (Lowercase(path.extension().native()) == extension) return false;
  }
  return file.size_bytes() < kNpyMagic.size() || file.ReadString(0, kNpyMagic.size()) != kNpyMagic;
}

// Returns whether the file names what it holds.
bool AddStored(const Path& path, std::vector<Stored>& stored) {
  if (IsFolder(path)) Fail("{}: is a folder; give --input-data its files, with commas between them", path.native());
  const auto file = std::make_shared<File>(path.native());
  file->Release();
  if (IsRaw(path, *file)) {
    stored.push_back({.origin = path, .key = path.stem(), .raw = file});
    return false;
  }
  const TensorFile content = ReadTensorFile(file);
  for (const SkippedItem& item : content.skipped) {
    if (item.is_data) Fail("{}: holds {}; save the inputs as arrays of numbers", path.native(), item.reason);
  }
  bool named = false;
  for (const NamedTensor& item : content.tensors) {
    // np.savez calls the arrays that it was given without names arr_0, arr_1 and so on.
    named = named || !(item.key.empty() || item.key.starts_with("arr_") || ParseCount(item.key));
    if (item.key.empty()) {
      stored.push_back({path, path.stem(), item.tensor});
    } else {
      stored.push_back({Format("{}, array {}", path.native(), Printable(item.key, 80)), item.key, item.tensor});
    }
  }
  return named;
}

// Puts what `files` hold in the order of the model's inputs.
std::vector<Stored> InOrder(const ModelInputs& model, std::string_view files, std::vector<Stored> stored, bool named) {
  std::vector<Stored> by_name;
  for (const InputSpec& spec : model.specs) {
    const auto found = std::ranges::find(stored, spec.name, &Stored::key);
    if (found != stored.end()) {
      by_name.push_back(*found);
    } else if (named) {
      Fail("{}: holds no array named {}; {} takes {}", files, Printable(spec.name, 80), model.origin, Describe(model));
    }
  }
  if (stored.size() != model.specs.size()) {
    FailOption("--input-data: '{}' gives {}, but {} takes {}", files, Counted(stored.size(), "input"), model.origin,
               Describe(model));
  }
  if (named) return by_name;
  if (by_name.size() == stored.size() && !std::ranges::equal(by_name, stored, {}, &Stored::key, &Stored::key)) {
    FailOption("--input-data: '{}' is named after the inputs but in another order, and the order decides; {} takes {}",
               files, model.origin, Describe(model));
  }
  return stored;
}

// Returns the samples that the files hold. Only Polygraphy's have several.
std::vector<std::vector<Stored>> OpenFiles(const ModelInputs& model, std::string_view files) {
  std::vector<std::vector<Stored>> samples;
  if (polygraphy::IsSaved(files)) {
    for (const polygraphy::Iteration& runners : polygraphy::ReadSaved(files)) {
      if (!runners[0].name.empty()) Fail("{}: holds a runner's outputs; give what --save-inputs wrote", files);
      std::vector<Stored> stored;
      for (const NamedTensor& item : runners[0].arrays) {
        stored.push_back({Format("{}, array {} of iteration {}", files, Printable(item.key, 80), samples.size()),
                          item.key, item.tensor});
      }
      samples.push_back(InOrder(model, files, std::move(stored), true));
    }
    return samples;
  }
  std::vector<Stored> stored;
  bool named = false;
  const auto paths = IsFile(files) ? std::vector{files} : ListItems(files, ',');
  for (const std::string_view path : paths) {
    if (path.empty()) FailOption("--input-data: '{}' has an empty file name; put one comma between two files", files);
    named = AddStored(path, stored) || named;
  }
  return {InOrder(model, files, std::move(stored), named)};
}

InputSpec WithShape(InputSpec spec, const std::optional<Shape>& shape) {
  if (!shape) return spec;
  spec.any_rank = false;
  spec.axes = AxesOf(*shape);
  return spec;
}

// The shape, where at most one axis is free and so follows from the count.
Shape ShapeOfRaw(const File& file, const ModelInputs& model, const InputSpec& spec) {
  Shape shape;
  for (const InputAxis& axis : spec.axes) shape.push_back(std::max<int64_t>(axis.size, -1));
  if (spec.any_rank || std::ranges::count(shape, -1) > 1) FailFreeAxes(model, spec);
  if (const auto free = std::ranges::find(shape, -1); free != shape.end()) {
    *free = 1;
    const uint64_t step_bytes = std::max<uint64_t>(CountElements(shape).value_or(0), 1) * SizeOf(spec.dtype);
    *free = static_cast<int64_t>(std::max<uint64_t>(file.size_bytes() / step_bytes, 1));
  }
  return shape;
}

// A file that was made for the other model, or for the float16 form of this one, shows by its size.
TensorPtr ViewRaw(const Stored& stored, const ModelInputs& model, const InputSpec& spec) {
  const Shape shape = ShapeOfRaw(*stored.raw, model, spec);
  const uint64_t elements = CountElements(shape).value_or(0);
  const DType narrow = spec.dtype == DType::kFloat32 ? DType::kFloat16 : spec.dtype;
  for (const DType dtype : {spec.dtype, spec.other_dtype.value_or(narrow), narrow}) {
    if (elements * SizeOf(dtype) == stored.raw->size_bytes()) return MakeStridedTensor(stored.raw, {dtype, shape});
  }
  Fail("{}: has {}, but input {} of {} takes {} for the shape {}", stored.origin,
       Counted(stored.raw->size_bytes(), "byte"), Describe(spec), model.origin, Grouped(elements * SizeOf(spec.dtype)),
       ShapeText(shape));
}

std::string_view RemedyForShape(const Shape& shape, const InputSpec& spec) {
  Shape batched = shape;
  batched.insert(batched.begin(), 1);
  if (Fits(batched, spec)) return "add the batch axis, as with x[None]";
  if (shape.size() == 4) {
    if (Fits({shape[0], shape[3], shape[1], shape[2]}, spec)) return "if it is NHWC, save x.transpose(0, 3, 1, 2)";
    if (Fits({shape[0], shape[2], shape[3], shape[1]}, spec)) return "if it is NCHW, save x.transpose(0, 2, 3, 1)";
  }
  return "check the file, and the order of the files";
}

// NaN spreads, and both sides would agree on it. It may be meant, though, as for the missing values of a table.
void NoteNans(const Tensor& tensor, const std::string& origin, std::vector<std::string>& notes) {
  if (!IsFloat(tensor.dtype())) return;
  uint64_t nans = 0;
  ForEachBlock<float>(tensor, [&](uint64_t, const std::vector<float>& numbers) {
    nans += std::ranges::count_if(numbers, [](float number) { return std::isnan(number); });
  });
  if (nans == 0) return;
  if (nans == tensor.elements()) Fail("{}: holds only NaN, on which any two models agree; give real inputs", origin);
  notes.push_back(Format("{} is NaN in {}; no fault can show where that spreads.", origin, Counted(nans, "element")));
}

}  // namespace

std::optional<Shape> FittedShape(const Shape& shape, const InputSpec& spec) {
  // Other shapes of the same count are refused: NHWC data would pass for NCHW.
  std::optional<Shape> fixed = FixedShape(spec);
  if (fixed && CountElements(*fixed) == CountElements(shape) && (shape.size() == 1 || SameSqueezed(shape, *fixed))) {
    return fixed;
  }
  return Fits(shape, spec) ? std::optional(shape) : std::nullopt;
}

TensorPtr FitToInput(const TensorPtr& tensor, const std::string& origin, const ModelInputs& model,
                     const InputSpec& spec, bool may_round) {
  const std::optional<Shape> shape = FittedShape(tensor->shape(), spec);
  const DType dtype = tensor->dtype();
  if (!shape || (dtype != spec.dtype && (IsComplex(dtype) || IsComplex(spec.dtype)))) {
    Fail("{}: is {} {}, but {} takes {}; {}", origin, Name(dtype), ShapeText(tensor->shape()), model.origin,
         Describe(spec), shape ? "save it in that type" : RemedyForShape(tensor->shape(), spec));
  }
  if (dtype != spec.dtype && !(may_round && IsFloat(dtype) && IsFloat(spec.dtype))) {
    if (const auto lost = FirstLoss(*tensor, spec.dtype)) {
      Fail("{}: is {}, and its value {} would change in input {} of {}; save it as {}", origin, Name(dtype),
           static_cast<double>(*lost), Describe(spec), model.origin, Name(spec.dtype));
    }
  }
  return Converted(tensor, spec.dtype, *shape);
}

std::vector<std::vector<Feed>> ReadFeeds(const ModelInputs& model, std::string_view files, const PartialShapes& given,
                                         std::vector<std::string>& notes) {
  std::vector<std::vector<Feed>> samples;
  for (const std::vector<Stored>& stored : OpenFiles(model, files)) {
    std::vector<Feed>& feeds = samples.emplace_back();
    for (size_t input = 0; input < stored.size(); ++input) {
      const InputSpec spec = WithShape(model.specs[input], given[input]);
      const TensorPtr tensor = stored[input].raw ? ViewRaw(stored[input], model, spec) : stored[input].array;
      if (stored[input].raw && tensor->dtype() != spec.dtype) {
        notes.push_back(Format("{} was read as {}, going by its size.", stored[input].origin, Name(tensor->dtype())));
      }
      const bool suits_other = tensor->dtype() == spec.other_dtype;
      feeds.push_back({spec.name, FitToInput(tensor, stored[input].origin, model, spec, suits_other)});
      NoteNans(*tensor, stored[input].origin, notes);
    }
  }
  return samples;
}

}  // namespace opdiff
