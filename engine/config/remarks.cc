#include "engine/config/remarks.h"

#include <algorithm>

#include "engine/base/text.h"
#include "engine/config/feature_schema.h"
#include "engine/config/shared_tables.h"

namespace tessera::engine {
namespace {

void ListColumns(const ResolvedJob& resolved, Reporter& reporter) {
  const pb::Job& job = resolved.job;
  reporter.Note({"sample", absl::StrFormat(
                               "Sampled %s rows; `tessera init` prints every setting that follows from them",
                               FormatCount(resolved.sample.rows))});
  if (job.model().loss() == pb::Model::LOGISTIC) {
    reporter.Note(
        {"label", absl::StrFormat("  label %s: positive %s; negative %s", Quote(job.label().column()),
                                  QuoteSome(ToVector(job.label().positive())),
                                  QuoteSome(ToVector(job.label().negative())))});
  } else if (job.model().loss() == pb::Model::SOFTMAX) {
    reporter.Note(
        {"label", absl::StrFormat("  label %s: %d classes, %s", Quote(job.label().column()),
                                  job.label().classes_size(), QuoteSome(ToVector(job.label().classes())))});
  } else {
    reporter.Note(
        {"label", absl::StrFormat("  label %s: a number, with mean %g, stddev %g",
                                  Quote(job.label().column()), job.label().mean(), job.label().stddev())});
  }
  // Many columns are listed by type only.
  constexpr int kMostListed = 20;
  if (job.columns_size() > kMostListed) {
    std::vector<pb::Column::Type> types;
    for (const FeatureType* type : FeatureTypes()) types.push_back(type->type);
    types.push_back(pb::Column::IGNORE);
    for (const pb::Column::Type type : types) {
      std::vector<std::string> names;
      for (const pb::Column& column : job.columns()) {
        if (column.type() == type) names.push_back(column.name());
      }
      if (!names.empty()) {
        reporter.Note(
            {"columns", absl::StrFormat("  %s: %s", pb::Column::Type_Name(type), QuoteSome(names))});
      }
    }
    return;
  }
  for (const pb::Column& column : job.columns()) {
    std::string text =
        absl::StrFormat("  %s: %s", Quote(column.name()), pb::Column::Type_Name(column.type()));
    if (const auto describe = TypeOf(column).describe) text += ", " + describe(column, job.features());
    if (SharesTable(column)) text += ", in the table " + Quote(column.shared_table());
    reporter.Note(
        {"tables", column.has_encoding() ? text + ", " + pb::Encoding_Name(column.encoding()) : text});
  }
}

// The guesses that a user is likeliest to want otherwise.
void RemarkOnTypes(const SampleReport& sample, Reporter& reporter) {
  if (!sample.code_columns.empty()) {
    reporter.Note(
        {"code_columns",
         "Read as categories, since their numbers look like codes (`columns.type=NUMERIC` overrides it): " +
             QuoteSome(sample.code_columns)});
  }
  if (!sample.id_columns.empty()) {
    reporter.Warn(
        {"id_columns", "ignored, since nearly every row has a value of its own (a type overrides it): " +
                           QuoteSome(sample.id_columns)});
  }
}

}  // namespace

void WarnOfSome(const std::vector<Remark>& warnings, Reporter& reporter) {
  constexpr size_t kMost = 8;
  for (size_t i = 0; i < std::min(warnings.size(), kMost); ++i) reporter.Warn(warnings[i]);
  if (warnings.size() > kMost) {
    reporter.Warn({"more_warnings", absl::StrFormat("and %d more of the kind", warnings.size() - kMost)});
  }
}

void RemarkOnColumns(const ResolvedJob& resolved, Reporter& reporter) {
  ListColumns(resolved, reporter);
  RemarkOnTypes(resolved.sample, reporter);
}

}  // namespace tessera::engine
