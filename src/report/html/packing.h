#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>
#include <vector>

#include "formats/text/json_text.h"

// How data lies in the page; page/packing.js reads it.
//
// A block is an inert <script> element whose text is base64, so nothing that a user wrote can end it. That holds a
// zlib stream: a line of JSON, and then any columns. A column is 32-bit words, stored as all their lowest bytes, then
// all the next, and so on, which deflate packs far better than whole words.
namespace opdiff::html {

std::string Pack(const Json& head, std::string_view columns = {});
std::string Block(std::string_view name, const std::string& packed);

// The items that a block's columns refer to by number, each kept once. Number 0 is null.
class Dictionary {
 public:
  uint32_t Add(const Json& item);
  const Json& items() const { return items_; }

 private:
  Json items_ = Json::List({Json()});
  std::unordered_map<std::string, uint32_t> numbers_;
};

// A table that is filled row by row. Every row must set the same columns in the same order.
class Table {
 public:
  void StartRow();
  void Integer(std::string_view column, uint32_t number) { Set(column, "integer", number); }
  // Of the block's Dictionary.
  void Item(std::string_view column, uint32_t number) { Set(column, "item", number); }
  // Keeps the upper half of the double: its whole range, and 6 digits.
  void Real(std::string_view column, double number);

  // {"rows": count, "columns": [[name, kind]]}.
  Json Layout() const;
  void AppendColumns(std::string& out) const;

 private:
  struct Column {
    std::string_view name;
    std::string_view kind;
    std::vector<uint32_t> words;
  };

  void Set(std::string_view column, std::string_view kind, uint32_t word) {
    if (next_ == columns_.size()) columns_.push_back({column, kind});
    columns_[next_++].words.push_back(word);
  }

  std::vector<Column> columns_;
  size_t rows_ = 0;
  size_t next_ = 0;
};

}  // namespace opdiff::html
