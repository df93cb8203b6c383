#include "record/files.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <utility>

#include "base/format.h"
#include "formats/tensors/safetensors.h"

namespace opdiff {

NewFile::NewFile(Path path)
    : path_(std::move(path)), descriptor_(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666)) {
  if (descriptor_ < 0) throw WriteFailure(errno);
}

NewFile::~NewFile() {
  if (descriptor_ >= 0) close(descriptor_);
}

uint64_t NewFile::Write(uint64_t offset_bytes, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset_bytes));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) throw WriteFailure(errno);
    bytes.remove_prefix(count);
    offset_bytes += count;
  }
  return offset_bytes;
}

void NewFile::Truncate(uint64_t size_bytes) const {
  if (ftruncate(descriptor_, static_cast<off_t>(size_bytes)) != 0) throw WriteFailure(errno);
}

void NewFile::Close() {
  if (descriptor_ >= 0 && close(std::exchange(descriptor_, -1)) != 0 && errno != EINTR) throw WriteFailure(errno);
}

void IndexFile::Start(std::string_view header) {
  header.remove_suffix(1);
  size_bytes_ = header_bytes_ = file_.Write(0, std::string(header) + ",\"records\":{\n");
}

void IndexFile::DropRecords() {
  file_.Truncate(header_bytes_);
  size_bytes_ = header_bytes_;
}

void IndexFile::Finish(std::string_view trailer) { AppendLine("\n", Format("}},{}", trailer.substr(1))); }

void IndexFile::AppendLine(std::string_view separator, std::string_view text) {
  line_.assign(size_bytes_ > header_bytes_ ? separator : "").append(text);
  size_bytes_ = file_.Write(size_bytes_, line_);
}

std::optional<std::string> GrowingSafetensors::Append(std::string_view name, const Elements& elements) {
  constexpr uint64_t kMostBytes = 1 << 30;
  std::string key(name);
  if (keys_.contains(key)) key.insert(key.size() - 1, Format("#{}", keys_.size()));
  Shape shape = elements.shape;
  if (IsComplex(elements.dtype)) shape.push_back(2);
  const uint64_t begin = keys_.empty() ? 0 : size_bytes_ - data_offset_;
  const std::string entry =
      Format("{}{}:{}}}", keys_.empty() ? "" : ",", key,
             SafetensorsEntry(SafetensorsName(Info(elements.dtype).part).value(), shape, begin, elements.bytes.size()));
  const uint64_t header_end = closing_brace_offset_ + entry.size();
  if (keys_.empty()) {
    size_bytes_ = data_offset_ = std::max(data_offset_, (header_end + 7) / 8 * 8);
    file_.Write(0, SafetensorsHeader("{}", data_offset_ - sizeof(uint64_t)));
  } else if (header_end > data_offset_ || size_bytes_ > kMostBytes) {
    return std::nullopt;
  }
  is_writing_ = true;
  const uint64_t end =
      file_.Write(size_bytes_, {reinterpret_cast<const char*>(elements.bytes.data()), elements.bytes.size()});
  closing_brace_offset_ = file_.Write(closing_brace_offset_, entry) - 1;
  size_bytes_ = end;
  is_writing_ = false;
  keys_.insert(key);
  return key;
}

void GrowingSafetensors::Close() {
  if (keys_.empty()) {
    if (unlink(path().c_str()) != 0) throw WriteFailure(errno);
  } else if (is_writing_) {
    file_.Truncate(size_bytes_);
  }
  file_.Close();
}

}  // namespace opdiff
