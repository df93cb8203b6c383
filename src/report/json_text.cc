#include "report/json_text.h"

#include "base/text.h"
#include "formats/text/json.h"

namespace opdiff {
namespace {

// Of the string that starts `json`, with its quotes.
size_t StringLength(std::string_view json) {
  size_t end = 1;
  while (json[end] != '"') end += json[end] == '\\' ? 2 : 1;
  return end + 1;
}

}  // namespace

Json::Json(std::string_view text) { AppendJsonString(text_, text); }

Json::Json(double number) { AppendJsonNumber(text_, number); }

Json Json::Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  object.text_ = "{}";
  for (const auto& [key, value] : members) object.Add(key, value);
  return object;
}

Json Json::List(std::initializer_list<Json> items) {
  Json list;
  list.text_ = "[]";
  for (const Json& item : items) list.Append(item);
  return list;
}

void Json::Append(const Json& item) {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  text_.append(item.text_).append("]");
}

void Json::Add(std::string_view key, const Json& value) {
  text_.pop_back();
  if (text_.size() > 1) text_ += ',';
  AppendJsonString(text_, key);
  text_.append(":").append(value.text_).append("}");
}

std::string Json::Spaced(size_t levels) const {
  constexpr std::string_view kKeepOneLine = "]}-0123456789";
  std::string spaced;
  size_t depth = 0;
  size_t broken = 0;  // So many of the open lists and objects have a line for each item.
  const auto break_line = [&] { spaced.append("\n").append(2 * broken, ' '); };
  for (std::string_view rest = text_; !rest.empty();) {
    const char first = rest[0];
    if ((first == ']' || first == '}') && depth-- == broken) {
      --broken;
      break_line();
    }
    const size_t length = first == '"' ? StringLength(rest) : 1;
    spaced += rest.substr(0, length);
    rest.remove_prefix(length);
    if ((first == '[' || first == '{') && depth++ == broken && depth <= levels &&
        !Contains(kKeepOneLine, rest.substr(0, 1))) {
      ++broken;
      break_line();
    } else if (first == ',' && depth == broken) {
      break_line();
    } else if (first == ',' || first == ':') {
      spaced += ' ';
    }
  }
  return spaced;
}

}  // namespace opdiff
