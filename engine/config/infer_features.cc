#include "engine/config/infer_features.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "engine/config/shared_tables.h"
#include "engine/config/vocabularies.h"
#include "engine/features/categories.h"
#include "engine/spec/settings.h"

namespace tessera::engine {
namespace {

// Sizes each for the values of all its columns, which then take that as given. Returns the memory that it
// took.
size_t SizeSharedTables(std::span<ColumnSample> samples, SampleTotals& totals) {
  std::map<std::string, std::vector<ColumnSample*>> tables;
  for (ColumnSample& sample : samples) {
    if (SharesTable(*sample.column)) tables[sample.column->shared_table()].push_back(&sample);
  }
  size_t bytes = 0;
  for (const auto& [name, members] : tables) {
    std::vector<uint64_t> hashes;
    hashes.reserve(members.size() * totals.most_rows);
    bytes = std::max(bytes, hashes.capacity() * sizeof(uint64_t));
    double ids = 0;
    double cut = 1;
    for (const ColumnSample* member : members) {
      hashes.insert(hashes.end(), member->hashes().begin(), member->hashes().end());
      const double own = IsBag(*member->column) ? member->bag_ids : totals.rows;
      if (!IsBag(*member->column))
        totals.bag_ids += own * TablesOfEncoding(*member->column);  // As bags of one.
      ids += own;
      cut = std::max(cut, own / static_cast<double>(totals.most_rows));
    }
    const uint64_t distinct = totals.CountDistinct(name, hashes, cut, members.size());
    pb::Column& first = *members[0]->column;
    totals.SizeTables(first, totals.profile.distinct_values[name], distinct,
                      ids * (totals.profile.rows / totals.rows), !first.has_identity_rows());
  }
  return bytes;
}

void InferCross(const CrossSample& sample, SampleTotals& totals, pb::Cross& cross) {
  uint64_t distinct = 1;
  double likely = 1;
  double ids = sample.combinations * TablesOfEncoding(cross);
  bool is_bag = false;
  for (const auto& [name, member] : sample.members) {
    const bool takes_all_parts = member->parts > 0 && name == member->column->name();
    if (takes_all_parts) ids *= static_cast<double>(member->parts);
    is_bag |= takes_all_parts || IsBag(*member->column);
    distinct = std::min<uint64_t>(distinct * member->distinct, 1 << 30);
    likely *= totals.profile.distinct_values[name];
  }
  if (is_bag) totals.bag_ids += ids;
  totals.inputs_per_row += is_bag && PoolingOf(cross, totals.defaults) == pb::SUM ? ids / totals.rows : 1;
  totals.profile.distinct_values[CrossName(cross)] = likely;
  totals.SizeTables(cross, likely, distinct, ids * (totals.profile.rows / totals.rows));
}

}  // namespace

void InferFeatureSettings(std::span<ColumnSample> samples, std::span<const CrossSample> crosses,
                          SampleTotals& totals, pb::Job& job, SampleReport& report) {
  for (const ColumnSample& sample : samples) {
    if (sample.column->type() == pb::Column::IGNORE) continue;
    report.size.values_per_row +=
        IsBag(*sample.column) ? sample.bag_ids / totals.rows : std::max(1, sample.column->vector_size());
  }
  totals.default_bins = DefaultBins(job, report.size);
  ChooseVocabularySizes(job);
  report.bytes += SizeSharedTables(samples, totals);
  SpreadSharedSettings(job);
  for (ColumnSample& sample : samples) {
    if (const auto infer = TypeOf(*sample.column).infer) infer(sample, totals);
  }
  for (int i = 0; i < job.crosses_size(); ++i) InferCross(crosses[i], totals, *job.mutable_crosses(i));
  report.size.inputs_per_row = totals.inputs_per_row;
  constexpr double kMargin = 1.25;
  const double planned = std::ceil(kMargin * totals.bag_ids / totals.rows);
  if (!job.input().has_planned_ids_per_row() && planned > 0)
    job.mutable_input()->set_planned_ids_per_row(
        static_cast<int>(std::min<double>(planned, job.input().max_ids_per_row())));
}

}  // namespace tessera::engine
