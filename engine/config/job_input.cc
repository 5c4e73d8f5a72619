#include "engine/config/job_input.h"

#include <set>

#include "engine/base/text.h"
#include "engine/base/utf8.h"
#include "engine/config/columns.h"
#include "engine/config/engine_settings.h"
#include "engine/config/remarks.h"
#include "engine/io/pipe.h"

namespace tessera::engine {
namespace {

std::string SomePaths(const std::vector<std::string>& paths) {
  return paths.size() == 1 ? paths[0]
                           : absl::StrFormat("%s and %s more", paths[0], FormatCount(paths.size() - 1));
}

}  // namespace

absl::Status InspectJobFiles(const Rank& rank, const BaseJob* warm_start, Pipes& pipes,
                             ResolvedJob& resolved) {
  pb::Job& job = resolved.job;
  const std::vector<std::string> patterns = ToVector(job.input().train_files());
  if (patterns.empty()) return BadJob("there is nothing to train on; give `input.train_files`");
  TextOptions options = TextOptionsOf(job);
  options.finds_fields = warm_start == nullptr;
  for (const pb::Column& column :
       (warm_start != nullptr ? warm_start->job : pb::Job::default_instance()).columns()) {
    options.expected_names.push_back(column.name());
  }
  options.evaluated = ToVector(job.input().eval_files());
  TESSERA_ASSIGN_OR_RETURN(resolved.train_files,
                           InspectInput(rank, job, patterns, options, Passes::kSeveral, pipes));
  if (resolved.train_files.files.empty() && !resolved.train_files.evaluated.empty()) {
    return BadJob(
        "no training file remains once the evaluation files are left out (%s); give other "
        "`input.eval_files`, or none, and `training.holdout` to score a share of the rows",
        SomePaths(resolved.train_files.evaluated));
  }
  if (resolved.train_files.files.empty()) return BadData("%s is empty", NameOfPipe(patterns[0]));
  if (resolved.train_files.looks_like_criteo && !job.input().has_format() &&
      job.input().column_names().empty()) {
    job.mutable_input()->set_format(pb::Input::CRITEO);
    return InspectJobFiles(rank, warm_start, pipes, resolved);
  }
  options.finds_fields = false;
  options.evaluated.clear();
  if (const Layout& first = resolved.train_files.layouts[0]; first.syntax == Syntax::kLibffm) {
    options.expected_names = first.columns;
  }
  TESSERA_ASSIGN_OR_RETURN(resolved.eval_files, InspectInput(rank, job, ToVector(job.input().eval_files()),
                                                             options, Passes::kSeveral, pipes));
  if (!job.input().eval_files().empty() && resolved.eval_files.files.empty()) {
    return BadData("%s is empty", NameOfPipe(job.input().eval_files(0)));
  }
  // Parquet needs no flag, and the saved model should read text as well.
  if (job.input().format() == pb::Input::PARQUET) job.mutable_input()->clear_format();
  return absl::OkStatus();
}

absl::Status SelectNeededColumns(FileSystem& file_system, ResolvedJob& resolved) {
  const pb::Label& label = resolved.job.label();
  for (TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    std::vector<std::string> others = {label.column(), label.weight_column()};
    if (files == &resolved.train_files) others.push_back(resolved.job.training().holdout_by());
    TESSERA_RETURN_IF_ERROR(SelectJobColumns(file_system, resolved.job, others, *files));
  }
  return absl::OkStatus();
}

void RemarkOnFiles(const ResolvedJob& resolved, Reporter& reporter) {
  std::vector<Remark> warnings;
  for (const TextFiles* files : {&resolved.train_files, &resolved.eval_files}) {
    for (const std::string& remark : DescribeTitles(*files)) reporter.Note({"titles", remark});
    if (!files->evaluated.empty())
      reporter.Note(
          {"left_out_files", "Left out of training, as evaluation files: " + SomePaths(files->evaluated)});
    if (!files->repeated.empty())
      warnings.push_back({"repeated_file", "a file that is given twice is read once; left out: " +
                                               SomePaths(files->repeated)});
  }
  const Layout& first = resolved.train_files.layouts[0];
  const auto folder_of = [](const TextFile& file) { return file.path.substr(0, file.path.rfind('/') + 1); };
  if (const std::string folder = folder_of(resolved.train_files.files[0]);
      first.syntax != Syntax::kParquet && folder.find('=') != std::string::npos &&
      folder != folder_of(resolved.train_files.files.back())) {
    warnings.push_back({"unused_partition",
                        folder + " looks like a partition, but only for Parquet do those become columns"});
  }
  for (const auto& [name, type] : first.unreadable) {
    warnings.push_back(
        {"unused_column", absl::StrFormat("column %s is not used, since it is %s", Quote(name), type)});
  }
  std::set<std::string> known;
  for (const std::string& name : first.columns) known.insert(FoldName(name));
  for (int layout = 1; layout < std::ssize(resolved.train_files.layouts); ++layout) {
    std::vector<std::string> extra = resolved.train_files.layouts[layout].columns;
    std::erase_if(extra, [&](const std::string& name) {
      return name.empty() || IsIndexName(name) || known.contains(FoldName(name));
    });
    if (extra.empty()) continue;
    warnings.push_back(
        {"unused_column", absl::StrFormat("%s has columns that the first file lacks, which are not used: %s",
                                          resolved.train_files.FirstFileOf(layout).path, QuoteSome(extra))});
  }
  WarnOfSome(warnings, reporter);
}

}  // namespace tessera::engine
