#pragma once

#include <optional>

#include "base/file.h"
#include "formats/tensors/pickle.h"
#include "formats/tensors/tensor_file.h"
#include "formats/tensors/torch_tensor.h"
#include "formats/zip/zip.h"
#include "tensor/tensor.h"

namespace opdiff {

// The tensors and arrays that a pickle holds in dicts, lists and tuples. Other objects that may hold data are skipped.
// Depth::kEverything adds its numbers, texts and the like, also from the members of objects that hold no tensor.
TensorFile CollectTensors(const Pickle& pickle, const Storages& storages, Depth depth);

// A .pt file of PyTorch 1.6 or later has the members TOP/data.pkl, TOP/data/KEY for each storage and, unless it is
// old, TOP/byteorder. TOP is the name under which it was first saved. Nothing if the archive has no such pickle.
std::optional<TensorFile> ReadTorchZip(const ZipArchive& archive, Depth depth);

// An older .pt file, or the output of pickle.dump.
TensorFile ReadTorchPickle(const ByteRange& range, Depth depth);

// A member that holds a pickle, in a form that can be read in any order. Throws if it inflates too far for that.
ByteRange OpenPickle(const ZipArchive& archive, const ZipMember& member);

// Writes what torch.save would for the bare tensor, block by block. PyTorch has no hifloat8: widen that first.
void WriteTorchFile(const Tensor& tensor, const Path& path);

}  // namespace opdiff
