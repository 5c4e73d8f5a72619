// The library for C, and for the languages that call it. It does what the C++ headers describe.
//
// A function that can fail returns an error, which the caller frees, or else NULL. It sets its last argument
// only if it succeeds. Texts are UTF-8 and end in a zero; those that an object returns last as long as it
// does. Each Free function takes NULL too. Any number of threads may share an object, except to change or
// free it.
#ifndef TESSERA_C_API_H_
#define TESSERA_C_API_H_

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
// NOLINTBEGIN(modernize-use-using,performance-enum-size,readability-identifier-naming): this is C.

struct ArrowArrayStream;  // Of Arrow's C stream interface.

const char* TesseraVersion(void);

// Errors. Their messages name settings by their keywords.

typedef struct TesseraError TesseraError;
// As Status::Code and Status::Reason.
enum { TESSERA_FAILED = 1, TESSERA_BAD_JOB, TESSERA_BAD_DATA, TESSERA_DOES_NOT_FIT, TESSERA_CANCELLED };
enum { TESSERA_OTHER_REASON, TESSERA_DIVERGED, TESSERA_NEWER_FORMAT, TESSERA_PERMISSION_DENIED };

int TesseraErrorCode(const TesseraError* error);
int TesseraErrorReason(const TesseraError* error);
const char* TesseraErrorMessage(const TesseraError* error);
void TesseraFreeError(TesseraError* error);

// Results, for programs and for people.

typedef struct TesseraResult TesseraResult;

const char* TesseraResultJson(const TesseraResult* result);
const char* TesseraResultText(const TesseraResult* result);
void TesseraFreeResult(TesseraResult* result);

// Jobs.

typedef struct TesseraJob TesseraJob;

// A flag of `tessera train`, with underscores: {"host_memory", "2GiB"}. A flag that may be repeated may come
// several times, and one without a value takes "".
typedef struct TesseraSetting {
  const char* keyword;
  const char* value;
} TesseraSetting;

// A list with the "name", "value", "help" and "takes" of each; the last is "nothing", "one" or "many".
TesseraError* TesseraListKeywords(TesseraResult** keywords);
// From protobuf text format or JSON; "" sets nothing.
TesseraError* TesseraParseJob(const char* text, TesseraJob** job);
TesseraError* TesseraLoadJob(const char* path, TesseraJob** job);
// They override the job, as flags do a job file. After a failure the job is as it was.
TesseraError* TesseraSetJob(TesseraJob* job, const TesseraSetting* settings, size_t count);
void TesseraFreeJob(TesseraJob* job);

// Frames. Both ways to make one take over the stream, even if they fail.

typedef struct TesseraFrame TesseraFrame;

// Keeps the batches, without a copy.
TesseraError* TesseraHoldFrame(struct ArrowArrayStream* stream, TesseraFrame** frame);
// Copies them one by one to a temporary file, in the place that the job has for those.
TesseraError* TesseraSpoolFrame(struct ArrowArrayStream* stream, const TesseraJob* job, TesseraFrame** frame);
int64_t TesseraFrameRows(const TesseraFrame* frame);
// `name` then stands for the frame among the job's files. The job keeps the rows, so the frame may be freed.
TesseraError* TesseraNameFrame(TesseraJob* job, const char* name, const TesseraFrame* frame);
void TesseraFreeFrame(TesseraFrame* frame);

// Running jobs. Each call blocks until it is done. Its result has the JSON of the command of that name.

typedef struct TesseraProgress {
  int64_t step;
  int64_t rows;
  double fraction;
  double seconds;
  double rows_per_second;
  double seconds_left;
  double loss;
} TesseraProgress;

// Any of the functions may be NULL, and so may the whole. They are called from the job's threads.
typedef struct TesseraCallbacks {
  void* context;
  // These two are called one at a time.
  void (*on_progress)(void* context, const TesseraProgress* progress);
  void (*on_notice)(void* context, int is_warning, const char* code, const char* text);
  // Asked at the start and then ten times a second, never within a step. Once it is not 0, training saves and
  // returns a summary with the status "interrupted", and other work fails with TESSERA_CANCELLED.
  int (*should_stop)(void* context);
} TesseraCallbacks;

TesseraError* TesseraPlan(const TesseraJob* job, const TesseraCallbacks* callbacks, TesseraResult** plan);
// Resumes from a checkpoint in job_dir, unless `restarts`.
TesseraError* TesseraTrain(const TesseraJob* job, int restarts, const TesseraCallbacks* callbacks,
                           TesseraResult** summary);
// Scores the job's eval_files with a saved model. The job may also say how to read them, and on which
// machine.
TesseraError* TesseraEval(const char* model, const TesseraJob* job, const TesseraCallbacks* callbacks,
                          TesseraResult** metrics);

// Learning online. A trainer takes one call at a time, and uses only on_notice, for as long as it lives.

typedef struct TesseraTrainer TesseraTrainer;

TesseraError* TesseraCreateTrainer(const TesseraJob* job, const TesseraFrame* sample,
                                   const TesseraCallbacks* callbacks, TesseraTrainer** trainer);
// The result has "rows", "loss", and "skipped": the "row", from 0, and the "error" of each bad one.
TesseraError* TesseraLearn(TesseraTrainer* trainer, const TesseraFrame* frame, TesseraResult** learned);
TesseraError* TesseraSaveTrainer(TesseraTrainer* trainer);
void TesseraFreeTrainer(TesseraTrainer* trainer);

// Saved models.

typedef struct TesseraModel TesseraModel;

// Returns once the model is loaded and checked. `memory_limit` is a size such as "2GiB", or NULL for half of
// what is available.
TesseraError* TesseraOpenModel(const char* path, const char* memory_limit, TesseraModel** model);
// While other threads go on scoring.
TesseraError* TesseraReloadModel(TesseraModel* model, const char* path);
// An object with "columns", "label", "labels", "step" and "predicts_probability" as in ModelInfo, and
// "classes".
TesseraError* TesseraDescribeModel(const TesseraModel* model, TesseraResult** description);
// Fills in a value for each row, on the calling thread. `probabilities` is NULL, or has room for each of the
// "classes" of each row. A bad row gets NaN and the others are scored; the error is then that of the first,
// and `bad_row` its number from 0. Otherwise that is -1. It may be NULL.
TesseraError* TesseraScore(const TesseraModel* model, const TesseraFrame* frame, double* values,
                           float* probabilities, int64_t* bad_row);
void TesseraFreeModel(TesseraModel* model);

// NOLINTEND(modernize-use-using,performance-enum-size,readability-identifier-naming)
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif  // TESSERA_C_API_H_
