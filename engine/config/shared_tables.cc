#include "engine/config/shared_tables.h"

#include <google/protobuf/text_format.h>

#include <algorithm>
#include <map>

#include "engine/base/status.h"
#include "engine/base/text.h"
#include "engine/features/feature_type.h"
#include "engine/spec/field_options.h"

namespace tessera::engine {
namespace {

using google::protobuf::TextFormat;

// What decides a table's shape and its keys.
std::vector<const FieldDescriptor*> TableSettings() {
  std::vector<const FieldDescriptor*> settings;
  for (const JobField& field : FindJobField("columns")->members) {
    // Sizes are inferred from the encoding, so that is the first difference to name.
    const bool is_first = field.descriptor->number() == pb::Column::kEncodingFieldNumber;
    if (field.Has(pb::OF_TABLE))
      settings.insert(is_first ? settings.begin() : settings.end(), field.descriptor);
  }
  return settings;
}

// Empty if it is not set.
std::string SettingOf(const pb::Column& column, const FieldDescriptor* field) {
  std::string text;
  if (pb::Column::GetReflection()->HasField(column, field))
    TextFormat::PrintFieldValueToString(column, field, -1, &text);
  return text;
}

// The numbers of each table's columns.
std::map<std::string, std::vector<int>> ColumnsByTable(const pb::Job& job) {
  std::map<std::string, std::vector<int>> tables;
  for (int i = 0; i < job.columns_size(); ++i) {
    if (SharesTable(job.columns(i))) tables[job.columns(i).shared_table()].push_back(i);
  }
  return tables;
}

}  // namespace

bool SharesTable(const pb::Column& column) {
  return !column.shared_table().empty() && (!column.has_type() || HasCategories(column));
}

std::vector<Remark> SpreadSharedSettings(pb::Job& job) {
  std::vector<Remark> warnings;
  for (const auto& [table, members] : ColumnsByTable(job)) {
    if (members.size() == 1) {
      warnings.push_back(
          {"shared_table",
           absl::StrFormat("column %s is the only one in the shared table %s, so nothing is shared",
                           Quote(job.columns(members[0]).name()), Quote(table))});
    }
    for (const FieldDescriptor* field : TableSettings()) {
      const auto gives_it = [&](int member) { return !SettingOf(job.columns(member), field).empty(); };
      const auto giver = std::find_if(members.begin(), members.end(), gives_it);
      if (giver == members.end()) continue;
      const std::string value = SettingOf(job.columns(*giver), field);
      for (const int member : members) {
        if (gives_it(member)) continue;
        TextFormat::ParseFieldValueFromString(value, field, job.mutable_columns(member));
      }
    }
  }
  return warnings;
}

absl::Status CheckSharedTables(const pb::Job& job) {
  for (const auto& [table, members] : ColumnsByTable(job)) {
    const pb::Column& first = job.columns(members[0]);
    for (const int member : members) {
      const pb::Column& column = job.columns(member);
      if (!column.has_type()) return BadJob("column %s has no type", Quote(column.name()));
      for (const FieldDescriptor* field : TableSettings()) {
        const std::string ours = SettingOf(first, field);
        const std::string theirs = SettingOf(column, field);
        if (ours == theirs) continue;
        return BadJob(
            "columns %s and %s share the table %s, but their %s is %s and %s; give it for only one of them, "
            "or the same for both",
            Quote(first.name()), Quote(column.name()), Quote(table), field->name(),
            ours.empty() ? "not set" : ours, theirs.empty() ? "not set" : theirs);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace tessera::engine
