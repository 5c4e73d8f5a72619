#include "engine/spec/messages.h"

#include <algorithm>
#include <map>
#include <optional>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "engine/spec/field_options.h"

namespace tessera::engine {
namespace {

std::string ShellWord(const std::string& text) {
  const auto is_plain = [](char c) {
    return absl::ascii_isalnum(c) || std::string_view("._-=/:,").find(c) != std::string_view::npos;
  };
  return std::ranges::all_of(text, is_plain)
             ? text
             : absl::StrCat("'", absl::StrReplaceAll(text, {{"'", R"('\'')"}}), "'");
}

// Nothing if `setting` is none. Where a value is at fault, it may stand in a job file, so both names are
// given.
std::optional<std::string> FlagFor(const std::string& setting, bool is_at_fault) {
  // The library's arguments, and what is set for a list of columns.
  static const std::map<std::string, std::string> kOthers = {{"Start::kRestart", "--restart"},
                                                             {"Scoring::files", "--files"},
                                                             {"PredictionOutput::kept_columns", "--keep"},
                                                             {"PredictionOutput::path", "--out"},
                                                             {"directory", "--out"},
                                                             {"json", "--json"},
                                                             {"columns.type=NUMERIC", "--numeric"},
                                                             {"columns.type=CATEGORICAL", "--categorical"},
                                                             {"columns.type=IGNORE", "--ignore"}};
  if (const auto other = kOthers.find(setting); other != kOthers.end()) return other->second;
  const size_t equals = setting.find('=');
  const JobField* const field = FindJobField(setting.substr(0, equals));
  if (field == nullptr && !setting.starts_with("columns.") && !setting.starts_with("crosses.")) return {};
  const pb::Flag* const flag = field == nullptr ? nullptr : field->Flag();
  if (flag == nullptr) return equals == std::string::npos ? setting : "--set " + ShellWord(setting);
  if (equals != std::string::npos) return flag->name() + " " + setting.substr(equals + 1);
  return is_at_fault ? absl::StrCat(setting, " (", flag->name(), ")") : flag->name();
}

}  // namespace

std::vector<std::string> FieldsNamedIn(std::string_view text) {
  std::vector<std::string> fields;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    end = std::min(text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.", begin), text.size());
    std::string word(text.substr(begin, end - begin));
    if (word.ends_with('.')) word.pop_back();
    // "model" is a word as well as a field, and a user's name follows a quote or a slash.
    const char before = begin == 0 ? ' ' : text[begin - 1];
    const bool is_marked = before == '`' && !text.substr(0, begin).ends_with("\\`");
    const bool may_be_field = is_marked || (before == ' ' && word.find('.') != std::string::npos);
    if (may_be_field && FindJobField(word) != nullptr && std::ranges::count(fields, word) == 0)
      fields.push_back(word);
  }
  return fields;
}

std::string WithFlags(std::string_view text) {
  std::string result;
  for (;;) {
    const size_t open = text.find('`');
    const size_t close = open == std::string_view::npos ? open : text.find('`', open + 1);
    if (close == std::string_view::npos) return result.append(text);
    const std::string setting(text.substr(open + 1, close - open - 1));
    const std::string_view rest = text.substr(close + 1);
    const bool is_quoted = setting.ends_with('\\');  // See Quote.
    if (const auto flag = is_quoted ? std::nullopt : FlagFor(setting, rest.starts_with(" is "))) {
      result.append(text.substr(0, open)).append(*flag);
      text = rest;
    } else {  // The closing one may open a setting.
      result.append(text.substr(0, close));
      text.remove_prefix(close);
    }
  }
}

}  // namespace tessera::engine
