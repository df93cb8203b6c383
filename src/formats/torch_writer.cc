#include "formats/torch_writer.h"

#include "formats/pickle_opcodes.h"
#include "formats/torch_storage.h"
#include "formats/write_elements.h"
#include "formats/zip_writer.h"

namespace opdiff {
namespace {

using enum PickleOpcode;

// Protocol 2, with only the opcodes that torch.load accepts under weights_only.
class PickleWriter {
 public:
  PickleWriter() { Add(kProto).Little(2, 1); }

  const std::string& bytes() const { return bytes_; }

  PickleWriter& Add(PickleOpcode opcode) { return Little(static_cast<uint8_t>(opcode), 1); }
  PickleWriter& Integer(uint64_t value) { return Add(kLong1).Little(sizeof(value), 1).Little(value, sizeof(value)); }
  PickleWriter& Text(std::string_view text) { return Add(kBinUnicode).Little(text.size(), 4).Raw(text); }
  PickleWriter& Global(std::string_view module, std::string_view name) {
    return Add(kGlobal).Raw(module).Raw("\n").Raw(name).Raw("\n");
  }
  PickleWriter& Tuple(const std::vector<int64_t>& values) {
    Add(kMark);
    for (const int64_t value : values) Integer(static_cast<uint64_t>(value));
    return Add(kTuple);
  }

 private:
  PickleWriter& Raw(std::string_view bytes) {
    bytes_ += bytes;
    return *this;
  }
  PickleWriter& Little(uint64_t value, size_t size_bytes) {
    return Raw({reinterpret_cast<const char*>(&value), size_bytes});
  }

  std::string bytes_;
};

// A dtype without a class of storage is named after the arguments, and its storage counts bytes.
std::string Pickled(const Tensor& tensor) {
  const std::optional<std::string_view> storage = StorageClassName(tensor.dtype());
  PickleWriter pickle;
  pickle.Global("torch._utils", storage ? "_rebuild_tensor_v2" : "_rebuild_tensor_v3").Add(kMark);
  pickle.Add(kMark).Text("storage").Global(storage ? "torch" : "torch.storage", storage.value_or("UntypedStorage"));
  pickle.Text("0").Text("cpu").Integer(storage ? tensor.elements() : tensor.size_bytes()).Add(kTuple).Add(kBinPersId);
  pickle.Integer(0).Tuple(tensor.shape()).Tuple(RowMajorStrides(tensor.shape())).Add(kNewFalse);
  pickle.Global("collections", "OrderedDict").Add(kEmptyTuple).Add(kReduce);
  if (!storage) pickle.Global("torch", Name(tensor.dtype()));
  return pickle.Add(kTuple).Add(kReduce).Add(kStop).bytes();
}

}  // namespace

void WriteTorchFile(const Tensor& tensor, const Path& path) {
  ZipWriter zip(path);
  const auto add = [&](const std::string& name, std::string_view bytes) {
    zip.BeginMember("archive/" + name, false);
    zip.Append(bytes);
    zip.EndMember();
  };
  add("data.pkl", Pickled(tensor));
  add("byteorder", "little");
  zip.BeginMember("archive/data/0", false);
  WriteElements(tensor, [&](std::string_view block) { zip.Append(block); });
  zip.EndMember();
  add("version", "3\n");
  zip.Commit();
}

}  // namespace opdiff
