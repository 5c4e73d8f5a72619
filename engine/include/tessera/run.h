// Whole jobs over files: what the command line does.
//
// Each call blocks until it is done, and has threads and memory of its own, which it gives back. Any number
// may run at once, from any threads, as long as they train into different directories.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/cluster.h"
#include "tessera/frame.h"
#include "tessera/job.h"
#include "tessera/notice.h"
#include "tessera/progress.h"
#include "tessera/status.h"

namespace tessera {

// How a job talks to its caller. Any callback may be empty. None may throw, or wait for the job.
struct RunOptions {
  // These three are called one at a time, and in a cluster only on rank 0.
  std::function<void(const Progress&)> on_progress;  // Up to five times a second.
  std::function<void(const Notice&)> on_note;        // What was inferred, chosen or loaded.
  std::function<void(const Notice&)> on_warning;

  // Asked between steps, from several threads at once. Once it returns true on any rank, training saves and
  // returns, and scoring fails with kCancelled.
  std::function<bool()> should_stop;

  // A job of several ranks has failed, and a thread hangs in a driver or a file system, so the call may never
  // return. Called once, from another thread; only ending the process helps.
  std::function<void(const Status&)> on_hang;

  // Makes this process one rank of the job. It must outlive the call or the Trainer.
  Cluster* cluster = nullptr;

  // machine.host_memory limits what this job holds. With this set, it limits the whole process, as on the
  // command line.
  bool limits_whole_process = false;

  // Puts the error and the warnings in the caller's terms, for the summary and the report in job_dir. The
  // command line turns fields into flags with it.
  std::function<std::string(std::string_view)> reword;

  // Each stands for a file of its name, among those of the job or of Scoring. In a cluster, every process
  // needs the same rows.
  std::map<std::string, Frame> frames = {};
};

// In each result, `text` is for people, and `json` is what the command line prints with --json.

struct Metrics {
  int64_t rows = 0;
  int64_t bad_rows = 0;
  std::optional<double> auc;  // Needs both classes among the rows.
  std::optional<double> log_loss;
  std::optional<double> accuracy;
  std::optional<double> rmse;
  std::string text;
  std::string json;
};

struct Plan {
  Status fits;              // Or kDoesNotFit, with the largest items and what to change.
  uint64_t host_bytes = 0;  // Of the fullest process and GPU.
  uint64_t device_bytes = 0;
  std::string text;
  std::string json;
  std::vector<std::string> fields;  // Those that `text` advises on.
};

struct Summary {
  bool finished = false;  // Otherwise it was asked to stop, and the same call resumes it.
  int64_t steps = 0;
  int64_t train_rows = 0;
  int64_t bad_rows = 0;
  std::optional<Metrics> eval;
  std::string text;
  std::string json;
};

// What Train would hold, whether or not that fits. Reads a sample, and writes nothing.
TESSERA_EXPORT StatusOr<Plan> PlanJob(const Job& job, const RunOptions& options = {});

// The job with all that it leaves to the data or to defaults filled in.
TESSERA_EXPORT StatusOr<Job> CompleteJob(const Job& job, const RunOptions& options = {});

// What to do if job_dir already holds a checkpoint.
enum class Start : uint8_t {
  kResume,  // Go on from it, and refuse that of a different job.
  kRestart,
};

// Trains, evaluates, and leaves the model, summary.json and a report in job_dir.
TESSERA_EXPORT StatusOr<Summary> Train(const Job& job, const RunOptions& options = {},
                                       Start start = Start::kResume);

// A saved model, to be run over files.
struct Scoring {
  std::string model;               // A job directory, one of its manifests, or an export.
  std::vector<std::string> files;  // Paths, directories or globs.
  Job settings = {};               // The machine, and how the files are read. The rest is the model's.
};

TESSERA_EXPORT StatusOr<Metrics> Evaluate(const Scoring& scoring, const RunOptions& options = {});

// Where predictions go: a row for each input row, in order. They are CSV, unless the path ends in .parquet,
// .jsonl, .ndjson or .json. In a cluster, rank 0 writes all of it.
struct PredictionOutput {
  std::string path = {};                               // Appears only once it is whole.
  std::function<Status(std::string_view)> write = {};  // Gets the text in pieces, if there is no path.
  std::vector<std::string> kept_columns = {};          // Names or globs of input columns to copy.
  // Otherwise, in CSV, a cell that a spreadsheet would run as a formula gets a leading apostrophe.
  bool keeps_exact = false;
};

TESSERA_EXPORT Status Predict(const Scoring& scoring, const PredictionOutput& output,
                              const RunOptions& options = {});

}  // namespace tessera
