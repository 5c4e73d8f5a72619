#include "engine/job/infer.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "engine/base/text.h"
#include "engine/features/cell.h"
#include "engine/features/sampler.h"
#include "engine/features/statistics.h"
#include "engine/job/infer_label.h"
#include "engine/job/settings.h"
#include "kernels/host_memory.h"

namespace tessera {
namespace {

constexpr int64_t kMostSampleCells = 1 << 21;

// The sampled values of one column: numbers, or a hash for each run of equal categories.
struct ColumnSample {
  pb::Column* column = nullptr;
  void* values = nullptr;  // Room for a value from each row.
  size_t count = 0;
  uint64_t ids_in_row = 1;
  double bag_ids = 0;
  uint64_t distinct = 0;  // An estimate, for the whole column.

  std::span<double> numbers() const { return {static_cast<double*>(values), count}; }
  std::span<uint64_t> hashes() const { return {static_cast<uint64_t*>(values), count}; }
};

class Inference {
 public:
  Inference(FileSystem& file_system, const TextFiles& files, pb::Job& job)
      : file_system_(file_system), files_(files), job_(job) {
    for (pb::Column& column : *job.mutable_columns()) {
      if (column.type() == pb::Column::IGNORE) continue;
      samples_.push_back({&column});
      names_.push_back(column.name());
    }
    names_.push_back(job.label().column());
    rows_ = std::min<int64_t>(job.input().sample_rows(), kMostSampleCells / std::ssize(names_));
    for (const pb::Cross& cross : job.crosses()) {
      std::vector<ColumnSample*>& parts = crosses_.emplace_back();
      for (const std::string& name : cross.columns()) {
        const size_t index = std::find(names_.begin(), names_.end(), name) - names_.begin();
        if (index < samples_.size()) parts.push_back(&samples_[index]);  // The schema refuses the rest.
      }
      crossed_.insert(parts.begin(), parts.end());
    }
  }

  absl::StatusOr<SampleReport> Run() {
    if (files_.saw_quoted_line_break && !job_.input().has_quoted_line_breaks()) {
      job_.mutable_input()->set_quoted_line_breaks(true);
    }
    for (bool settled = false; !settled;) {
      sampler_.emplace(file_system_, files_, BlockSizesOf(job_.input()), TrainingOrderOf(job_), rows_);
      TESSERA_ASSIGN_OR_RETURN(settled, InferTypesAndLabels(*sampler_));
    }
    const size_t bytes = (samples_.size() * rows_ + 1) * sizeof(uint64_t);
    TESSERA_ASSIGN_OR_RETURN(const Allocation memory, AllocateHost(bytes));
    for (size_t i = 0; i < samples_.size(); ++i) {
      samples_[i].values = static_cast<uint64_t*>(memory.get()) + i * rows_;
    }
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome,
                             sampler_->Pass(names_, [&](const Sampler::Row& row) { AddValues(row); }));

    for (ColumnSample& sample : samples_) {
      if (sample.column->type() == pb::Column::NUMERIC) {
        ResolveNumbers(sample, outcome.rows);
      } else {
        ResolveCategories(sample, outcome);
      }
    }
    ResolveCrosses();
    if (!job_.input().has_planned_ids_per_row()) {
      constexpr double kMargin = 1.25;
      const double planned = std::ceil(kMargin * bag_ids_ / static_cast<double>(outcome.rows));
      if (planned > 0) {
        job_.mutable_input()->set_planned_ids_per_row(
            static_cast<int>(std::min<double>(planned, job_.input().max_ids_per_row())));
      }
    }
    return SampleReport{outcome.rows, bytes + sampler_->Footprint(), warnings_};
  }

 private:
  // Returns false if the files turn out to need reading in another way, and so the sample must be drawn
  // again.
  absl::StatusOr<bool> InferTypesAndLabels(Sampler& sampler) {
    std::vector<TypeGuess> guesses(samples_.size());
    LabelSample labels(job_.model().loss());
    const char separator = job_.input().multi_separator()[0];
    TESSERA_ASSIGN_OR_RETURN(const Sampler::Outcome outcome,
                             sampler.Pass(names_, [&](const Sampler::Row& row) {
                               for (size_t i = 0; i < guesses.size(); ++i) {
                                 if (!samples_[i].column->has_type()) {
                                   guesses[i].Add(row.cells[i], row.delimiter, separator);
                                 }
                               }
                               labels.Add(row.cells.back(), row.delimiter);
                             }));
    if (outcome.rows == 0 && outcome.bad_rows.count > 0) {
      return BadData("%s", outcome.bad_rows.examples[0].Describe(file_system_, files_));
    }
    if (outcome.rows == 0) return BadData("%s has no rows to train on", files_.files[0].path);

    pb::Input& input = *job_.mutable_input();
    if (outcome.saw_quoted_line_break && !input.has_quoted_line_breaks()) {
      input.set_quoted_line_breaks(true);
      return false;
    }
    if (input.shuffle() && sampler.source().has_streams() && labels.LooksSorted() &&
        !input.has_scan_streams()) {
      input.set_scan_streams(true);
      return false;
    }
    for (size_t i = 0; i < guesses.size(); ++i) {
      if (const std::optional<std::string> cell = guesses[i].SuspectedNumber()) {
        warnings_.push_back(
            absl::StrFormat("column %s is read as categories, since %s is not a plain number; if it should "
                            "be one, remove units and separators",
                            Quote(names_[i]), Quote(*cell)));
      }
      constexpr std::array kTypes = {pb::Column::NUMERIC, pb::Column::CATEGORICAL, pb::Column::MULTI};
      if (!samples_[i].column->has_type()) {
        samples_[i].column->set_type(kTypes.at(static_cast<size_t>(guesses[i].Result())));
      }
    }
    TESSERA_RETURN_IF_ERROR(labels.Resolve(job_));
    return true;
  }

  void AddValues(const Sampler::Row& row) {
    for (size_t i = 0; i < samples_.size(); ++i) {
      ColumnSample& sample = samples_[i];
      const auto add_category = [&](std::string_view value) {
        const uint64_t hash = HashCategory(value);
        const bool starts_run = sample.count == 0 || sample.hashes().back() != hash;
        if (starts_run && sample.count < static_cast<size_t>(rows_)) {
          static_cast<uint64_t*>(sample.values)[sample.count++] = hash;
        }
        ++sample.ids_in_row;
        return true;
      };
      sample.ids_in_row = 0;
      if (sample.column->type() == pb::Column::MULTI) {
        ForEachBagValue(row.cells[i], job_.input().multi_separator()[0], add_category);
        bag_ids_ += static_cast<double>(sample.ids_in_row);
        sample.bag_ids += static_cast<double>(sample.ids_in_row);
      } else if (sample.column->type() == pb::Column::CATEGORICAL) {
        add_category(row.cells[i]);
      } else if (double value = 0; ParseNumber(row.cells[i], row.delimiter, value) == NumberKind::kNumber) {
        static_cast<double*>(sample.values)[sample.count++] = value;
      }
    }
    for (const std::vector<ColumnSample*>& parts : crosses_) {
      double combinations = 1;
      bool is_bag = false;
      for (const ColumnSample* part : parts) {
        if (part->column->type() != pb::Column::MULTI) continue;
        is_bag = true;
        combinations *= static_cast<double>(part->ids_in_row);
      }
      if (is_bag) bag_ids_ += combinations;
    }
  }

  void ResolveNumbers(ColumnSample& sample, int64_t rows) {
    pb::Column& column = *sample.column;
    const std::span<double> values = sample.numbers();
    std::sort(values.begin(), values.end());
    const auto is_flag_value = [](double value) { return value == 0 || value == 1; };
    // Scaling would blow a rare flag up, and bins would only repeat it.
    const bool is_flag = std::all_of(values.begin(), values.end(), is_flag_value);
    if (!column.has_transform()) {
      const bool scale_is_given = column.has_mean() || column.has_stddev();
      column.set_transform(!is_flag && !scale_is_given && HasHeavyTail(values) ? pb::Column::LOG
                                                                               : pb::Column::LINEAR);
    }
    const Moments moments = is_flag && std::ssize(values) == rows
                                ? Moments()
                                : MomentsOf(values, column.transform() == pb::Column::LOG);
    if (!column.has_mean()) column.set_mean(moments.mean);
    if (!column.has_stddev()) column.set_stddev(moments.stddev);

    if (!column.has_bins()) {
      const int usual = is_flag && std::ssize(values) == rows ? 0 : job_.features().numeric_bins();
      column.set_bins(column.bin_boundaries().empty() ? usual : column.bin_boundaries_size() + 1);
    }
    if (column.bin_boundaries().empty() && (column.bins() > 0 || crossed_.contains(&sample))) {
      const int bins = column.bins() > 0 ? column.bins() : pb::FeatureDefaults().numeric_bins();
      for (const double boundary : EqualFrequencyBoundaries(values, bins)) {
        column.add_bin_boundaries(boundary);
      }
    }
    sample.distinct = column.bin_boundaries_size() + 2;
  }

  void ResolveCategories(ColumnSample& sample, const Sampler::Outcome& outcome) {
    pb::Column& column = *sample.column;
    if (column.type() == pb::Column::MULTI && !column.has_mean_bag_size()) {
      column.set_mean_bag_size(std::round(100 * sample.bag_ids / static_cast<double>(outcome.rows)) / 100);
    }
    const bool needs_size =
        !column.has_identity_rows() && !column.has_hash_buckets() && !job_.features().has_hash_buckets();
    if (!needs_size && !crossed_.contains(&sample)) return;
    const std::span<uint64_t> hashes = sample.hashes();
    std::sort(hashes.begin(), hashes.end());
    const bool saw_every_value = outcome.saw_every_row && std::ssize(hashes) < rows_;
    sample.distinct = EstimateDistinct(hashes, saw_every_value, outcome.share_read);
    if (needs_size) {
      column.set_hash_buckets(
          static_cast<int64_t>(LeastCollidingBuckets(hashes, BucketsFor(sample.distinct))));
    }
  }

  void ResolveCrosses() {
    for (int i = 0; i < job_.crosses_size(); ++i) {
      if (job_.crosses(i).has_hash_buckets() || job_.features().has_hash_buckets()) continue;
      uint64_t combinations = 1;
      for (const ColumnSample* part : crosses_[i]) {
        combinations = std::min<uint64_t>(combinations * part->distinct, 1 << 30);
      }
      job_.mutable_crosses(i)->set_hash_buckets(static_cast<int64_t>(BucketsFor(combinations)));
    }
  }

  FileSystem& file_system_;
  const TextFiles& files_;
  pb::Job& job_;
  std::vector<ColumnSample> samples_;
  std::vector<std::string> names_;  // Of the samples, and then the label.
  std::vector<std::vector<ColumnSample*>> crosses_;
  std::set<const ColumnSample*> crossed_;
  int64_t rows_ = 0;
  double bag_ids_ = 0;
  std::vector<std::string> warnings_;
  std::optional<Sampler> sampler_;
};

}  // namespace

absl::StatusOr<SampleReport> InferFromSample(FileSystem& file_system, const TextFiles& files, pb::Job& job) {
  return Inference(file_system, files, job).Run();
}

}  // namespace tessera
