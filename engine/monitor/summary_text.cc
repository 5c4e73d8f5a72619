// What a job reports, for people.
#include <algorithm>

#include "absl/strings/str_format.h"
#include "engine/base/text.h"
#include "engine/monitor/summary.h"

namespace tessera::engine {
namespace {

std::string Describe(const TierCounts& counts) {
  std::string text = "Tiers: ";
  if (counts.device_slots > 0) {
    absl::StrAppendFormat(&text, "GPU hits %.1f%%, %s in, %s out; ", 100 * counts.DeviceHitRate(),
                          FormatBytes(counts.bytes_to_device), FormatBytes(counts.bytes_from_device));
  }
  return text + absl::StrFormat("host hits %.1f%%; %s rows created; disk %s written, %s read in %s reads\n",
                                100 * counts.HostHitRate(), FormatCount(counts.rows_created),
                                FormatBytes(counts.disk_bytes_written), FormatBytes(counts.disk_bytes_read),
                                FormatCount(counts.disk_reads));
}

std::string Describe(const std::vector<Summary::ExactTable>& tables) {
  constexpr size_t kMost = 8;
  std::string text;
  for (const Summary::ExactTable& table : std::span(tables).first(std::min(kMost, tables.size()))) {
    absl::StrAppendFormat(&text, "Exact table %s: %s of %s rows, %s evicted, %s ids without a row\n",
                          Quote(table.name), FormatCount(table.counts.rows), FormatCount(table.capacity),
                          FormatCount(table.counts.evicted), FormatCount(table.counts.ids_without_row));
  }
  return tables.size() > kMost
             ? text + absl::StrFormat("and %d more, which `json` lists\n", tables.size() - kMost)
             : text;
}

std::string Describe(const char* verb, const Metrics& metrics) {
  std::string text = absl::StrFormat("%s %s rows:", verb, FormatCount(metrics.rows));
  if (metrics.auc) absl::StrAppendFormat(&text, " AUC %.4f,", *metrics.auc);
  if (metrics.log_loss) absl::StrAppendFormat(&text, " log loss %.4f,", *metrics.log_loss);
  if (metrics.accuracy) absl::StrAppendFormat(&text, " accuracy %.4f,", *metrics.accuracy);
  if (metrics.rmse) absl::StrAppendFormat(&text, " RMSE %.5g,", *metrics.rmse);
  if (text.back() == ':') return text + " all of weight 0\n";
  text.back() = '\n';
  return text;
}

std::string DescribeModel(const Summary& summary, const std::string& directory) {
  const bool is_finished = summary.status == Summary::Status::kFinished;
  if (summary.keeps_earlier_model) {
    return absl::StrFormat(
        "The model in %s is still the earlier one, %s\n", directory,
        summary.saved_model
            ? "until this job finishes; without `Start::kRestart`, the same command resumes it"
            : "since this run has saved none");
  }
  if (!summary.saved_model) return "";
  if (is_finished || !summary.model_step) return "Saved the model in " + directory + "\n";
  return absl::StrFormat("Saved the unfinished job in %s. Until it finishes, its model is that of step %s\n",
                         directory, FormatCount(*summary.model_step));
}

}  // namespace

std::string DescribeMetrics(const Metrics& metrics) { return Describe("Evaluated", metrics); }

std::string DescribeSummary(const Summary& summary, const std::string& directory) {
  std::string text = absl::StrFormat("Trained on %s rows in %s steps and %.2f s, %s rows/s\n",
                                     FormatCount(summary.rows_of_this_run),
                                     FormatCount(summary.steps - summary.resumed_from), summary.seconds.train,
                                     FormatCount(static_cast<uint64_t>(summary.RowsPerSecond())));
  // A shorter run shows only its start.
  if (summary.seconds.input + summary.seconds.keys + summary.seconds.steps >= 1)
    text += "Bottleneck: " + DescribeBottleneck(summary) + "\n";
  if (summary.holdout) text += Describe("Held out", *summary.holdout);
  if (summary.eval) text += DescribeMetrics(*summary.eval);
  if (summary.early_stopping && !summary.early_stopping->refit && summary.early_stopping->best_step > 0) {
    absl::StrAppendFormat(&text, "The model is that of step %s, which did best\n",
                          FormatCount(summary.early_stopping->best_step));
  } else if (summary.best && !summary.keeps_earlier_model) {
    absl::StrAppendFormat(&text, "The best checkpoint is of step %s: model-best.txtpb\n",
                          FormatCount(summary.best->step));
  }
  if (summary.plan.lowest_tier() > LowestTier::kDevice) text += Describe(summary.CountTiers());
  text += Describe(summary.exact_tables);
  for (const auto& [space, budget] :
       {std::pair{"Host", &summary.plan.host}, std::pair{"GPU", &summary.plan.gpu}}) {
    if (budget->planned == 0) continue;
    absl::StrAppendFormat(&text, "%s memory: peak %s, planned %s, limit %s\n", space,
                          FormatBytes(budget->peak), FormatBytes(budget->planned),
                          FormatBytes(budget->limit));
  }
  return text + DescribeModel(summary, directory);
}

}  // namespace tessera::engine
