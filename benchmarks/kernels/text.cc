// Reading, on one thread: cutting text into cells, hashing them, and all that turns text into encoded rows.
#include <unistd.h>

#include <filesystem>

#include "benchmarks/kernels/suite.h"
#include "engine/batches/block_parser.h"
#include "engine/comm/run_ranks.h"
#include "engine/config/engine_settings.h"
#include "engine/config/resolve.h"
#include "engine/features/cell.h"
#include "engine/features/feature_encoder.h"
#include "tools/generate/generate.h"

namespace tessera::engine::bench {
namespace {

// A block of a workload's text, with the features that a job infers for it. It has no quotes, so parsing
// leaves it as it is.
class Sample {
 public:
  Sample(const std::string& workload, int64_t rows) {
    const std::filesystem::path path =
        std::filesystem::temp_directory_path() / absl::StrFormat("tessera-benchmark-%d.txt", getpid());
    Reporter silent;
    const absl::Status status = RunRanksAsThreads(1, 60, LocalFileSystem(), silent, [&](const Rank& rank) {
      TESSERA_RETURN_IF_ERROR(Generate(rank.file_system, {workload, rows, 1, path}, silent).status());
      return Read(rank, path);
    });
    std::filesystem::remove(path);
    Must(status);
  }

  std::span<char> text() const { return block_.text; }
  const Layout& layout() const { return resolved_.train_files.layouts.front(); }
  const RowFormat& format() const { return encoder_->format(); }
  BlockParser NewParser() const { return {block_, layout(), *encoder_, {kSizes.max_row_bytes}}; }

  // Calls `use` on the cells of each row, and returns how many rows there are.
  template <typename Use>
  int Split(const Use& use) const {
    std::vector<Cell> cells(layout().columns.size());
    RecordSplitter splitter(text(), layout().dialect);
    int rows = 0;
    for (Record record; splitter.Next(cells, record); ++rows) use(cells);
    return rows;
  }

 private:
  static constexpr BlockSizes kSizes{.block_bytes = 1 << 20};

  absl::Status Read(const Rank& rank, const std::string& path) {
    pb::Job job;
    job.mutable_input()->add_train_files(path);
    job.mutable_features()->set_numeric_bins(0);
    job.mutable_training()->set_epochs(1);
    job.mutable_training()->set_checkpoint_steps(0);
    TESSERA_ASSIGN_OR_RETURN(resolved_, ResolveJob(rank, job, nullptr));
    TESSERA_ASSIGN_OR_RETURN(spec_, ModelSpecOf(resolved_.job, {}));
    const TextFiles& files = resolved_.train_files;
    TESSERA_ASSIGN_OR_RETURN(
        encoder_, CreateFeatureEncoder(spec_.features, files, {.max_row_bytes = kSizes.max_row_bytes}));
    TESSERA_ASSIGN_OR_RETURN(
        block_, ReadBlockAt(rank.file_system, files.files[0], layout().dialect, kSizes, 0, buffer_));
    return absl::OkStatus();
  }

  ResolvedJob resolved_;
  ModelSpec spec_;
  std::unique_ptr<RowEncoder> encoder_;
  std::vector<char> buffer_ = std::vector<char>(kSizes.BufferBytes());
  TextBlock block_;
};

// Items are rows.
void MeasurePasses(benchmark::State& state, const Device& device, const Sample& sample,
                   const std::function<void()>& pass) {
  const Work work{.items = static_cast<double>(sample.Split([](const auto& /*cells*/) {})),
                  .bytes = static_cast<double>(sample.text().size())};
  Measure(state, device, work, [&] { return SecondsEach(device.worker.backend, 1, pass); });
}

void Split(benchmark::State& state, const Device& device, const Sample& sample) {
  MeasurePasses(state, device, sample,
                [&] { sample.Split([](const auto& cells) { benchmark::DoNotOptimize(cells.data()); }); });
}

// Every cell, as if all were categories.
void Hash(benchmark::State& state, const Device& device, const Sample& sample) {
  std::vector<Cell> all;
  sample.Split([&](const auto& cells) { all.insert(all.end(), cells.begin(), cells.end()); });
  MeasurePasses(state, device, sample, [&] {
    for (const Cell cell : all) benchmark::DoNotOptimize(BucketOf(HashInline(cell), 1000000));
  });
}

void Parse(benchmark::State& state, const Device& device, const Sample& sample) {
  std::vector<Cell> cells(sample.layout().columns.size());
  std::vector<uint64_t> rows((sample.format().MaxBytes() + (128 << 10)) / sizeof(uint64_t));
  BadRows bad_rows;
  MeasurePasses(state, device, sample, [&] {
    for (BlockParser parser = sample.NewParser(); !parser.done();) parser.Parse(cells, rows, bad_rows);
  });
  if (bad_rows.count > 0) throw std::runtime_error(bad_rows.examples.front().fault.cause);
}

}  // namespace

void AddTextBenchmarks(Suite& suite, Device& device) {
  // Rows for a little over a block.
  for (const auto& workload : {std::pair{"criteo", 4500},
                               {"clicks1400", 160},
                               {"onehot4000", 7000},
                               {"multihot", 500},
                               {"ip-octets", 11000}}) {
    for (const auto& stage : {std::pair{"split", &Split}, {"hash", &Hash}, {"parse", &Parse}}) {
      suite
          .Add(absl::StrFormat("%s/%s", stage.first, workload.first), device,
               [=, &device](benchmark::State& state) {
                 stage.second(state, device, Sample(workload.first, workload.second));
               })
          ->Iterations(100);
    }
  }
}

}  // namespace tessera::engine::bench
