#include "engine/config/infer_features.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <map>

#include "engine/base/text.h"
#include "engine/config/feature_schema.h"
#include "engine/config/shared_tables.h"
#include "engine/config/vocabularies.h"
#include "engine/features/statistics.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Room for several times the `likely` values, since an eviction loses what was learned; but data of `ids` has
// no more than those.
template <typename Settings>
void SizeExactTable(Settings& own, double likely, double ids) {
  if (own.encoding() != pb::EXACT || own.has_capacity()) return;
  const double wanted = std::clamp<double>(std::min(4 * likely, 1.25 * ids), 4096, 1 << 28);
  own.set_capacity(static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(wanted))));
}

// Sizes a hashed column or cross that may have `distinct` values. The files hold about `ids` of them.
template <typename Settings>
void SizeTables(Settings& own, const pb::FeatureDefaults& defaults, uint64_t distinct, double ids) {
  // A stream, or a warm start, brings more.
  distinct =
      std::min(distinct, std::bit_ceil(static_cast<uint64_t>(std::clamp<double>(ids, 1 << 18, 1 << 28))));
  const auto values = static_cast<int64_t>(distinct);
  if (own.encoding() == pb::EXACT || own.has_hash_buckets() || defaults.has_hash_buckets()) return;
  if (own.encoding() == pb::QUOTIENT_REMAINDER) {
    own.set_hash_buckets(1024 * values);
  } else if (own.encoding() == pb::MULTI_HASH) {
    own.set_hash_buckets(std::max<int64_t>(256, values / 4));
  } else {
    own.set_hash_buckets(static_cast<int64_t>(BucketsFor(distinct)));
  }
}

class FeatureInference {
 public:
  FeatureInference(const FeatureSamples& samples, const IpRangeTables& ranges, pb::Job& job,
                   SampleReport& report)
      : samples_(samples.columns),
        crosses_(samples.crosses),
        crossed_(samples.crossed),
        rows_(samples.most_rows),
        ranges_(ranges),
        job_(job),
        report_(report) {}

  void Run(const Sampler::Outcome& outcome, RowSource row_source) {
    further_ = row_source == RowSource::kFiles ? 1 : 1000;
    report_.size.rows = row_source == RowSource::kFiles ? report_.profile.rows : 0;
    report_.size.values_per_row = ValuesPerRow(outcome.rows);
    ChooseVocabularySizes(job_);
    report_.bytes += SizeSharedTables(outcome);
    for (ColumnSample& sample : samples_) {
      if (sample.column->type() == pb::Column::NUMERIC) {
        ResolveNumbers(sample, outcome.rows);
      } else if (sample.column->type() == pb::Column::IP) {
        ResolveAddresses(sample, outcome);
      } else if (sample.column->type() != pb::Column::IGNORE) {
        ResolveCategories(sample, outcome);
      }
    }
    for (int i = 0; i < job_.crosses_size(); ++i)
      ResolveCross(*job_.mutable_crosses(i), crosses_[i], outcome.rows);
    if (!job_.input().has_planned_ids_per_row()) {
      constexpr double kMargin = 1.25;
      const double planned = std::ceil(kMargin * bag_ids_ / static_cast<double>(outcome.rows));
      if (planned > 0) {
        job_.mutable_input()->set_planned_ids_per_row(
            static_cast<int>(std::min<double>(planned, job_.input().max_ids_per_row())));
      }
    }
  }

 private:
  double ValuesPerRow(int64_t rows) const {
    double values = 0;
    for (const ColumnSample& sample : samples_) {
      if (sample.column->type() == pb::Column::IGNORE) continue;
      values += IsBag(*sample.column) ? sample.bag_ids / static_cast<double>(rows) : 1;
    }
    return values;
  }

  // A few common values may be codes, so they keep a bin each, however small the data.
  int BinsFor(std::span<const double> sorted) const {
    size_t distinct = 1;
    for (size_t i = 1; i < sorted.size(); ++i) distinct += static_cast<size_t>(sorted[i] != sorted[i - 1]);
    constexpr size_t kRowsOfACommonValue = 30;
    const int usual = job_.features().numeric_bins();
    const bool are_few =
        std::cmp_less_equal(distinct, usual) && kRowsOfACommonValue * distinct <= sorted.size();
    return are_few ? usual : DefaultBins(job_, report_.size);
  }

  void ResolveNumbers(ColumnSample& sample, int64_t rows) {
    pb::Column& column = *sample.column;
    const std::span<double> values = sample.numbers();
    std::sort(values.begin(), values.end());
    // Neither the scale nor the bins must tell 0.3 from 0.1 + 0.2.
    if (!values.empty() && values.back() - values.front() <= 16 * DBL_EPSILON * std::abs(values.front()))
      std::fill(values.begin() + 1, values.end(), values.front());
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
      const int usual = is_flag && std::ssize(values) == rows ? 0 : BinsFor(values);
      column.set_bins(column.bin_boundaries().empty() ? usual : column.bin_boundaries_size() + 1);
    }
    if (column.bin_boundaries().empty() && (column.bins() > 0 || crossed_.contains(&sample))) {
      const int bins = column.bins() > 0 ? column.bins() : pb::FeatureDefaults().numeric_bins();
      for (const double boundary : EqualFrequencyBoundaries(values, bins)) {
        column.add_bin_boundaries(boundary);
      }
    }
    const auto ones = static_cast<double>(std::count(values.begin(), values.end(), 1.0));
    report_.size.inputs_per_row +=
        (is_flag ? ones / static_cast<double>(rows) : 1) + (column.bins() > 0 ? 1 : 0);
    sample.distinct = column.bin_boundaries_size() + 2;
    report_.profile.distinct_values[column.name()] = static_cast<double>(sample.distinct);
  }

  void ResolveNumbersOfBag(ColumnSample& bag, int64_t rows) {
    for (pb::Column::Number& number : *bag.column->mutable_numbers()) {
      std::vector<double>& values = bag.id_numbers[std::string(WithoutZeroFraction(number.id()))];
      if (number.has_mean() || number.has_stddev()) {
        report_.size.inputs_per_row += 2;
        continue;
      }
      pb::Column column;
      column.set_name(bag.column->name() + "/" + number.id());
      if (number.has_transform()) column.set_transform(number.transform());
      *column.mutable_bin_boundaries() = number.bin_boundaries();
      ColumnSample sample{.column = &column, .values = values.data(), .count = values.size()};
      ResolveNumbers(sample, rows);
      number.set_transform(column.transform());
      number.set_mean(column.mean());
      number.set_stddev(column.stddev());
      *number.mutable_bin_boundaries() = column.bin_boundaries();
    }
  }

  void ResolveCategories(ColumnSample& sample, const Sampler::Outcome& outcome) {
    pb::Column& column = *sample.column;
    if (column.type() == pb::Column::WEIGHTED) {
      ResolveNumbersOfBag(sample, outcome.rows);
      if (!column.has_pooling() && !job_.features().has_pooling()) column.set_pooling(pb::SUM);
      // No learning rate suits both ids of weight 1 and ids of weight 100,000.
      constexpr double kLargestPlainWeight = 100;
      if (!column.has_transform()) {
        column.set_transform(sample.largest_weight > kLargestPlainWeight ? pb::Column::LOG
                                                                         : pb::Column::LINEAR);
      }
    }
    if (const BooleanSpelling spelling = sample.spellings.OfBooleans();
        spelling != BooleanSpelling::kNone && !column.has_boolean_spelling()) {
      column.set_boolean_spelling(static_cast<pb::Column::BooleanSpelling>(spelling));
    }
    if (sample.spellings.IsVector()) {
      report_.warnings.push_back(
          {"vector_as_categories",
           absl::StrFormat(
               "column %s holds lists of fractions, each of which is read as a category; if it is "
               "a vector, give each entry a column of its own",
               Quote(column.name()))});
    }
    if (IsBag(column) && !column.has_mean_bag_size()) {
      column.set_mean_bag_size(std::round(100 * sample.bag_ids / static_cast<double>(outcome.rows)) / 100);
    }
    bag_ids_ += sample.bag_ids * TablesOfEncoding(column);
    report_.size.inputs_per_row += IsBag(column) ? InputsOfBag(sample, outcome.rows) : 1;
    // Bags may have had more values than the sample has room for.
    const double cut = std::max(1.0, sample.bag_ids / static_cast<double>(rows_));
    sample.distinct = CountDistinct(column.name(), sample.hashes(), cut, outcome);
    const double ids = report_.profile.rows * std::max(1.0, column.mean_bag_size());
    SizeExactTable(column, report_.profile.distinct_values[column.name()], ids);
    if (!column.has_identity_rows()) SizeTables(column, job_.features(), sample.distinct, ids);
  }

  // Sizes each for the values of all its columns, which then take that as given. Returns the memory that it
  // took.
  size_t SizeSharedTables(const Sampler::Outcome& outcome) {
    std::map<std::string, std::vector<ColumnSample*>> tables;
    for (ColumnSample& sample : samples_) {
      if (SharesTable(*sample.column)) tables[sample.column->shared_table()].push_back(&sample);
    }
    size_t bytes = 0;
    for (const auto& [name, members] : tables) {
      std::vector<uint64_t> hashes;
      hashes.reserve(members.size() * rows_);
      bytes = std::max(bytes, hashes.capacity() * sizeof(uint64_t));
      double ids = 0;
      double cut = 1;
      for (const ColumnSample* member : members) {
        hashes.insert(hashes.end(), member->hashes().begin(), member->hashes().end());
        const double own = IsBag(*member->column) ? member->bag_ids : static_cast<double>(outcome.rows);
        if (!IsBag(*member->column)) bag_ids_ += own * TablesOfEncoding(*member->column);  // As bags of one.
        ids += own;
        cut = std::max(cut, own / static_cast<double>(rows_));
      }
      const uint64_t distinct = CountDistinct(name, hashes, cut, outcome, members.size());
      pb::Column& first = *members[0]->column;
      ids *= report_.profile.rows / static_cast<double>(outcome.rows);
      SizeExactTable(first, report_.profile.distinct_values[name], ids);
      if (!first.has_identity_rows()) SizeTables(first, job_.features(), distinct, ids);
    }
    SpreadSharedSettings(job_);
    return bytes;
  }

  template <typename Settings>
  bool IsSummed(const Settings& own) const {
    return (own.has_pooling() ? own.pooling() : job_.features().pooling()) == pb::SUM;
  }

  double InputsOfBag(const ColumnSample& sample, int64_t rows) const {
    const pb::Column& column = *sample.column;
    const double weights = column.transform() == pb::Column::LOG ? sample.log_weights : sample.weights;
    return (column.type() == pb::Column::WEIGHTED ? weights : sample.bag_ids) /
           (IsSummed(column) ? static_cast<double>(rows) : std::max(1.0, sample.bag_ids));
  }

  // Sorts `hashes`, notes the likeliest number in the profile, and returns a generous one.
  uint64_t CountDistinct(const std::string& name, std::span<uint64_t> hashes, double cut,
                         const Sampler::Outcome& outcome, size_t columns = 1) {
    const double scale = cut * report_.profile.rows / static_cast<double>(outcome.rows);
    // One column after another would look like a drift.
    const double drift = columns == 1 ? ProjectDrift(hashes, scale * further_) : 0;
    std::ranges::sort(hashes);
    report_.profile.distinct_values[name] = ProjectDistinct(hashes, scale);
    const double likely = ProjectDistinct(hashes, scale * further_);
    const bool saw_all = outcome.saw_every_row && std::ssize(hashes) < rows_;
    const uint64_t generous = EstimateDistinct(hashes, saw_all, outcome.share_read);
    // The rows of the files are an estimate, so what follows from them moves in large steps.
    const auto projected = static_cast<uint64_t>(std::min<double>(likely + drift, 1 << 28));
    return saw_all || projected <= generous ? generous : std::bit_ceil(projected);
  }

  void ResolveAddresses(ColumnSample& sample, const Sampler::Outcome& outcome) {
    pb::Column& column = *sample.column;
    const std::span<const uint64_t> packed = sample.hashes();
    if (!column.has_ipv6()) {
      column.set_ipv6(
          std::any_of(packed.begin(), packed.end(), [](uint64_t each) { return !Unpack(each).is_v4(); }));
    }
    sample.address_parts = AddressPartsOf(column, job_.features(), ranges_);
    report_.size.inputs_per_row += static_cast<double>(sample.address_parts.size());
    double all_values = 0;
    double most_values = 0;
    for (const AddressPart& part : sample.address_parts) {
      std::vector<uint64_t> values(packed.size());
      std::transform(packed.begin(), packed.end(), values.begin(),
                     [&](uint64_t each) { return part.ValueOf(Unpack(each)); });
      sample.distinct = std::max(sample.distinct, CountDistinct(part.name, values, 1, outcome));
      all_values += report_.profile.distinct_values[part.name];
      most_values = std::max(most_values, report_.profile.distinct_values[part.name]);
      values.clear();
      for (const uint64_t each : packed) {
        if (!Unpack(each).is_v4()) values.push_back(part.ValueOf(Unpack(each)));
      }
      std::sort(values.begin(), values.end());
      report_.profile.distinct_ipv6[part.name] =
          ProjectDistinct(values, report_.profile.rows / static_cast<double>(outcome.rows));
    }
    report_.profile.distinct_values[column.name()] = all_values;
    SizeExactTable(column, most_values, report_.profile.rows);
    if (IpEncodingOf(column, job_.features()) == pb::PREFIXES)
      SizeTables(column, job_.features(), sample.distinct, report_.profile.rows);
  }

  void ResolveCross(pb::Cross& cross, const CrossSample& sample, int64_t rows) {
    uint64_t distinct = 1;
    double likely = 1;
    double ids = sample.combinations * TablesOfEncoding(cross);
    bool is_bag = false;
    for (const auto& [name, member] : sample.members) {
      const bool takes_all_parts = member->column->type() == pb::Column::IP && name == member->column->name();
      if (takes_all_parts) ids *= static_cast<double>(member->address_parts.size());
      is_bag |= takes_all_parts || IsBag(*member->column);
      distinct = std::min<uint64_t>(distinct * member->distinct, 1 << 30);
      likely *= report_.profile.distinct_values[name];
    }
    if (is_bag) bag_ids_ += ids;
    report_.size.inputs_per_row += is_bag && IsSummed(cross) ? ids / static_cast<double>(rows) : 1;
    report_.profile.distinct_values[CrossName(cross)] = likely;
    ids *= report_.profile.rows / static_cast<double>(rows);
    SizeExactTable(cross, likely, ids);
    SizeTables(cross, job_.features(), distinct, ids);
  }

  std::vector<ColumnSample>& samples_;
  const std::vector<CrossSample>& crosses_;
  const std::set<const ColumnSample*>& crossed_;
  const int64_t rows_;
  const IpRangeTables& ranges_;
  pb::Job& job_;
  SampleReport& report_;
  double bag_ids_ = 0;
  double further_ =
      1;  // How many times as many rows a table is sized for, since a stream goes on after its sample.
};

}  // namespace

void InferFeatureSettings(const FeatureSamples& samples, const IpRangeTables& ranges, RowSource row_source,
                          pb::Job& job, SampleReport& report) {
  FeatureInference(samples, ranges, job, report).Run(samples.outcome, row_source);
}

}  // namespace tessera::engine
