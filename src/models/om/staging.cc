#include "models/om/staging.h"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>

#include "base/output_file.h"
#include "base/text.h"

namespace opdiff {
namespace {

namespace fs = std::filesystem;

constexpr fs::perms kForbiddenInFile = fs::perms::group_write | fs::perms::others_write;
constexpr fs::perms kForbiddenInFolder = fs::perms::group_write | fs::perms::others_all;

void Check(const std::error_code& error, const Path& path) {
  if (error) FailToWrite(path, error.value());
}

// Some file systems keep no modes. Suits then sees that.
void Forbid(fs::perms forbidden, const Path& path) {
  std::error_code ignored;
  fs::permissions(path, forbidden, fs::perm_options::remove, ignored);
}

// Empty if there is no such file.
Path RealPath(const Path& path) {
  std::error_code ignored;
  return fs::canonical(path, ignored);
}

bool Suits(const Path& real, fs::perms forbidden) {
  struct stat status {};
  return IsPlainText(real.native()) && stat(real.c_str(), &status) == 0 && status.st_uid == geteuid() &&
         (status.st_mode & static_cast<mode_t>(forbidden)) == 0;
}

}  // namespace

Path Staging::NewFolder() {
  if (!scratch_) {
    const Path usual = TemporaryRoot();
    scratch_.emplace(IsPlainText(RealPath(usual).native()) ? usual : "/tmp");
  }
  const Path folder = scratch_->path() / std::to_string(folders_++);
  CreateFolders(folder);
  Forbid(kForbiddenInFolder, folder);
  return RealPath(folder);
}

Path Staging::Readable(const Path& file, std::string_view suffix) {
  if (Path real = RealPath(file); real.extension() == suffix && Suits(real, kForbiddenInFile)) return real;
  const std::string stem = file.stem();
  // A hard link would share the file's mode and owner.
  Path copy = NewFolder() / ((IsPlainText(stem) ? stem : "copy") + std::string(suffix));
  std::error_code error;
  fs::copy_file(file, copy, error);
  if (!error) fs::permissions(copy, fs::perms::owner_read | fs::perms::owner_write, error);
  Check(error, copy);
  return copy;
}

Path Staging::Model(const Path& model) {
  Path given = Readable(model, ".om");
  const Path real = RealPath(model);
  const Path weights = real.parent_path() / "weight";
  std::error_code error;
  if (given != real && IsFolder(weights)) fs::create_directory_symlink(weights, given.parent_path() / "weight", error);
  Check(error, given.parent_path());
  return given;
}

Path Staging::Writable(const Path& folder) {
  CreateFolders(folder);
  Forbid(kForbiddenInFolder, folder);
  const Path real = RealPath(folder);
  return Suits(real, kForbiddenInFolder) ? real : NewFolder();
}

void Staging::Collect(const Path& written, const Path& folder) {
  if (written == RealPath(folder)) return;
  for (const Path& from : ListFolder(written)) {
    const Path to = folder / from.filename();
    std::error_code error;
    fs::rename(from, to, error);
    if (error == std::errc::cross_device_link) fs::copy(from, to, fs::copy_options::recursive, error);
    Check(error, to);
  }
}

void ForbidWritingByOthers(const Path& file) { Forbid(kForbiddenInFile, file); }

bool IsPlainText(std::string_view text, std::string_view more) {
  return std::ranges::all_of(text, [&](char c) {
    const bool alphanumeric = (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
    return alphanumeric || Contains("_-/.", {&c, 1}) || Contains(more, {&c, 1});
  });
}

}  // namespace opdiff
