#include "engine/config/columns.h"

#include <algorithm>
#include <map>
#include <set>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/batches/holdout.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// What the Criteo format knows of a column. An absent count means none.
pb::Column CriteoDefaults(const std::string& name) {
  pb::Column column;
  column.set_type(name[0] == 'I' ? pb::Column::NUMERIC : pb::Column::CATEGORICAL);
  if (name[0] == 'I') {
    column.set_transform(pb::Column::LOG);
    column.set_missing_value(0);
  }
  return column;
}

struct Glob {
  const pb::Column* entry = nullptr;
  bool ignores_case = false;  // If it matches nothing otherwise.

  bool Matches(const std::string& name) const {
    return ignores_case ? MatchesGlob(FoldName(entry->name()), FoldName(name))
                        : MatchesGlob(entry->name(), name);
  }
};

// A column that the job mentions in another case takes the job's spelling. If that puts the label in lower
// case, the rest follow.
std::vector<std::string> AsTheJobSpells(std::vector<std::string> columns, const pb::Job& job) {
  std::set<std::string> mentioned = {job.label().column(), job.label().weight_column(),
                                     job.training().holdout_by()};
  for (const pb::Column& entry : job.columns()) mentioned.insert(entry.name());
  for (const pb::Cross& cross : job.crosses()) {
    for (const std::string& name : cross.columns()) mentioned.insert({name, name.substr(0, name.rfind('/'))});
  }
  std::multimap<std::string, std::string*> unmentioned;
  for (std::string& name : columns) {
    if (!mentioned.contains(name)) unmentioned.emplace(FoldName(name), &name);
  }
  for (const std::string& name : columns) mentioned.erase(name);
  const std::string& label = job.label().column();
  const bool lowers_all =
      mentioned.contains(label) && label == FoldName(label) && unmentioned.contains(label);
  for (const std::string& name : mentioned) {
    if (unmentioned.count(FoldName(name)) == 1) *unmentioned.extract(FoldName(name)).mapped() = name;
  }
  const std::set<std::string> taken(columns.begin(), columns.end());
  for (const auto& [folded, name] : unmentioned) {
    if (lowers_all && unmentioned.count(folded) == 1 && !taken.contains(folded) && !IsIndexName(*name))
      *name = folded;
  }
  return columns;
}

absl::StatusOr<pb::Column> MergeEntries(const pb::Job& job, const std::string& name, ColumnKind kind,
                                        const pb::Column* exact, const std::vector<Glob>& globs) {
  pb::Column merged;
  const pb::Column* typed_by = nullptr;
  for (const Glob& each : globs) {
    if (!each.Matches(name)) continue;
    const pb::Column* glob = each.entry;
    if (glob->has_type() && typed_by != nullptr && glob->type() != merged.type() &&
        (exact == nullptr || !exact->has_type())) {
      return BadJob("column %s matches %s, which is %s, and %s, which is %s; name it to settle its type",
                    Quote(name), Quote(typed_by->name()), pb::Column::Type_Name(merged.type()),
                    Quote(glob->name()), pb::Column::Type_Name(glob->type()));
    }
    if (glob->has_type()) typed_by = glob;
    merged.MergeFrom(*glob);
  }
  if (exact != nullptr) {
    if (!exact->bin_boundaries().empty()) merged.clear_bin_boundaries();
    if (exact->has_hash_buckets()) merged.clear_identity_rows();
    if (exact->has_identity_rows()) merged.clear_hash_buckets();
    if (!exact->ipv4_prefixes().empty()) merged.clear_ipv4_prefixes();
    if (!exact->ipv6_prefixes().empty()) merged.clear_ipv6_prefixes();
    if (!exact->numbers().empty()) merged.clear_numbers();
    merged.MergeFrom(*exact);
  }
  // A glob such as * is not meant to make categories of whole bags.
  if (merged.type() != pb::Column::IGNORE && (exact == nullptr || !exact->has_type())) {
    const bool has_lists = kind == ColumnKind::kList || kind == ColumnKind::kVector;
    // The sample tells bags from vectors.
    if (has_lists && merged.type() != pb::Column::VECTOR &&
        (kind == ColumnKind::kVector || merged.type() != pb::Column::MULTI))
      merged.clear_type();
    if (kind == ColumnKind::kWeighted) merged.set_type(pb::Column::WEIGHTED);
  }
  if (job.input().format() == pb::Input::CRITEO) {
    pb::Column known = CriteoDefaults(name);
    if (!merged.has_type() || merged.type() == known.type()) {
      known.MergeFrom(merged);
      merged = known;
    }
  }
  if (!merged.has_type() &&
      (merged.has_ip_encoding() || merged.ipv4_prefixes_size() + merged.ipv6_prefixes_size() > 0)) {
    merged.set_type(pb::Column::IP);
  }
  if (!merged.has_type() && merged.has_time_format()) merged.set_type(pb::Column::TIME);
  if (!merged.has_type() && merged.has_vector_size()) merged.set_type(pb::Column::VECTOR);
  if (!merged.has_type() && (merged.has_unit() || merged.has_number_style()))
    merged.set_type(pb::Column::NUMERIC);
  if (!merged.has_type() && (merged.has_identity_rows() || merged.has_hash_buckets()) &&
      kind != ColumnKind::kList && kind != ColumnKind::kVector && !merged.has_list_separator() &&
      !merged.has_pooling()) {
    merged.set_type(pb::Column::CATEGORICAL);
  }
  merged.set_name(name);
  return merged;
}

}  // namespace

bool IsIndexName(std::string_view name) {
  const auto is_number = [](std::string_view text) {
    return !text.empty() && text.find_first_not_of("0123456789.") == std::string_view::npos;
  };
  constexpr std::string_view kInText = "Unnamed: ";
  constexpr std::string_view kInParquet = "__index_level_";
  return (name.starts_with(kInText) && is_number(name.substr(kInText.size()))) ||
         (name.starts_with(kInParquet) && name.ends_with("__"));
}

absl::Status ExpandColumns(const Layout& layout, const std::string& path, pb::Job& job) {
  const std::vector<std::string> columns = AsTheJobSpells(layout.columns, job);
  const std::set<std::string> present(columns.begin(), columns.end());
  const auto unknown = [&](const std::string& role, const std::string& name) {
    if (const auto type = layout.unreadable.find(name); type != layout.unreadable.end()) {
      return BadJob("%s: the column %s (%s) is %s, which cannot be read", path, Quote(name), role,
                    type->second);
    }
    return BadJob("%s has no column %s (%s)%s", path, Quote(name), role, SuggestNearest(name, columns));
  };
  const pb::Label& label = job.label();
  if (!present.contains(label.column())) {
    return unknown(columns.size() == 1 ? "the label. It has one column, so `input.separator` may have to "
                                         "name what lies between its cells"
                                       : "the label: name it with `label.column`, and a file without a "
                                         "header needs `input.column_names`",
                   label.column());
  }
  if (!label.weight_column().empty() && !present.contains(label.weight_column())) {
    return unknown("the weight", label.weight_column());
  }
  if (const std::string& name = job.training().holdout_by(); !name.empty() && name != Holdout::kAllColumns) {
    if (!present.contains(name)) return unknown("`training.holdout_by`", name);
    if (name == label.column())
      return BadJob("`training.holdout_by`: %s is the label, so whole classes would be held out",
                    Quote(name));
  }
  for (const pb::Cross& cross : job.crosses()) {
    for (const std::string& name : cross.columns()) {
      if (!present.contains(name) && !present.contains(name.substr(0, name.rfind('/')))) {
        return unknown("in cross " + Quote(CrossName(cross)), name);
      }
    }
  }

  std::map<std::string, const pb::Column*> exact;
  std::vector<Glob> globs;
  for (const pb::Column& entry : job.columns()) {
    if (entry.name() == label.column() || entry.name() == label.weight_column()) {
      return BadJob("%s is the label or the weight, so it cannot also be a feature or be ignored",
                    Quote(entry.name()));
    }
    if (present.contains(entry.name())) {
      exact[entry.name()] = &entry;
      continue;
    }
    if (entry.type() == pb::Column::IGNORE && layout.unreadable.contains(entry.name())) continue;
    Glob& glob = globs.emplace_back(&entry);
    const auto matches = [&](const std::string& name) {
      return !name.empty() && name != label.column() && name != label.weight_column() && glob.Matches(name);
    };
    glob.ignores_case = std::none_of(columns.begin(), columns.end(), matches);
    if (glob.ignores_case && std::none_of(columns.begin(), columns.end(), matches)) {
      return unknown(entry.has_type() ? "given as " + pb::Column::Type_Name(entry.type()) : "given settings",
                     entry.name());
    }
  }

  std::set<std::string> crossed;
  for (const pb::Cross& cross : job.crosses()) crossed.insert(cross.columns().begin(), cross.columns().end());
  google::protobuf::RepeatedPtrField<pb::Column> expanded;
  // A column without a name is a spreadsheet's row index, or the ghost of a trailing delimiter.
  std::set<std::string> done = {"", label.column(), label.weight_column()};
  for (size_t i = 0; i < columns.size(); ++i) {
    const std::string& name = columns[i];
    if (!done.insert(name).second) continue;
    pb::Column& column = *expanded.Add();
    const bool is_aside = layout.KindOf(i) == ColumnKind::kAside || IsIndexName(name);
    if (is_aside && exact[name] == nullptr && !crossed.contains(name)) {
      column.set_name(name);
      column.set_type(pb::Column::IGNORE);
    } else {
      TESSERA_ASSIGN_OR_RETURN(column, MergeEntries(job, name, layout.KindOf(i), exact[name], globs));
    }
  }
  job.mutable_columns()->Swap(&expanded);
  return absl::OkStatus();
}

}  // namespace tessera::engine
