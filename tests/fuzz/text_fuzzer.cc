// Any bytes as a file of rows: through inspection, inference, the blocks and the encoder.
//
// An input's first byte chooses the settings, and the rest is the file.
#include <array>

#include "engine/batches/row_stream.h"
#include "engine/comm/run_ranks.h"
#include "engine/config/engine_settings.h"
#include "engine/config/resolve.h"
#include "engine/features/feature_encoder.h"
#include "kernels/cpu/cpu_backend.h"
#include "tests/fuzz/fuzzing.h"

namespace tessera::engine::test {
namespace {

pb::Job JobFor(uint8_t choices, const FuzzDirectory& directory, std::string_view text) {
  constexpr std::array kNames = {"rows.csv", "rows.tsv", "rows.txt", "rows"};
  pb::Job job;
  pb::Input& input = *job.mutable_input();
  input.add_train_files(directory.Write(kNames.at(choices % 4), text));
  input.set_shuffle((choices & 4) != 0);
  if ((choices & 8) != 0) input.set_quoting(false);
  if ((choices & 16) != 0) job.mutable_model()->set_loss(pb::Model::SQUARED);
  // Small, so that short inputs cross the borders of blocks and reach the limits.
  input.set_block_size("1KiB");
  input.set_max_row_size("1KiB");
  input.set_shuffle_window("64KiB");
  input.set_max_ids_per_row(40);
  input.set_sample_rows(20);
  input.set_max_bad_rows(INT32_MAX);
  job.mutable_machine()->set_device(pb::Machine::CPU);
  return job;
}

// All that the kernels trust.
void CheckRow(const FeatureSchema& features, const RowFormat& format, EncodedRow& row) {
  const auto is_in_table = [&](uint64_t key, int table) {
    return features.tables[table].is_exact() || key < features.tables[table].rows;
  };
  Require(row.bag_keys <= format.max_bag_keys && row.note_bytes <= format.max_note_bytes &&
              row.bytes == format.Bytes(row.bag_keys, row.note_bytes),
          "a row has the size of its parts");
  Require(std::isfinite(row.weight) && !std::isnan(row.label), "a label and a weight are numbers");
  for (int t = 0; t < format.single_tables; ++t) {
    const uint64_t key = RowFormat::SingleKeys(row)[t];
    Require(key == kNoKey || is_in_table(key, t), "a key lies in its table");
  }
  for (const float number : std::span(format.Numbers(row), format.numbers)) {
    Require(std::isfinite(number), "numbers are finite");
  }
  uint32_t next = 0;
  for (int bag = 0; bag < format.bag_tables; ++bag) {
    for (uint32_t left = format.BagSizes(row)[bag]; left > 0; --left, ++next) {
      Require(next < row.bag_keys, "the bags hold no more keys than the row");
      Require(is_in_table(format.BagKeys(row)[next], format.single_tables + bag),
              "a bag's key lies in its table");
      Require(!format.has_bag_weights || std::isfinite(format.BagWeights(row)[next]), "weights are finite");
    }
  }
  Require(next == row.bag_keys, "every key is in a bag");
}

// As for training; or as for predictions, with a place for each bad row and a copy of the first column.
absl::Status ReadRows(const Rank& rank, const ResolvedJob& resolved, const FeatureSchema& features,
                      bool predicts) {
  const TextFiles& files = resolved.train_files;
  const BlockSizes sizes = BlockSizesOf(resolved.job.input());
  EncoderOptions options{.max_row_bytes = sizes.max_row_bytes};
  if (predicts)
    options = {EncoderOptions::Labels::kNone, {files.layouts[0].columns.at(0)}, sizes.max_row_bytes};
  TESSERA_ASSIGN_OR_RETURN(const auto encoder, CreateFeatureEncoder(features, files, options));
  const BatchCapacity one_row = BatchCapacity::For(encoder->format(), 1, 0);
  ThreadPool pool(1);
  MemoryPlan plan(DeviceKind::kCpu);
  // NOLINTNEXTLINE(misc-const-correctness): the plan fills it in.
  ReaderBuffers buffers(plan, {sizes, 64 << 10, encoder->format(), files.MostColumns(), one_row}, 1, 0);
  TESSERA_RETURN_IF_ERROR(plan.Allocate(*CreateCpuBackend(pool)));
  BlockSource source(rank.file_system, files, sizes, predicts ? ReadOrder() : TrainingOrderOf(resolved.job));
  RowStream rows(pool, rank.peers, buffers, source, *encoder, {1, INT32_MAX, predicts});
  while (true) {
    TESSERA_ASSIGN_OR_RETURN(const RowStream::Taken taken, rows.Take(one_row));
    if (taken.rows == 0) break;
    CheckRow(features, encoder->format(),
             *reinterpret_cast<EncodedRow*>(rows.RowsOf(taken.slices[0]).data()));
  }
  for (const BadRow& row : rows.bad_rows().examples) {
    Require(row.Describe(rank.file_system, files).starts_with(files.files[0].path), "a bad row has a place");
  }
  return absl::OkStatus();
}

void Fuzz(std::string_view input) {
  if (input.empty() || input.substr(1).starts_with("PAR")) return;  // Parquet is Arrow's to read.
  static const FuzzDirectory directory;
  const auto choices = static_cast<uint8_t>(input[0]);
  const pb::Job job = JobFor(choices, directory, input.substr(1));
  Reporter silent;
  const absl::Status status = RunRanksAsThreads(1, 3600, LocalFileSystem(), silent, [&](const Rank& rank) {
    TESSERA_ASSIGN_OR_RETURN(const ResolvedJob resolved, ResolveJob(rank, job, nullptr));
    TESSERA_ASSIGN_OR_RETURN(const ModelSpec spec, ModelSpecOf(resolved.job, resolved.ip_ranges));
    return ReadRows(rank, resolved, spec.features, (choices & 32) != 0);
  });
  Require(status.ok() || absl::IsDataLoss(status) || absl::IsInvalidArgument(status),
          "a file is read, or refused as bad data or a bad job: " + status.ToString());
}

}  // namespace
}  // namespace tessera::engine::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tessera::engine::test::Fuzz(tessera::engine::test::AsText(data, size));
  return 0;
}
