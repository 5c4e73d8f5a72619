// Checks and times the GPU's table kernels alone. It needs nothing but CUDA; see run.sh.
#include <cuda_runtime_api.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <map>
#include <random>
#include <stdexcept>
#include <string>
#include <unordered_map>
#include <vector>

#include "kernels/cuda/operations.h"
#include "kernels/scratch_sizes.h"

namespace tessera {
namespace {

// By default, the case for which FBGEMM's times are published.
struct Case {
  int tables = 10;
  int rows = 1680000;
  int dim = 128;
  int wide = 0;
  int examples = 104857;
  int bag = 1;
  int steps = 50;
  Rule rule = Rule::kSgd;

  uint32_t keys() const { return examples * tables * bag; }
  int input_pitch() const { return RoundUp(tables * dim, kColumnMultiple); }
};

Case ParseCase(const std::vector<std::string>& arguments) {
  Case result;
  const std::map<std::string, int*> numbers = {
      {"tables", &result.tables},     {"rows", &result.rows}, {"dim", &result.dim},    {"wide", &result.wide},
      {"examples", &result.examples}, {"bag", &result.bag},   {"steps", &result.steps}};
  const std::map<std::string, Rule> rules = {
      {"sgd", Rule::kSgd}, {"adagrad", Rule::kAdagrad}, {"adam", Rule::kAdam}};
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    const auto number = numbers.find(argument.substr(0, equals));
    if (rules.count(argument) > 0) {
      result.rule = rules.at(argument);
    } else if (number != numbers.end() && equals != std::string::npos) {
      *number->second = std::stoi(argument.substr(equals + 1));
    } else {
      throw std::runtime_error(
          "give sgd, adagrad or adam, and NAME=N for tables, rows, dim, wide, examples, bag or steps; not " +
          argument);
    }
  }
  if (std::min({result.tables, result.rows, result.dim, result.examples, result.bag, result.steps}) < 1 ||
      result.wide < 0 || result.wide > 1 || 1.0 * result.examples * result.tables * result.bag >= 0x1p31) {
    throw std::runtime_error("wide is 0 or 1, the other numbers are from 1, and a batch has under 2^31 ids");
  }
  return result;
}

void Check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// It is freed when the process ends.
template <typename T>
T* Zeros(size_t count) {
  void* memory = nullptr;
  Check(cudaMalloc(&memory, (count + 1) * sizeof(T)));
  Check(cudaMemset(memory, 0, count * sizeof(T)));
  return static_cast<T*>(memory);
}
template <typename T>
T* Upload(const std::vector<T>& values) {
  T* memory = Zeros<T>(values.size());
  Check(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice));
  return memory;
}
std::vector<float> Download(Matrix<const float> matrix) {
  std::vector<float> values(matrix.rows * matrix.pitch);
  Check(cudaMemcpy(values.data(), matrix.data, values.size() * sizeof(float), cudaMemcpyDeviceToHost));
  return values;
}

// One batch, which every step repeats.
struct Problem {
  explicit Problem(const Case& shape) : size(shape) {
    rules.embedding = rules.wide = {size.rule, 0.01F, 0.1F, 1e-3F, 0.9F, 0.999F};
    const int weights = size.dim + size.wide;
    const int floats = weights + StateFloats(size.rule, weights);
    for (int t = 0; t < size.tables; ++t) {
      Table& table = tables.emplace_back();
      table.layout =
          RowLayout::Packed(weights, StateFloats(size.rule, size.dim), floats).OnGpu(size.dim, size.dim);
      table.first_id = table.first_entry = uint64_t{RoundUp<uint32_t>(size.rows, 32)} * t;
      table.first_value = table.first_id * table.layout.pitch;
      table.seed = t;
      table.key_count = size.rows;
      table.initial_range = 0.1F;
      table.dim = size.dim;
      table.wide = size.wide;
      table.feature = t;
      table.input_column = t * size.dim;
      table.is_aligned = table.layout.is_padded;
    }
    std::mt19937 random(1);
    std::uniform_real_distribution<double> uniform;
    constexpr double kExponent = 1 - 1.05;  // Of the power law's integral.
    for (uint32_t i = 0; i < size.keys(); ++i) {
      const auto rank = static_cast<uint64_t>(
          std::pow(1 + uniform(random) * (std::pow(size.rows + 1, kExponent) - 1), 1 / kExponent));
      keys.push_back(rank * 2654435761 % size.rows);
    }
    // Eighths, whose sums are exact in any order.
    input_gradient.resize(size_t{1} * size.examples * size.input_pitch());
    logit_gradient.resize(size.examples);
    for (std::vector<float>* values : {&input_gradient, &logit_gradient})
      std::generate(values->begin(), values->end(),
                    [&] { return static_cast<float>(random() % 17) / 8 - 1; });
  }

  Case size;
  RowRules rules;
  std::vector<Table> tables;
  std::vector<uint32_t> keys;  // [examples, tables, bag]
  std::vector<float> input_gradient;
  std::vector<float> logit_gradient;
};

class OnGpu {
 public:
  static constexpr std::array<const char*, 3> kStages = {"grouping", "lookup", "update"};

  explicit OnGpu(const Problem& problem) : rules_(problem.rules) {
    const Case& size = problem.size;
    const uint32_t keys = size.keys();
    const uint64_t ids = problem.tables.back().first_id + RoundUp(size.rows, 32);
    const Table* tables = Upload(problem.tables);
    tables_ = {tables,
               size.tables,
               size.dim,
               size.dim,
               ids,
               Zeros<uint32_t>(ids),
               Zeros<uint32_t>(size.tables),
               Zeros<float>(ids * problem.tables[0].layout.pitch),
               Zeros<uint32_t>(ids / 32),
               tables,
               size.tables,
               WidthClassesOf(problem.tables)};
    groups_ = {Zeros<RowUses>(keys), Zeros<uint32_t>(1), Zeros<uint32_t>(keys),
               Zeros<RowUses>(keys / kUsesPerPartialSum)};
    std::vector<uint32_t> starts(keys / size.bag + 1);
    for (size_t i = 0; i < starts.size(); ++i) starts[i] = i * size.bag;
    batch_ = {size.examples, size.bag == 1 ? size.tables : 0, size.bag == 1 ? 0 : size.tables, keys, nullptr,
              Upload(starts)};
    batch_.slots = groups_.slots = Zeros<uint32_t>(keys);
    batch_.narrow_keys = Upload(problem.keys);
    const int pitch = size.input_pitch();
    pooled_.input = {Zeros<float>(problem.input_gradient.size()), size.examples, pitch, pitch};
    pooled_.wide_terms = {Zeros<float>(keys), size.wide * size.tables, size.examples, size.examples};
    gradients_ = {{Upload(problem.input_gradient), size.examples, pitch, pitch},
                  {Upload(problem.logit_gradient), size.examples, 1, 1}};
    grouping_ = Zeros<uint64_t>(GroupingScratchWords(DeviceKind::kCuda, keys));
    partial_sums_ = Zeros<float>(RowUpdateScratchFloats(DeviceKind::kCuda, keys, size.dim));
    for (cudaEvent_t& event : events_) Check(cudaEventCreate(&event));
  }

  // Returns the milliseconds of each stage.
  std::array<float, kStages.size()> Step() {
    Check(cudaEventRecord(events_[0]));
    Check(cuda::GroupKeys(nullptr, tables_, rules_, batch_, groups_, grouping_,
                          GroupingScratchWords(DeviceKind::kCuda, batch_.key_count)));
    Check(cudaEventRecord(events_[1]));
    Check(cuda::Pool(nullptr, tables_, batch_, pooled_));
    Check(cudaEventRecord(events_[2]));
    Check(cuda::UpdateRows(nullptr, tables_, rules_, batch_, groups_, gradients_, partial_sums_));
    Check(cudaEventRecord(events_[3]));
    Check(cudaEventSynchronize(events_[3]));
    std::array<float, kStages.size()> times{};
    for (size_t i = 0; i < times.size(); ++i)
      Check(cudaEventElapsedTime(&times[i], events_[i], events_[i + 1]));
    return times;
  }
  const PoolOperands& pooled() const { return pooled_; }

 private:
  RowRules rules_;
  TableSet tables_;
  KeyGroups groups_;
  KeyBatch batch_;
  PoolOperands pooled_;
  RowGradients gradients_;
  uint64_t* grouping_;
  float* partial_sums_;
  std::array<cudaEvent_t, kStages.size() + 1> events_{};
};

// Of each distinct row of table `t` after `updates` steps: the embedding, and then the wide weight.
std::unordered_map<uint32_t, std::vector<float>> ExpectedRows(const Problem& problem, int t, int updates) {
  const Case& size = problem.size;
  std::unordered_map<uint32_t, std::vector<float>> rows;
  for (size_t example = 0; example < problem.logit_gradient.size(); ++example) {
    for (int i = 0; i < size.bag; ++i) {
      std::vector<float>& sum =
          rows.try_emplace(problem.keys[(example * size.tables + t) * size.bag + i], size.dim + 1)
              .first->second;
      for (int c = 0; c < size.dim; ++c)
        sum[c] += problem.input_gradient[example * size.input_pitch() + t * size.dim + c];
      sum.back() += problem.logit_gradient[example];
    }
  }
  const UpdateRule& rule = problem.rules.embedding;
  for (auto& [key, row] : rows) {
    for (int c = 0; c <= size.dim; ++c) {
      float weight = c < size.dim ? InitialEmbedding(problem.tables[t], key, c) : 0;
      std::array<float, 2> state{};
      InitializeState(rule, weight, state.data(), 0, 1);
      for (int step = 0; step < updates; ++step)
        weight = NextWideWeight<true>(rule, row[c], weight, state.data());
      row[c] = weight;
    }
  }
  return rows;
}

// The third lookup shows two updates, and so the optimizer's state too. Returns the distinct rows.
size_t CheckResults(const Problem& problem, OnGpu& gpu) {
  constexpr int kUpdates = 2;
  for (int step = 0; step <= kUpdates; ++step) gpu.Step();
  const std::vector<float> input = Download(gpu.pooled().input);
  const std::vector<float> wide = Download(gpu.pooled().wide_terms);
  const Case& size = problem.size;
  size_t distinct = 0;
  for (int t = 0; t < size.tables; ++t) {
    const auto rows = ExpectedRows(problem, t, kUpdates);
    distinct += rows.size();
    for (size_t example = 0; example < problem.logit_gradient.size(); ++example) {
      std::vector<double> sums(size.dim + size.wide);
      for (int i = 0; i < size.bag; ++i) {
        const std::vector<float>& row = rows.at(problem.keys[(example * size.tables + t) * size.bag + i]);
        std::transform(sums.begin(), sums.end(), row.begin(), sums.begin(), std::plus());
      }
      for (int c = 0; c < size.dim + size.wide; ++c) {
        const float got = c < size.dim ? input[example * size.input_pitch() + t * size.dim + c]
                                       : wide[t * size.examples + example];
        if (std::abs(got - sums[c]) <= 1e-5 * size.bag * (1 + std::abs(sums[c]))) continue;
        throw std::runtime_error("table " + std::to_string(t) + ", example " + std::to_string(example) +
                                 ", column " + std::to_string(c) + " is " + std::to_string(got) + ", not " +
                                 std::to_string(sums[c]));
      }
    }
  }
  return distinct;
}

void Run(const Case& size) {
  const Problem problem(size);
  OnGpu gpu(problem);
  std::printf("The results are right, for %u ids of %zu rows. Medians of %d steps:\n", size.keys(),
              CheckResults(problem, gpu), size.steps);
  std::vector<std::array<float, OnGpu::kStages.size()>> steps(size.steps);
  std::generate(steps.begin(), steps.end(), [&] { return gpu.Step(); });
  for (size_t stage = 0; stage < OnGpu::kStages.size(); ++stage) {
    std::sort(steps.begin(), steps.end(), [&](const auto& a, const auto& b) { return a[stage] < b[stage]; });
    std::printf("%-9s %8.3f ms\n", OnGpu::kStages[stage], steps[steps.size() / 2][stage]);
  }
}

}  // namespace
}  // namespace tessera

int main(int count, char** arguments) try {
  tessera::Run(tessera::ParseCase({arguments + 1, arguments + count}));
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "error: %s\n", error.what());
  return 1;
}
