// Serving a saved model, on the CPU.
#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tessera/examples.h"
#include "tessera/frame.h"
#include "tessera/status.h"

namespace tessera {

struct ModelOptions {
  // The most bytes that the model holds; 0 for half of what is available. Tables beyond that are read from
  // their files, row by row. During a Reload, the old model and the new one may each hold this much.
  uint64_t memory_limit = 0;
  // How many calls can score at once; more wait their turn. 0 for twice the cores.
  int concurrency = 0;
  // Whether Score keeps the counts of Model::Counts, which takes a few nanoseconds a value.
  bool counts_values = false;
};

enum class ColumnType : uint8_t {
  kNumber,
  kCategory,
  kBag,          // "a|b|c", with the model's separator; or a JSON array.
  kWeightedBag,  // "a:0.5 b:2", or a JSON object.
  kAddress,
  kTime,    // "2024-01-31T12:30:00Z", a Unix time, or as in the training files.
  kVector,  // "[0.5,1,2]"
  kText,
};

struct ModelInfo {
  // What callers rely on, which no Reload changes: the columns that an example must have, and their meaning.
  std::vector<std::string> columns;
  std::vector<ColumnType> column_types;
  char multi_separator = '|';
  bool predicts_probability = true;  // Otherwise a number in the label's units, or a place in Classes().

  // Of the model that serves now.
  int64_t step = 0;           // How long it was trained.
  uint64_t memory_bytes = 0;  // The most that it will hold.
  int tables_on_disk = 0;     // For lack of memory.
  bool is_finished = true;    // Otherwise its job is running or was stopped, and this is its model so far.
  std::string label = {};     // The column that it predicts.
  // Its classes as its job spells them: the negative and then the positive, or those of Model::Classes.
  std::vector<std::string> labels = {};
};

struct Prediction {
  Status status;  // Why this example has no value.
  double value = std::numeric_limits<double>::quiet_NaN();
  int64_t step = 0;  // Of the model that gave it.
};

// Of one column, in the examples that got a prediction.
struct ColumnCounts {
  uint64_t examples = 0;
  uint64_t missing = 0;  // Empty, or spelled as its type spells a missing value.
  // Not missing, and with a category, word or part of an address that has no trained row. A new value that
  // hashes to a trained row passes for known. Numbers, times and vectors have none.
  uint64_t unknown = 0;
};

// A saved model, ready to score raw values with the features that it was trained on. Any number of threads
// may use it at once, for anything but moving or destroying it. Work runs on the calling thread, which needs
// 256 KiB of stack.
//
// It keeps its files open, so a later save or export may replace them. Nothing may write into them.
class TESSERA_EXPORT Model {
 public:
  // `path` is a job directory, one of its manifests, or an export.
  //
  // Returns without reading the tables. A thread of the model's then checks them and loads those that fit.
  // Until it is done, scoring reads rows from the files, more slowly and unchecked; if it finds damage, all
  // scoring fails from then on. A model in an object store is loaded first, and must fit the limit.
  static StatusOr<Model> Open(const std::string& path, const ModelOptions& options = {});
  Model(Model&&) noexcept;
  Model& operator=(Model&&) noexcept;
  ~Model();

  // Waits for that thread, and returns what it found.
  Status WaitUntilLoaded() const;

  // Loads and checks another model while this one serves, and then swaps it in. Each call of Score gets all
  // its answers from one of the two. After a failure the old one stays. A model that needs a column which the
  // first did not, or that changes anything else that callers rely on, is refused; Open that one instead.
  Status Reload(const std::string& path);

  // Fills in a prediction for each example, the same to the bit as Predict gives on one CPU rank. A bad
  // example gets an error of its own, and the others are scored. The call, and with it every prediction,
  // fails only if the batch lacks a column or has a wrong shape, or if the model's files cannot be read.
  //
  // Once warm, it allocates only for an error, for times and other text that it must rewrite, or when the
  // list of columns differs from the last call's.
  Status Score(const Examples& examples, std::span<Prediction> predictions) const;

  // The same for a model of several classes, where a prediction's value is the place of the likeliest one. It
  // also fills in the probability of each class, example after example; NaN for a bad one.
  Status Score(const Examples& examples, std::span<Prediction> predictions,
               std::span<float> probabilities) const;
  // The same for the rows of a frame. This one allocates.
  Status Score(const Frame& frame, std::span<Prediction> predictions,
               std::span<float> probabilities = {}) const;
  // None, unless the loss is softmax. No Reload changes them.
  const std::vector<std::string>& Classes() const;

  // What the first layer sees of `column` when it has `value`: a category's row, a bag's pooled rows, the row
  // of a number's bin, or the rows of an address's parts side by side.
  StatusOr<std::vector<float>> Embedding(std::string_view column, const Value& value) const;

  ModelInfo Info() const;
  // For each of Info().columns, since Open and across reloads. All 0 without ModelOptions::counts_values.
  std::vector<ColumnCounts> Counts() const;

 private:
  struct State;
  explicit Model(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

// Of exported embeddings. All other weights keep 32 bits.
enum class ExportPrecision : uint8_t { kFp32, kFp16, kInt8 };

// Writes the model at `path`, without optimizer state, into `directory` as model.safetensors and
// features.json. It replaces an earlier export there. Its memory does not grow with the tables' rows.
TESSERA_EXPORT Status Export(const std::string& path, const std::string& directory,
                             ExportPrecision precision = ExportPrecision::kFp32);

}  // namespace tessera
