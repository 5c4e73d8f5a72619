// Learning from the caller's own stream of examples.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "tessera/examples.h"
#include "tessera/job.h"
#include "tessera/run.h"
#include "tessera/status.h"

namespace tessera {

struct BadExample {
  size_t index = 0;  // In its batch.
  Status status;
};

// What one call of Trainer::Learn did.
struct Learned {
  int64_t rows = 0;                 // Of all processes.
  double loss = 0;                  // Their mean, each from before its step.
  std::vector<BadExample> skipped;  // Of this one.
  Status save;                      // Of the save that was due, if any. Its failure is also a warning.
};

// A model in training, with its threads, its memory and the lock on its job_dir, all of which it holds until
// it is destroyed. Destroying it does not save. A process may have several, each within its own limit.
//
// It takes one call at a time, from any thread. The job's ranks share out each batch. In a cluster, every
// process makes the same calls, each with examples of its own, which may be none.
//
// A batch with a wrong shape or a missing column is refused in every process, and changes nothing. A save
// that fails can be tried again. Any other failure is returned by every later call too: create the trainer
// again, which resumes from the last save.
class TESSERA_EXPORT Trainer {
 public:
  // Plans the job's memory, refuses it if it does not fit, and otherwise allocates it.
  //
  // What the job leaves open (types, scales, bins, table sizes) is inferred from `sample`, which is not
  // trained on; in a cluster, from that of rank 0. A job that resumes or has a warm_start takes all that from
  // the saved model, and needs no sample. Of the callbacks, only on_note, on_warning and on_hang are used.
  static StatusOr<Trainer> Create(const Job& job, const Examples& sample, const RunOptions& options = {},
                                  Start start = Start::kResume);
  static StatusOr<Trainer> Create(const Job& job, const Frame& sample, const RunOptions& options = {},
                                  Start start = Start::kResume);
  Trainer(Trainer&&) noexcept;
  Trainer& operator=(Trainer&&) noexcept;
  ~Trainer();

  // Takes a step for each train_batch_size examples, in order, and one for the rest. Bad examples are
  // skipped. Then it saves, if checkpoint_steps or checkpoint_seconds have passed.
  StatusOr<Learned> Learn(const Examples& examples);
  // For the call, it holds some 30 bytes for each cell of the frame, beside the job's memory. So does Create.
  StatusOr<Learned> Learn(const Frame& frame);

  // Without learning from them. Bad examples are counted.
  StatusOr<Metrics> Evaluate(const Examples& examples);

  // Adds a checkpoint to job_dir, mostly of only the rows that have changed. Model::Open and the command line
  // read it. A kill at any moment leaves this one or the last.
  Status Save();

  // So far, of all processes, with those before a resume. The stream goes on after rows() + skipped()
  // examples.
  int64_t steps() const;
  int64_t rows() const;
  int64_t skipped() const;
  const Plan& plan() const;

 private:
  struct State;
  explicit Trainer(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace tessera
