// Any job directory, which is scored and then resumed. Its checksums are made right first, so that they do
// not stop the damage.
//
// An input is, with kSeparator between them: the manifest without its first line, the training rows, the file
// of address ranges, and the data files in the order of their names.
#include <google/protobuf/stubs/logging.h>
#include <google/protobuf/text_format.h>

#include <array>
#include <atomic>
#include <map>
#include <random>
#include <vector>

#include "absl/strings/str_split.h"
#include "engine/checkpoint/manifest.h"
#include "engine/comm/run_ranks.h"
#include "engine/features/cell.h"
#include "engine/spec/job_fields.h"
#include "engine/train/score.h"
#include "engine/train/train.h"
#include "tests/fuzz/fuzzing.h"

namespace tessera::engine::test {
namespace {

constexpr const char* kSeparator = "\n--next file--\n";
constexpr size_t kFirstDataFile = 3;

class Discard final : public WritableFile {
  absl::Status Append(std::string_view /*bytes*/) override { return absl::OkStatus(); }
  absl::Status Commit() override { return absl::OkStatus(); }
};

// Ends a job that the damage has made long.
class StopSoon final : public Reporter {
  bool StopRequested() override { return ++asked_ > 8; }
  std::atomic<int> asked_ = 0;
};

// Writes the data files under names of its own, and gives each section the checksum of what it now covers.
void WriteData(const FuzzDirectory& directory, std::span<const std::string> files, pb::Manifest& manifest) {
  const std::vector<std::pair<google::protobuf::RepeatedPtrField<pb::Section>*, size_t>> lists = {
      {manifest.mutable_tables(), sizeof(uint64_t)},
      {manifest.mutable_increments(), sizeof(uint64_t)},
      {manifest.mutable_exact_keys(), sizeof(uint64_t)},
      {manifest.mutable_tensors(), 0},
      {manifest.mutable_ip_ranges(), 0}};
  std::map<std::string, size_t> numbers;
  for (const auto& [sections, key_bytes] : lists) {
    for (const pb::Section& section : *sections) numbers[section.file()];
  }
  for (size_t next = 0; auto& [name, number] : numbers) number = next++ % files.size();
  for (size_t i = 0; i < files.size(); ++i) directory.Write(DataName(1, static_cast<int>(i)), files[i]);
  for (const auto& [sections, key_bytes] : lists) {
    for (pb::Section& section : *sections) {
      const size_t number = numbers[section.file()];
      const std::string_view file = files[number];
      section.set_file(DataName(1, static_cast<int>(number)));
      section.set_checksum(
          HashBytes(file.substr(std::min<uint64_t>(section.offset(), file.size()),
                                section.rows() * (key_bytes + section.row_floats() * sizeof(float)))));
    }
  }
}

// Whatever the manifest says, the job touches only the directory, and runs small on the CPU.
void Confine(const FuzzDirectory& directory, std::span<const std::string> parts, pb::Job& job) {
  job.set_job_dir(directory.path());
  job.clear_warm_start();
  pb::Input& input = *job.mutable_input();
  input.clear_eval_files();
  input.clear_train_files();
  input.add_train_files(directory.Write("rows.csv", parts[1]));
  for (std::string& path : *job.mutable_features()->mutable_ip_ranges())
    path = directory.Write("ranges.txt", parts[2]);
  job.clear_machine();
  pb::Machine& machine = *job.mutable_machine();
  machine.set_device(pb::Machine::CPU);
  machine.set_threads(1);
  machine.set_spill_dir("none");
  machine.set_host_memory("1GiB");  // Most of which is the sanitizer's.
}

void Fuzz(std::string_view input) {
  const std::vector<std::string> parts = absl::StrSplit(std::string(input), kSeparator);
  const google::protobuf::LogSilencer silence;
  pb::Manifest manifest;
  if (parts.size() <= kFirstDataFile || !google::protobuf::TextFormat::ParseFromString(parts[0], &manifest))
    return;
  const FuzzDirectory directory;
  WriteData(directory, std::span(parts).subspan(kFirstDataFile), manifest);
  pb::Job& job = *manifest.mutable_job();
  Confine(directory, parts, job);
  const std::string body = PrintMessage(manifest);
  directory.Write("model.txtpb",
                  absl::StrFormat("# Tessera model. Do not edit. xxh3 %016x\n%s", HashBytes(body), body));

  const auto run = [](absl::FunctionRef<absl::Status(const Rank&)> command) {
    StopSoon reporter;
    const absl::Status status = RunRanksAsThreads(1, 3600, LocalFileSystem(), reporter, command);
    // The text of an exception of the standard library tells a user nothing.
    for (const char* text : {"basic_string", "vector", "map::at", "optional"}) {
      Require(!absl::IsInternal(status) || status.message().find(text) == std::string::npos,
              "a refusal says why: " + status.ToString());
    }
  };
  ScoringJob scoring{directory.path(), {job.input().train_files(0)}};
  *scoring.settings.mutable_machine() = job.machine();
  Discard predictions;
  run([&](const Rank& rank) { return Predict(rank, scoring, {}, {predictions}); });
  job.mutable_training()->set_epochs(3);
  run([&](const Rank& rank) { return Train(rank, job, false).status(); });
}

// Drops or repeats a line of the manifest, or changes its value. Random bytes would seldom leave it readable.
std::string MutateManifest(std::string input, unsigned seed) {
  constexpr std::array kValues = {"0",
                                  "1",
                                  "2",
                                  "3",
                                  "7",
                                  "-1",
                                  "65536",
                                  "2147483647",
                                  "4294967295",
                                  "4294967296",
                                  "4611686018427387904",
                                  "9223372036854775807",
                                  "18446744073709551615",
                                  "1e38",
                                  "nan",
                                  "inf",
                                  "true",
                                  "false",
                                  "\"\""};
  std::minstd_rand random(seed);
  const size_t manifest_bytes = std::min(input.find(kSeparator), input.size());
  const auto pick_line = [&] {
    const size_t begin = input.rfind('\n', random() % (manifest_bytes + 1)) + 1;
    return std::pair(begin, input.substr(begin, input.find('\n', begin) - begin));
  };
  const auto [begin, line] = pick_line();
  const std::string other = pick_line().second;
  const std::string name = line.substr(0, line.find(':') + 1);
  const std::array<std::string, 5> changed = {
      "", line + "\n" + other, name + other.substr(other.find(':') + 1),
      name + kValues.at(random() % kValues.size()), name + std::to_string(random() % 40)};
  return input.replace(begin, line.size(), changed.at(random() % changed.size()));
}

}  // namespace
}  // namespace tessera::engine::test

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size, unsigned seed) {
  if (seed % 3 == 0) return LLVMFuzzerMutate(data, size, max_size);
  return tessera::engine::test::MutateManifest({data, data + size}, seed)
      .copy(reinterpret_cast<char*>(data), max_size);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  tessera::engine::test::Fuzz(tessera::engine::test::AsText(data, size));
  return 0;
}
