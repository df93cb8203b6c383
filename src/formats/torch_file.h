#pragma once

#include <optional>

#include "formats/tensor_file.h"
#include "formats/zip.h"

namespace opdiff {

// A .pt file of PyTorch 1.6 or later has the members TOP/data.pkl, TOP/data/KEY for each storage and, unless it is
// old, TOP/byteorder. TOP is the name under which it was first saved. Nothing if the archive has no such pickle.
std::optional<TensorFile> ReadTorchZip(const ZipArchive& archive, Depth depth);

// An older .pt file, or the output of pickle.dump.
TensorFile ReadTorchPickle(const ByteRange& range, Depth depth);

// A member that holds a pickle, in a form that can be read in any order. Throws if it inflates too far for that.
ByteRange OpenPickle(const ZipArchive& archive, const ZipMember& member);

}  // namespace opdiff
