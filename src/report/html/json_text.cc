#include "report/html/json_text.h"

#include "formats/json.h"

namespace opdiff::html {

Json::Json(std::string_view text) { AppendJsonString(text_, text); }

Json::Json(double number) { AppendJsonNumber(text_, number); }

Json Json::Object(std::initializer_list<std::pair<std::string_view, Json>> members) {
  Json object;
  object.text_ = "{";
  for (const auto& [key, value] : members) {
    if (object.text_.size() > 1) object.text_ += ',';
    AppendJsonString(object.text_, key);
    object.text_.append(":").append(value.text_);
  }
  object.text_ += '}';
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

}  // namespace opdiff::html
