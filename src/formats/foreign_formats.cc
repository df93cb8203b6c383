#include "formats/foreign_formats.h"

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace opdiff {
namespace {

using namespace std::string_view_literals;

struct Magic {
  size_t offset = 0;
  std::string_view bytes;
};

// Any one sign is enough.
struct ForeignFormat {
  std::string_view what;
  std::string_view remedy;
  std::array<Magic, 5> magics;
  std::array<std::string_view, 5> names;    // Patterns for a file's name, in lower case, with * for any text.
  std::array<std::string_view, 4> markers;  // A folder with one of these entries is of this format.
};

constexpr size_t kHeadBytes = 512;
constexpr std::string_view kFromOriginal = "give the checkpoint that it was made from, or save its outputs as .npy";
constexpr std::string_view kFromJax = "restore it, and save its arrays with numpy.savez or safetensors.flax.save_file";

// These are not read at all.
constexpr ForeignFormat kUnread[] = {
    {"an encrypted MindSpore file",
     "load it with its dec_key, and save it without enc_key",
     {{{0, "\xd8\x5e\x3a\x7f"}, {0, "\xd9\x5e\x3a\x7f"}, {0, "\xda\x5e\x3a\x7f"}}}},
    {"a TensorFlow SavedModel",
     "save its variables with numpy.savez, or export it with tf2onnx",
     {},
     {"saved_model.pb", "saved_model.pbtxt", "keras_metadata.pb"},
     {"saved_model.pb", "saved_model.pbtxt"}},
    {"a TensorFlow checkpoint",
     "read it with tf.train.load_checkpoint, and save its arrays with numpy.savez",
     {},
     {"*.data-*-of-*", "*ckpt*.index", "variables.index", "*ckpt*.meta"}},
    {"a Keras model", "load it, and save its weights with numpy.savez", {}, {"*.keras"}},
    {"an HDF5 file, such as Keras' weights",
     "save its arrays with numpy.savez; a PyTorch dump in HDF5 is read if it is given by its own path",
     {{{0, "\x89HDF\r\n\x1a\n"}}}},
    {"an Orbax checkpoint",
     kFromJax,
     {{{0, "\x0c\xdb\x3a\x2a"}}},
     {"*.ocdbt", "_checkpoint_metadata"},
     {"_CHECKPOINT_METADATA", "_METADATA", "manifest.ocdbt"}},
    {"a Zarr store", "save its arrays with numpy.savez", {}, {"zarr.json"}, {".zarray", ".zgroup", "zarr.json"}},
    {"a Flax checkpoint in MessagePack", kFromJax, {}, {"*.msgpack", "*.flax"}},
    {"a PaddlePaddle inference model",
     "save its state_dict() with paddle.save, or export it with paddle2onnx",
     {},
     {"*.pdmodel", "*.pdiparams"}},
    {"a TensorRT engine", kFromOriginal, {{{0, "ftrt"}, {0, "ptrt"}}}, {"*.engine", "*.plan", "*.trt"}},
    {"a TFLite model", kFromOriginal, {{{4, "TFL3"}}}, {"*.tflite"}},
    {"an ExecuTorch program", kFromOriginal, {{{4, "ET12"}}}, {"*.pte"}},
    {"a model in ONNX Runtime's own format", "give the .onnx file that it was made from", {{{4, "ORTM"}}}, {"*.ort"}},
    {"a MindIR model", "give the .ckpt that it was exported from, or save its outputs as .npy", {}, {"*.mindir"}},
    {"a MindSpore Lite model", kFromOriginal, {{{4, "MSL2"}}}, {"*.ms"}},
    {"a GGML file from before GGUF",
     "convert the original model to GGUF",
     {{{0, "lmgg"}, {0, "fmgg"}, {0, "tjgg"}, {0, "algg"}}},
     {"*.ggml"}},
    {"a Core ML model", kFromOriginal, {}, {"*.mlmodel", "*.mlpackage", "*.mlmodelc"}},
    {"a Caffe model", "save its blobs with numpy.savez", {}, {"*.caffemodel"}},
    {"a program of torch.export", "save its state_dict or its outputs with torch.save", {}, {"*.pt2"}},
    {"a NeMo archive", "unpack it with tar, and give the checkpoint in it", {}, {"*.nemo"}},
    {"a MATLAB file", "load it with scipy.io.loadmat, and save its arrays with numpy.savez", {{{0, "MATLAB "}}}},
    {"a Parquet or Arrow table", "save its columns with numpy.savez", {{{0, "PAR1"}, {0, "ARROW1"}}}},
    {"a compressed file",
     "unpack it",
     {{{0, "\x1f\x8b\x08"},
       {0, "\x28\xb5\x2f\xfd"},
       {0, "\xfd\x37zXZ\0"sv},
       {4, "1AY&SY"},
       {0, "7z\xbc\xaf\x27\x1c"}}}},
};

// These stand for something that is read, or are a part of it.
constexpr ForeignFormat kIndirect[] = {
    {"a Git LFS pointer, not the data", "run git lfs pull", {{{0, "version https://git-lfs"}}}},
    {"a web page, not the data", "download the file itself", {{{0, "<!DOCTYPE html"}, {0, "<!doctype html"}}}},
    {"a tar archive", "unpack it or, if an early PyTorch wrote it, load it and save it again", {{{257, "ustar"}}}},
    {"an ONNX model", "compare it with another model, or save its weights with numpy.savez", {}, {"*.onnx"}},
    {"a part of a distributed checkpoint",
     "give its folder, which must also have the hidden file .metadata",
     {},
     {"*.distcp", ".metadata", "__*.metadata"}},
};

bool Matches(std::string_view pattern, std::string_view name) {
  const std::vector<std::string_view> parts = Split(pattern, '*');
  if (parts.size() == 1) return name == pattern;
  if (!name.starts_with(parts.front())) return false;
  name.remove_prefix(parts.front().size());
  for (size_t i = 1; i + 1 < parts.size(); ++i) {
    const size_t at = name.find(parts[i]);
    if (at == std::string_view::npos) return false;
    name.remove_prefix(at + parts[i].size());
  }
  return name.ends_with(parts.back());
}

template <typename Signs, typename Test>
std::optional<std::string> Find(const std::string& origin, Signs ForeignFormat::*signs, const Test& test) {
  for (const ForeignFormat& format : kIndirect) {
    if (std::ranges::any_of(format.*signs, test)) return Format("{}: is {}; {}", origin, format.what, format.remedy);
  }
  for (const ForeignFormat& format : kUnread) {
    if (std::ranges::any_of(format.*signs, test))
      return Format("{}: is {}, which opdiff does not read; {}", origin, format.what, format.remedy);
  }
  return std::nullopt;
}

std::optional<std::string> ByName(const std::string& origin, const Path& path) {
  const std::string name = Lowercase(path.filename().native());
  return Find(origin, &ForeignFormat::names,
              [&](std::string_view pattern) { return !pattern.empty() && Matches(pattern, name); });
}

// The content goes first, since a pointer or an encrypted file has the name of what it stands for.
std::optional<std::string> Describe(const ByteSource& source) {
  const std::string head = source.FirstBytes(kHeadBytes);
  auto found = Find(source.name(), &ForeignFormat::magics, [&](const Magic& magic) {
    return !magic.bytes.empty() && magic.offset < head.size() &&
           std::string_view(head).substr(magic.offset).starts_with(magic.bytes);
  });
  return found ? found : ByName(source.name(), source.name());
}

}  // namespace

std::optional<std::string> DescribeForeign(const Path& path) {
  if (IsFolder(path)) {
    auto found = Find(path.native(), &ForeignFormat::markers,
                      [&](std::string_view marker) { return !marker.empty() && IsFile(path / marker); });
    return found ? found : ByName(path.native(), path.has_filename() ? path : path.parent_path());
  }
  if (!IsFile(path)) return IsFile(path.native() + ".index") ? ByName(path.native(), "variables.index") : std::nullopt;
  try {
    return Describe(File(path));
  } catch (const Error&) {
    return std::nullopt;
  }
}

void RefuseIfForeign(const Path& path) {
  if (const std::optional<std::string> message = DescribeForeign(path)) throw Error(*message);
}

void RefuseIfForeign(const ByteSource& source) {
  if (const std::optional<std::string> message = Describe(source)) throw Error(*message);
}

}  // namespace opdiff
