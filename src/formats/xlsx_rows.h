#pragma once

#include <string>
#include <string_view>

#include "formats/cell_rows.h"

namespace opdiff {

// Rows of a worksheet's XML. Rows and cells carry no address, which the format allows: that saves a third of the
// bytes, and a piece need not know where it will stand.
class XlsxRows final : public CellRows {
 public:
  // It is cut to the 32,767 characters that a cell holds.
  void Text(std::string_view text) override;
  void Plain(std::string_view text) override;
  // What is not finite becomes text, since a number cell cannot hold it.
  void Number(double value) override;
  void Integer(int64_t value) override;
  // `token` comes from XlsxFile::Share.
  void Recurring(std::string_view token) override;
  void Paint(Fill fill) override;
  void EndRow() override;
  // Like Paint, in the look of a header.
  void Emphasize();

  std::string_view bytes() const { return bytes_; }
  void Clear() { bytes_.clear(); }

 private:
  std::string& OpenCell();

  std::string bytes_;
  std::string_view cell_start_ = "<c";
  bool in_row_ = false;
};

// The styles.xml that the rows refer to.
std::string_view XlsxStyles();

// Appends any bytes as XML text. What is not UTF-8 becomes U+FFFD.
void AppendXmlText(std::string& out, std::string_view text);
// Appends the <t> element of a cell's text.
void AppendXlsxText(std::string& out, std::string_view text);

// Whether `text` starts with _xHHHH_, which is how a cell holds a character that XML cannot.
bool StartsWithXlsxEscape(std::string_view text);

}  // namespace opdiff
