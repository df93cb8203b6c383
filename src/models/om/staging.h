#pragma once

#include <optional>
#include <string_view>

#include "base/scratch_folder.h"

namespace opdiff {

// Gives paths that ais_bench accepts. It refuses a link, a file that belongs to another user or that others may write,
// a folder that others may enter, and any path with a character beyond ASCII letters, digits and "_-/.". What does not
// suit it gets a stand-in in a scratch folder, which lasts as long as this object.
class Staging {
 public:
  // The file's real path, or that of a private copy. The file is left as it is.
  Path Readable(const Path& file, std::string_view suffix);
  // The same for a compiled model. A copy still finds the weights that atc put beside the model.
  Path Model(const Path& model);

  // Creates a folder of ours. Returns its real path, or an empty folder whose content Collect then moves there.
  Path Writable(const Path& folder);
  static void Collect(const Path& written, const Path& folder);

 private:
  Path NewFolder();

  std::optional<ScratchFolder> scratch_;
  int folders_ = 0;
};

// For a file that we wrote, under whatever umask.
void ForbidWritingByOthers(const Path& file);

// Whether ais_bench takes the text as a path, or, with `more` characters, as another argument.
bool IsPlainText(std::string_view text, std::string_view more = "");

}  // namespace opdiff
