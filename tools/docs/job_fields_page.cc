// Prints docs/job-fields.md, from the options of the job's fields. Its argument is a descriptor set with
// their comments.
#include <algorithm>
#include <fstream>
#include <iostream>
#include <map>
#include <regex>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "engine/base/text.h"
#include "engine/spec/field_options.h"

namespace tessera::engine {
namespace {

using google::protobuf::DescriptorPool;

constexpr const char* kHead = R"(# Job fields

Set a field in a [job file](job-reference.md), with `--set PATH=VALUE`, or with its flag. One without a default is [inferred](job-reference.md#what-is-inferred), or off.

- *Scoring*: `eval` and `predict` take it too.
- *Resuming*: a stopped job may go on with another value. *Mostly*: unless early stopping depends on it. The length may change too.

`tools/build.sh job_fields_doc` writes this page from [`proto/job.proto`](../proto/job.proto).
)";

std::string Cell(const std::string& text) {
  const std::vector<std::string> words = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  return absl::StrReplaceAll(absl::StrJoin(words, " "), {{"|", "\\|"}, {"*", "\\*"}});
}

template <typename Descriptor>
std::string CommentOf(const Descriptor* descriptor) {
  google::protobuf::SourceLocation location;
  descriptor->GetSourceLocation(&location);
  return Cell(location.leading_comments);
}

std::string ValuesOf(const FieldDescriptor& field, const DescriptorPool& commented) {
  std::vector<std::string> values;
  for (int i = 0; field.enum_type() != nullptr && i < field.enum_type()->value_count(); ++i) {
    const auto* value = commented.FindEnumTypeByName(field.enum_type()->full_name())->value(i);
    values.push_back(
        absl::StrCat("`", value->name(), "`", CommentOf(value).empty() ? "" : ": ", CommentOf(value)));
  }
  const pb::Range& range = field.options().GetExtension(pb::range);
  const bool is_size = field.cpp_type() == FieldDescriptor::CPPTYPE_STRING;
  const auto number = [&](double value) {
    return is_size ? FormatBytes(static_cast<uint64_t>(value)) : absl::StrFormat("%.10g", value);
  };
  constexpr double kNoRealLimit = 1e15;
  if (range.positive() || (range.min() > 0 && range.min() < 1e-35)) {
    values.emplace_back("Above 0");
  } else if (range.has_min()) {
    values.push_back("From " + number(range.min()) +
                     (range.has_max() && range.max() < kNoRealLimit ? " to " + number(range.max()) : ""));
  }
  return absl::StrJoin(values, "<br>");
}

// A message that the job has in several places is described at the first.
const JobField& FirstOfItsType(const JobField& group) {
  return **std::ranges::find_if(JobFields(), [&](const JobField* each) {
    return each->descriptor->message_type() == group.descriptor->message_type();
  });
}

std::string RowOf(const JobField& field, const DescriptorPool& commented) {
  const pb::Flag* flag = field.Flag();
  std::string meaning = CommentOf(commented.FindFieldByName(field.descriptor->full_name()));
  if (meaning.empty() && flag != nullptr) meaning = Cell(flag->help());
  if (meaning.empty() && !field.members.empty())
    meaning = CommentOf(commented.FindMessageTypeByName(field.descriptor->message_type()->full_name()));
  meaning = std::regex_replace(meaning, std::regex(R"(docs/(([\w-]+)\.md(#[\w-]+)?))"), "[$2]($1)");
  if (!field.members.empty()) {
    const std::string& path = FirstOfItsType(field).path;
    absl::StrAppendFormat(&meaning, "%sSee [%s](#%s).", meaning.empty() ? "" : " ", path,
                          absl::StrReplaceAll(path, {{".", ""}}));
  }
  std::vector<std::string> free;
  if (field.Has(pb::FOR_SCORING)) free.emplace_back("Scoring");
  for (const JobField* each = &field; each != nullptr; each = each->group) {
    const google::protobuf::FieldOptions& options = each->descriptor->options();
    if (options.HasExtension(pb::free_on_resume))
      free.emplace_back(options.GetExtension(pb::free_on_resume) == pb::ALWAYS ? "Resuming"
                                                                               : "Resuming, mostly");
  }
  const auto code = [](const std::string& text) {
    return text.empty() ? "" : absl::StrCat("`", Cell(text), "`");
  };
  return absl::StrFormat(
      "| %s%s | %s | %s | %s | %s | %s |\n", code(field.descriptor->name()),
      field.descriptor->is_repeated() ? ", a list" : "",
      flag == nullptr ? "" : code(flag->name()) + (flag->values() == pb::Flag::ONE ? "" : ", repeatable"),
      flag != nullptr && flag->has_usual() ? Cell(flag->usual()) : code(DefaultOf(*field.descriptor)),
      meaning, ValuesOf(*field.descriptor, commented), absl::StrJoin(free, "; "));
}

std::string Page(const DescriptorPool& commented) {
  std::map<const JobField*, std::string> rows;
  std::vector<const JobField*> groups = {nullptr};
  for (const JobField* field : JobFields()) {
    rows[field->group] += RowOf(*field, commented);
    if (!field->members.empty() && &FirstOfItsType(*field) == field) groups.push_back(field);
  }
  std::string page = kHead;
  for (const JobField* group : groups) {
    absl::StrAppend(
        &page, "\n## ", group == nullptr ? "The job" : group->path,
        "\n\n| Field | Flag | Default | Meaning | Values | Also for |\n|---|---|---|---|---|---|\n",
        rows[group]);
  }
  return page;
}

}  // namespace
}  // namespace tessera::engine

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  std::ifstream file(argv[1], std::ios::binary);
  google::protobuf::FileDescriptorSet schemas;
  if (!file || !schemas.ParseFromIstream(&file)) return 1;
  google::protobuf::DescriptorPool commented;
  for (const google::protobuf::FileDescriptorProto& schema : schemas.file()) {
    if (commented.BuildFile(schema) == nullptr) return 1;
  }
  std::cout << tessera::engine::Page(commented);
}
