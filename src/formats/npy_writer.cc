#include "formats/npy_writer.h"

#include "base/format.h"
#include "formats/npy.h"
#include "formats/numpy_dtype.h"
#include "formats/write_elements.h"
#include "tensor/derived.h"

namespace opdiff {
namespace {

// Version 1, whose 64 KiB hold any shape. NumPy pads the header so that the data is aligned to 64 bytes.
std::string Header(const Tensor& tensor) {
  const std::string list = ShapeText(tensor.shape());
  std::string text =
      Format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}", SizeOf(tensor.dtype()) == 1 ? '|' : '<',
             NumpyCode(tensor.dtype()).value(), list.substr(1, list.size() - 2), tensor.shape().size() == 1 ? "," : "");
  std::string header(kNpyMagic);
  text.append(63 - (header.size() + 4 + text.size()) % 64, ' ') += '\n';
  header += {1, 0, static_cast<char>(text.size() & 0xff), static_cast<char>(text.size() >> 8)};
  return header + text;
}

}  // namespace

DType WriteNpy(const Tensor& tensor, const Path& path) {
  // Borrowed, not owned: the view ends with this call.
  TensorPtr written(TensorPtr(), &tensor);
  if (!NumpyCode(tensor.dtype())) written = Widened(written);
  OutputFile out(path);
  out.Write(Header(*written));
  WriteElements(*written, out);
  out.Commit();
  return written->dtype();
}

}  // namespace opdiff
